import sys
from pathlib import Path

import pytest

from support import cloche, envelope_of, error, output, run, tagged_bytes


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("printf 'b\\na\\n' | sort | awk '{ print $1 NR }'", "a1\nb2\n"),
        ('#!/bin/sh\necho "$0 $PWD $LINENO $(whoami)"; ls -A', "main.sh /sandbox 2 sandbox\n"),
        ('set -eu; cd "$(dirname "$0")"; [[ "${BASH_SOURCE[0]}" == "$0" ]] && pwd', "/sandbox\n"),
        ("cat <<END\r\nlines\r\nEND\r\n", "lines\n"),
        ("diff <(echo a) <(echo a) && echo same > /dev/stdout", "same\n"),
        ("shopt -s extglob\ncase ab in +(a|b)) echo matched;; esac", "matched\n"),
        ("sleep 60 &\necho done", "done\n"),
        ("yes | head -1; ls /proc/$$/fd | sort -n | xargs", "y\n0 1 2 255\n"),
        ("printf 'echo ran' > a; chmod +x a; ./a", "ran\n"),
    ],
)
def test_output(code, expected):
    assert output(code, "bash") == expected


def test_it_gets_arguments_variables_input_and_files_as_they_are():
    fields = {
        "args": ["$(id) *", 2],
        "env_variables": ["A=`b`"],
        "stdin": tagged_bytes(b"in "),
        "files": {"d/f": "file"},
        "input": {"k": [1]},
    }
    assert (
        output('printf "%s|" "$@" "$A" "$CLOCHE_INPUT"; cat - d/f', "sh", **fields) == '$(id) *|2|`b`|{"k":[1]}|in file'
    )


def test_an_exit_status_and_a_missing_command():
    envelope = run("echo a\nnone", "sh")
    assert (envelope["error"]["error_type"], envelope["execution"]["exit_code"], envelope["stdout"]) == (
        "task_error",
        127,
        "a\n",
    )
    assert envelope["stderr"] == "main.sh: line 2: none: command not found\n"


def test_a_syntax_error_runs_nothing():
    envelope = run("echo a\nif then", "sh", max_retries=1)
    assert (envelope["error"]["error_type"], envelope["error"]["line"], envelope["stdout"]) == ("syntax_error", 2, "")


def test_it_has_no_entry():
    assert error("f() { :; }", "sh", entry="f")["error_type"] == "invalid_request"


def test_a_file_is_known_by_its_shebang_and_finds_the_callers_python():
    Path("job").write_text("#!/usr/bin/env bash\npython3 -c 'import sys, numpy; print(sys.prefix)'")
    assert envelope_of(cloche("run", "job", "--json"))["stdout"] == f"{sys.prefix}\n"
