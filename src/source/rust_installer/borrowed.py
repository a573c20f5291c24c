"""What the installer takes from the vm engine's builder, whose package has another name in libexec."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from src.engine.vm.builder import debian
    from src.engine.vm.builder.progress import Failure, say
else:
    from vm.builder import debian
    from vm.builder.progress import Failure, say

__all__ = ["Failure", "debian", "say"]
