"""Writes the completions for bash, zsh and fish."""

import re
import shlex

from tools.ship.usage import Flag, Usage, Verb

HELP = Flag("--help", "", "show the flags")
OWN_FLAGS = [Flag("--help", "", "show the verbs"), Flag("--version", "", "show the version")]

BASH = """\
_cloche() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} words=
    COMPREPLY=()
    # Bash splits --flag=value in three.
    if [[ $word == = ]]; then
        word=
    elif [[ $previous == = ]]; then
        previous=${{COMP_WORDS[COMP_CWORD - 2]}}
    fi
    if ((COMP_CWORD == 1)); then
        words="{first}"
    else
        case "${{COMP_WORDS[1]}} $previous" in
{cases}
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -F _cloche cloche
"""

ZSH = """\
#compdef cloche

if ((CURRENT == 2)); then
    local -a first=(
{first}
    )
    _describe verb first
    return
fi

shift words
((CURRENT--))
case $words[1] in
{cases}
esac
"""


def bash_cases(verb: Verb) -> list[str]:
    cases = []
    for flag in verb.flags:
        if flag.takes_file or flag.takes_folder:
            action = f"compopt -o {'default' if flag.takes_file else 'dirnames'}; return"
        else:
            action = f'words="{" ".join(flag.choices)}"'
        if flag.argument:
            cases.append(f'"{verb.name} {flag.name}") {action} ;;')
    flags = f'words="{" ".join(flag.name for flag in [*verb.flags, HELP])}"'
    action = f"[[ $word == -* ]] || {{ compopt -o default; return; }}; {flags}" if verb.takes_file else flags
    return [*cases, f'"{verb.name} "*) {action} ;;']


def bash(usage: Usage) -> str:
    first = [verb.name for verb in usage.verbs] + [flag.name for flag in OWN_FLAGS]
    cases = [f"        {case}" for verb in usage.verbs for case in bash_cases(verb)]
    return BASH.format(first=" ".join(first), cases="\n".join(cases))


def zsh_flag(flag: Flag) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[][:\\]", r"\\\g<0>", text)

    action = f"({' '.join(flag.choices)})" if flag.choices else " "
    action = "_files" if flag.takes_file else "_files -/" if flag.takes_folder else action
    joins = "=" if flag.argument and flag.name.startswith("--") else ""
    argument = f":{escaped(flag.argument)}:{action}" if flag.argument else ""
    # The help does not say which flags repeat, so each may.
    return f"*{flag.name}{joins}[{escaped(flag.help)}]{argument}"


def zsh(usage: Usage) -> str:
    first = [f"{verb.name}:{verb.summary}" for verb in usage.verbs] + [f"{flag.name}:{flag.help}" for flag in OWN_FLAGS]
    cases = []
    for verb in usage.verbs:
        specs = [*map(zsh_flag, [*verb.flags, HELP]), *(["*:file:_files"] if verb.takes_file else [])]
        words = " \\\n        ".join(["_arguments -S", *map(shlex.quote, specs)])
        cases.append(f"{verb.name})\n    {words}\n    ;;")
    return ZSH.format(first="\n".join(f"        {shlex.quote(entry)}" for entry in first), cases="\n".join(cases))


def fish_line(condition: str, *words: str) -> str:
    quoted = (word if re.fullmatch(r"[\w-]+", word) else fish_quoted(word) for word in ("-n", condition, *words))
    return f"complete -c cloche {' '.join(quoted)}"


def fish_quoted(text: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"


def fish_flag(flag: Flag) -> list[str]:
    words = ["-l" if flag.name.startswith("--") else "-s", flag.name.lstrip("-"), "-d", flag.help]
    if flag.takes_file:
        return [*words, "-r", "-F"]
    values = "(__fish_complete_directories)" if flag.takes_folder else " ".join(flag.choices)
    return words + (["-x"] if flag.argument else []) + (["-a", values] if values else [])


def fish(usage: Usage) -> str:
    lines = [fish_line("__fish_use_subcommand", *fish_flag(flag)) for flag in OWN_FLAGS]
    for verb in usage.verbs:
        within = f"__fish_seen_subcommand_from {verb.name}"
        lines.append(fish_line("__fish_use_subcommand", "-f", "-a", verb.name, "-d", verb.summary))
        lines += [] if verb.takes_file else [fish_line(within, "-f")]
        lines += [fish_line(within, *fish_flag(flag)) for flag in [*verb.flags, HELP]]
    return "\n".join(lines) + "\n"
