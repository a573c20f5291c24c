"""Reads the command's own --help, from which its man page and completions are made."""

import re
import subprocess
from typing import NamedTuple


class Flag(NamedTuple):
    name: str
    argument: str
    help: str

    @property
    def choices(self) -> list[str]:
        """Those that the help starts with, as in "wasm, process, or auto: ..."."""
        listed = re.match(r"(\w+, )+(\w+ )?or \w+", self.help) if self.argument == "NAME" else None
        return [word for word in re.findall(r"\w+", listed[0]) if word != "or"] if listed else []

    @property
    def takes_file(self) -> bool:
        return self.argument in ("FILE", "PATH")

    @property
    def takes_folder(self) -> bool:
        return self.argument == "FOLDER"


class Verb(NamedTuple):
    name: str
    summary: str
    usage: str
    about: str
    flags: list[Flag]
    examples: list[str]

    @property
    def takes_file(self) -> bool:
        return "FILE" in self.usage


class Usage(NamedTuple):
    about: str
    verbs: list[Verb]
    examples: list[str]


def parts(pattern: str, text: str) -> tuple[str, ...]:
    if found := re.fullmatch(pattern, text, re.DOTALL):
        return found.groups("")
    raise SystemExit(f"this help is not in the form that {__file__} reads:\n{text}")


def lines(block: str) -> list[str]:
    return [line.strip() for line in block.splitlines()]


def read_verb(command: list[str], name: str, summary: str) -> Verb:
    text = subprocess.check_output([*command, name, "--help"], text=True)
    usage, about, flags, examples = parts(r"Usage: (.*?)\n\n(.*?)\n\nFlags:\n(.*?)\n\nExamples:\n(.*)", text)
    flag = r"(--?[\w-]+)(?: ([A-Z]\S*))? +(.*)"
    return Verb(name, summary, usage, about, [Flag(*parts(flag, line)) for line in lines(flags)], lines(examples))


def read_usage(command: list[str]) -> Usage:
    text = subprocess.check_output([*command, "--help"], text=True)
    about, verbs, examples = parts(r"(.*?)\n\nUsage: .*?\n\n(.*?)\n\nExamples:\n(.*?)\n\n.*", text)
    return Usage(about, [read_verb(command, *line.split(maxsplit=1)) for line in lines(verbs)], lines(examples))
