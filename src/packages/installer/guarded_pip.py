"""guarded_pip.py FOLDER wasm|vm|native ARGUMENT...: runs the pip in FOLDER, with what it has no option for.

With --only-binary, pip still fetches and builds a dependency that a wheel names by URL.
"""

import importlib
import importlib.util
import os
import runpy
import sys
from typing import Any

# pip reads a dependency's markers for the interpreter that runs it, whatever --python-version says.
WASM_MARKERS = {
    "implementation_name": "cpython",
    "implementation_version": "3.13.0",
    "os_name": "posix",
    "platform_machine": "wasm32",
    "platform_python_implementation": "CPython",
    "platform_release": "0.0.0",
    "platform_system": "wasi",
    "platform_version": "0.0.0",
    "python_full_version": "3.13.0",
    "python_version": "3.13",
    "sys_platform": "wasi",
}
VM_MARKERS = WASM_MARKERS | {
    "implementation_version": "3.11.2",
    "platform_machine": os.uname().machine,
    "platform_system": "Linux",
    "python_full_version": "3.11.2",
    "python_version": "3.11",
    "sys_platform": "linux",
}


def forbid_programs(event: str, arguments: tuple[Any, ...]) -> None:
    """Every build and every checkout is another program. The operator's keyring is the only one that is needed."""
    if event == "subprocess.Popen" and os.path.basename(arguments[0]) != "keyring":
        raise PermissionError("pip may start no program")


def load_pip(folder: str) -> None:
    """By itself, since what lies beside it belongs to another interpreter."""
    spec = importlib.util.spec_from_file_location("pip", f"{folder}/__init__.py", submodule_search_locations=[folder])
    assert spec
    assert spec.loader
    sys.modules["pip"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pip"])


def forbid_urls() -> None:
    constructors: Any = importlib.import_module("pip._internal.req.constructors")
    make = constructors.install_req_from_req_string

    def make_without_url(*arguments: Any, **named: Any) -> Any:
        dependency = make(*arguments, **named)
        if dependency.link:
            sys.exit(f"\nrefused a URL for {dependency.name}")
        return dependency

    constructors.install_req_from_req_string = make_without_url


def main() -> None:
    folder, target, *arguments = sys.argv[1:]
    sys.addaudithook(forbid_programs)
    load_pip(folder)
    forbid_urls()
    if target != "native":
        markers: Any = importlib.import_module("pip._vendor.packaging.markers")
        markers.default_environment = (WASM_MARKERS if target == "wasm" else VM_MARKERS).copy
    sys.argv = ["pip", *arguments]
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
