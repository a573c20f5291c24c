"""Writes the man page."""

import time

from tools.ship.project import VERSION
from tools.ship.tree import MOMENT
from tools.ship.usage import Usage, Verb

ESCAPES = str.maketrans({"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha"})


def escaped(text: str) -> str:
    """The zero-width mark keeps a line that starts with a full stop from being a request."""
    return "\n".join(rf"\&{line.translate(ESCAPES)}" for line in text.splitlines())


def verbatim(lines: list[str]) -> list[str]:
    return [".PP", ".EX", *map(escaped, lines), ".EE"]


def section(verb: Verb) -> list[str]:
    lines = [f".SH CLOCHE {verb.name.upper()}", escaped(verb.about).replace("\n\\&Exit", "\n.PP\n\\&Exit")]
    for flag in verb.flags:
        argument = rf" \fI{escaped(flag.argument)}\fR" if flag.argument else ""
        lines += [".TP", rf"\fB{escaped(flag.name)}\fR{argument}", escaped(flag.help)]
    return lines + verbatim(verb.examples)


def man_page(usage: Usage) -> str:
    # Without SOURCE_DATE_EPOCH there is no true date to give.
    date = time.strftime("%Y-%m-%d", time.gmtime(MOMENT)) if time.gmtime(MOMENT).tm_year > 1980 else ""
    lines = [f'.TH CLOCHE 1 "{date}" "cloche {VERSION}"', ".nh", ".ad l"]
    lines += [".SH NAME", r"cloche \- " + usage.about.removeprefix("Cloche ").rstrip(".")]
    lines += [".SH SYNOPSIS", *verbatim([*(verb.usage for verb in usage.verbs), "cloche --help | --version"])[1:]]
    lines += [".SH DESCRIPTION", escaped(usage.about)]
    for verb in usage.verbs:
        lines += [".TP", f".B {verb.name}", escaped(verb.summary)]
    lines += verbatim(usage.examples)
    for verb in usage.verbs:
        lines += section(verb)
    return "\n".join(lines) + "\n"
