"""Where things are, and what the project says of itself. pip runs this on the user's Python, which may be 3.10."""

import platform
import re
import sys
from pathlib import Path
from typing import Any

from tools.toolchain import target_machine

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).resolve().parents[2]
MACHINE = target_machine()
BUILD = ROOT / "build" / ("" if platform.machine() == MACHINE else MACHINE)
PROJECT: dict[str, Any] = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
VERSION: str = re.findall(r'#define CLOCHE_VERSION "(.*)"', (ROOT / "include/cloche.h").read_text("utf-8"))[0]
