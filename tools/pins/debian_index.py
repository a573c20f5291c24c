"""What a release of Debian has now, with its updates and security fixes. apt checks the lists' signatures."""

import functools
import re
import tempfile
from pathlib import Path

from src.engine.vm.builder.debian import MAIN, SECURITY, own_mirror
from tools.cache import run

Package = dict[str, str]
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@functools.cache
def read_index(suite: str, architecture: str) -> dict[str, Package]:
    """The newest version of each package."""
    signed = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    sources = [(MAIN, suite), (MAIN, f"{suite}-updates"), (SECURITY, f"{suite}-security")]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        Path(scratch, "lists/partial").mkdir(parents=True)
        Path(scratch, "none").mkdir()
        Path(scratch, "list").write_text("".join(f"{signed} {own_mirror(one)} {name} main\n" for one, name in sources))
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "Acquire::Languages": "none",
            "Dir::Cache": scratch,
            "Dir::Etc::PreferencesParts": f"{scratch}/none",
            "Dir::Etc::SourceList": f"{scratch}/list",
            "Dir::Etc::SourceParts": f"{scratch}/none",
            "Dir::State::Lists": f"{scratch}/lists",
            "Dir::State::Status": "/dev/null",
        }
        options = [f"--option={name}={value}" for name, value in settings.items()]
        run(["apt-get", *options, "update", "--error-on=any"])
        stanzas = run(["apt-cache", *options, "dumpavail"]).strip().split("\n\n")
    packages = (dict(re.findall(r"^([\w-]+): (.*)$", stanza, re.MULTILINE)) for stanza in stanzas)
    return {package["Package"]: package for package in packages}


def needs_of(package: Package) -> list[str]:
    """Of alternatives, the first."""
    needs = f"{package.get('Pre-Depends', '')},{package.get('Depends', '')}".split(",")
    return [re.split(r"[ :(]", need.strip())[0] for need in needs if need.strip()]
