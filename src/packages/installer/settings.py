"""The operator's settings that reach an installer: where the index is and how to reach it, and no others.

Others could add a requirement, allow a build or leave out dependencies, and the set would not be the one asked for.
"""

import configparser
import os
import re
import sys
from pathlib import Path

from .diagnosis import Refusal

PIP_PLACES = {"index-url", "extra-index-url", "find-links", "no-index"}
PIP_SETTINGS = PIP_PLACES | {
    *("cert", "client-cert", "trusted-host", "proxy", "keyring-provider"),
    *("timeout", "default-timeout", "retries", "uploaded-prior-to"),
}
UV_PLACES = re.compile(r"UV_(INDEX|DEFAULT_INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS)")
UV_SETTINGS = re.compile(
    rf"{UV_PLACES.pattern}|UV_(INDEX_\w+|HTTP_\w+|CONFIG_FILE|NO_CONFIG|NO_SYSTEM_CONFIG|OFFLINE|INSECURE_HOST"
    r"|NATIVE_TLS|SYSTEM_CERTS|KEYRING_PROVIDER|CREDENTIALS_DIR|EXCLUDE_NEWER)"
)
UV_PLACE_IN_FILE = re.compile(r"^\s*(\[\[)?(pip\.)?(index|index-url|extra-index-url|find-links|no-index)\s*[=\]]", re.M)
UV_NAMES_FOR_PIPS = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def common() -> dict[str, str]:
    """Return the environment without what steers Python or an installer, or leads to the current folder."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PIP_", "_PIP_", "UV_", "PYTHON")) and name not in ("VIRTUAL_ENV", "CONDA_PREFIX")
    }
    folders = [folder for folder in os.environ.get("PATH", "").split(":") if folder.startswith("/")]
    return environment | {"PATH": ":".join(folders) or os.defpath}


def config_folders() -> list[Path]:
    """The system's and then the user's."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(folder) for folder in [*system, os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]]


def pip_files() -> list[Path]:
    """In pip's own order, where the last wins."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    *system, user = (folder / "pip/pip.conf" for folder in config_folders())
    users = [] if named and os.path.exists(named) else [Path(os.path.expanduser("~/.pip/pip.conf")), user]
    interpreters = Path(sys.executable).parent.parent / "pip.conf"
    return [*system, Path("/etc/pip.conf"), *users, interpreters, *([Path(named)] if named else [])]


def pip_settings() -> dict[str, str]:
    found: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path)
        except (configparser.Error, UnicodeError):
            # The reason would quote a line, which may hold a password.
            raise Refusal("unavailable", f"pip's settings in {path} cannot be read", "correct that file") from None
        for section in found.keys() & parser.sections():
            found[section] |= {name.replace("_", "-").removeprefix("--"): text for name, text in parser.items(section)}
    variables = {name[4:].lower().replace("_", "-"): text for name, text in os.environ.items() if name[:4] == "PIP_"}
    layers = [found["global"], found["install"], variables]
    return {name: text for layer in layers for name, text in layer.items() if name in PIP_SETTINGS and text}


def for_pip() -> dict[str, str]:
    variables = {"PIP_" + name.upper().replace("-", "_"): text for name, text in pip_settings().items()}
    return variables | {"PIP_CONFIG_FILE": os.devnull}


def uv_has_index() -> bool:
    if any(UV_PLACES.fullmatch(name) and text for name, text in os.environ.items()):
        return True
    files = [folder / "uv/uv.toml" for folder in [Path("/etc"), *config_folders()]]
    if named := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    elif is_true(os.environ.get("UV_NO_CONFIG", "")):
        files = []
    return any(os.path.isfile(file) and UV_PLACE_IN_FILE.search(file.read_text(errors="replace")) for file in files)


def is_true(text: str) -> bool:
    return text.lower() in ("1", "y", "yes", "t", "true", "on")


def for_uv() -> tuple[list[str], dict[str, str]]:
    """Return options and variables.

    uv does not read pip's settings. Where only those name an index, it would take a private package's name to the
    public one, so it is given them.
    """
    own = {name: text for name, text in os.environ.items() if UV_SETTINGS.fullmatch(name) and text}
    if uv_has_index():
        return [], own
    pips = pip_settings()
    variables = {uvs: " ".join(pips[name].split()) for name, uvs in UV_NAMES_FOR_PIPS.items() if name in pips}
    if "find-links" in pips:
        # pip passes over a folder that is not there, where uv would stop.
        places = [os.path.expanduser(place) for place in pips["find-links"].split()]
        if places := [place for place in places if "://" in place or (place[0] == "/" and os.path.exists(place))]:
            variables["UV_FIND_LINKS"] = ",".join(places)
    return ["--no-index"] if is_true(pips.get("no-index", "")) else [], variables | own
