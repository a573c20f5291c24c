"""Cloche as it lies under a prefix such as /usr/local: what `make install` writes, and the tar archive holds."""

import compileall
import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

from tools.ship import completions, native
from tools.ship.manual import man_page
from tools.ship.project import BUILD, PROJECT, ROOT, VERSION
from tools.ship.tree import File, Tree, beneath, link, read_file, replacing
from tools.ship.usage import read_usage

FROM_HELP = {
    "share/man/man1/cloche.1": man_page,
    "share/bash-completion/completions/cloche": completions.bash,
    "share/zsh/site-functions/_cloche": completions.zsh,
    "share/fish/vendor_completions.d/cloche.fish": completions.fish,
}
SERVICE = "lib/systemd/system/cloche.service"
OWN_FOLDERS = ["libexec/cloche", "share/doc/cloche"]
OWN_FILES = ["bin/cloche", "include/cloche.h", "lib/libcloche.so", "lib/libcloche.so.0", "lib/pkgconfig/cloche.pc"]

PKG_CONFIG = """\
prefix={prefix}
includedir=${{prefix}}/include
libdir=${{prefix}}/lib

Name: cloche
Description: {description}
Version: {version}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} -lcloche
"""


def service(prefix: Path | None) -> File:
    """With no prefix, systemd looks for the command in the usual folders."""
    program = re.sub(r'["\\]', r"\\\g<0>", str(prefix / "bin/cloche")).replace("%", "%%") if prefix else "cloche"
    return File(os.fsencode((ROOT / "packaging/cloche.service").read_text().replace("@PROGRAM@", program)))


def emulation() -> list[str]:
    """What the build runs the other processor's programs with, if it is for that."""
    found = re.findall(r'CROSSCOMPILING_EMULATOR "(.*)"', (BUILD / "dependencies.cmake").read_text())
    return str(found[0]).split(";") if found else []


def layout(bundle: Tree, prefix: Path | None) -> Tree:
    """With no prefix, it can be moved."""
    usage = read_usage([*emulation(), str(BUILD / "bin/cloche")])
    place = re.sub(r"""[\s'"#\\]""", r"\\\g<0>", str(prefix)) if prefix else "${pcfiledir}/../.."
    pkg_config = PKG_CONFIG.format(prefix=place, description=PROJECT["description"], version=VERSION)
    return {
        **bundle,
        "include/cloche.h": read_file(ROOT / "include/cloche.h"),
        "lib/libcloche.so": link("libcloche.so.0"),
        "lib/pkgconfig/cloche.pc": File(os.fsencode(pkg_config)),
        SERVICE: service(prefix),
        **{name: File(write(usage).encode()) for name, write in FROM_HELP.items()},
        **beneath("share/doc/cloche", native.notices()),
    }


def remove_folders(root: Path) -> None:
    for name in OWN_FOLDERS:
        if (root / name).exists():
            shutil.rmtree(root / name)


def tell_loader(root: Path) -> None:
    if os.geteuid() == 0 and root in (Path("/usr"), Path("/usr/local")):
        subprocess.run(["/sbin/ldconfig"], check=True)


def install(root: Path, prefix: Path) -> None:
    """`root` is the prefix, or its place beneath DESTDIR."""
    tree = layout(native.bundle(), prefix)
    os.umask(0o022)
    # An earlier version's files must not stay among this one's.
    remove_folders(root)
    for name, file in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(root / name) as draft:
            if stat.S_ISLNK(file.mode):
                draft.symlink_to(file.contents.decode())
            else:
                draft.write_bytes(file.contents)
                draft.chmod(stat.S_IMODE(file.mode))
    # Users who cannot write here could not cache the runner's bytecode themselves.
    runner = "libexec/cloche/python"
    compileall.compile_dir(root / runner, ddir=prefix / runner, quiet=1)
    tell_loader(root)


def uninstall(root: Path) -> None:
    remove_folders(root)
    for name in [*OWN_FILES, *FROM_HELP, SERVICE]:
        (root / name).unlink(missing_ok=True)
    tell_loader(root)
