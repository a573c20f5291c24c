"""What `make dist`, `make install` and `make uninstall` run.

Usage: python3 -m tools.ship (dist FOLDER | install PREFIX DESTDIR | uninstall PREFIX DESTDIR)
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.ship import native, prefix, wheel
from tools.ship.project import BUILD, MACHINE, VERSION
from tools.ship.tree import File, Tree, beneath, read_folder, write_tar

BROWSER = b"bundle/libexec/cloche/browser/"


def write_npm(folder: Path, bundle: Tree) -> Path:
    tree = native.stripped(read_folder(BUILD / "sdk/typescript")) | beneath("bundle", bundle) | native.notices()
    # The bundle has the browser's files already, for the console. In the build, a link leads to them.
    tree["package.json"] = File(tree["package.json"].contents.replace(b': "./browser/', b': "./' + BROWSER))
    path = folder / f"cloche-{VERSION}.tgz"
    write_tar(path, beneath("package", tree))
    return path


def write_archive(folder: Path, bundle: Tree) -> Path:
    name = f"cloche-{VERSION}-linux-{MACHINE}"
    path = folder / f"{name}.tar.gz"
    write_tar(path, beneath(name, prefix.layout(bundle, None)))
    return path


def dist(folder: Path) -> None:
    bundle = native.bundle()
    if foreign := native.foreign_libraries(bundle):
        sys.exit(f"the packages would need {', '.join(foreign)} wherever they are installed")
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:
        for path in pool.map(lambda write: write(folder, bundle), [wheel.write_native, write_npm, write_archive]):
            print(f"{path} ({path.stat().st_size / 1e6:.0f} MB)")


def change_prefix(verb: str, place: Path, destdir: str) -> None:
    if not place.is_absolute():
        sys.exit(f"PREFIX is {place}, which is not an absolute path\nhint: make {verb} PREFIX=$HOME/.local")
    root = Path(f"{destdir}{place}")
    try:
        if verb == "install":
            prefix.install(root, place)
        else:
            prefix.uninstall(root)
    except PermissionError as failure:
        sys.exit(f"cannot change {failure.filename}\nhint: use sudo, or make {verb} PREFIX=$HOME/.local")
    print(f"-- {verb}ed Cloche in {root}")


def main() -> None:
    match sys.argv[1:]:
        case ["dist", folder]:
            dist(Path(folder))
        case ["install" | "uninstall" as verb, place, destdir]:
            change_prefix(verb, Path(place).expanduser(), destdir)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main()
    except FileNotFoundError as missing:
        sys.exit(f"{missing.filename} is missing\nhint: run make")
    except OSError as failure:
        sys.exit(str(failure))
