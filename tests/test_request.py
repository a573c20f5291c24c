import json
import re

import pytest

from support import cloche, envelope_of, error, result, run, run_text, tagged, tagged_bytes


def test_the_envelope():
    envelope = run("print('a')\nx = 1\nx / 0", id=10**30)
    execution = envelope.pop("execution")
    assert "x / 0" in envelope["error"].pop("traceback")
    assert envelope == {
        "id": 10**30,
        "success": False,
        "result": None,
        "error": {
            "error_type": "task_error",
            "message": "division by zero",
            "exception": "ZeroDivisionError",
            "line": 3,
            "hint": None,
        },
        "stdout": "a\n",
        "stderr": "",
        "truncated": None,
        "outputs": [],
        "files": {},
        "files_omitted": [],
    }
    assert re.fullmatch("[0-9a-f]{32}", execution.pop("run_id"))
    assert all(execution.pop(key) > 0 for key in ("duration_ms", "cpu_ms", "ram_used", "fuel_consumed"))
    assert set(execution.pop("limits").values()) == {"exact"}
    assert execution == {
        "task_name": "main",
        "language": "python",
        "engine": "wasm",
        "moved": None,
        "isolation": ["wasm", "seccomp", "landlock"],
        "ended": "raised",
        "state": None,
        "retries": 0,
        "exit_code": 1,
        "host_requests": [],
        "denials": [],
        "teardown": "verified",
        "changes": None,
    }


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"timout": "1s"}, '"timeout"'),
        ({"retries": 1}, '"max_retries"'),
        ({"timeout": 5}, "unit"),
        ({"timeout": "0s"}, "timeout"),
        ({"cpu": "soon"}, "cpu"),
        ({"ram": "-1MB"}, "ram"),
        ({"ram": 512}, "1 MB"),
        ({"ram": "5GB", "engine": "wasm"}, "4 GB"),
        ({"disk": True}, "disk"),
        ({"compute": "lots"}, "compute"),
        ({"compute": "low", "engine": "process"}, "compute"),
        ({"max_retries": 1.5}, "max_retries"),
        ({"max_processes": 0}, "max_processes"),
        ({"seed": 1.5}, "seed"),
        ({"seed": 2**64}, "seed"),
        ({"id": [1]}, "id"),
        ({"language": "cobol"}, "cobol"),
        ({"engine": "docker"}, "docker"),
        ({"args": "a"}, "args"),
        ({"entry": ""}, "entry"),
        ({"allow_weaker": "yes"}, "allow_weaker"),
        ({"env_variables": ["=a"]}, "env_variables"),
        ({"env_variables": {"A": "b"}}, "env_variables"),
        ({"stdin": 5}, "stdin"),
        ({"input": tagged("bytes", "!")}, "base64"),
        ({"input": tagged("date", "nope")}, "ISO 8601"),
        ({"input": tagged("uuid", "1")}, "uuid"),
        ({"input": "x" * 17_000_000}, "16 MB"),
        ({"files": {"../a": ""}}, "../a"),
        ({"files": {"/etc/a": ""}}, "/etc/a"),
        ({"files": {"a": "", "a.b": "", "a/b": ""}}, "both a file and a folder"),
        ({"files": {"a": "", "./a": ""}}, "twice"),
        ({"files": {"a": 1}}, "text or tagged bytes"),
        ({"files": {"a": "x" * 2000}, "disk": "1KB"}, "disk"),
        ({"file": "a.py"}, "both"),
        ({"code": None}, "neither"),
        ({"code": 1}, "code"),
        ({"code": "#" * 11_000_000}, "10 MB"),
        ({"code": None, "file": "missing.py"}, "missing.py"),
        ({"code": None, "file": "."}, "directory"),
        ({"code": None, "file": "/dev/zero"}, "10 MB"),
        ({"code": tagged_bytes(b"1\n'\xe9'")}, "line 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_field_is_refused_by_name(fields, words):
    envelope = run_text(json.dumps({"code": "print('ran')", **fields}))
    assert (envelope["error"]["error_type"], envelope["stdout"]) == ("invalid_request", "")
    assert words in envelope["error"]["message"]
    assert envelope["execution"]["teardown"] is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ('{"code": "1"', "not valid JSON"),
        ('{\n"code": "1",\n}', "line 2"),
        ('{"code": "1"} {}', "not valid JSON"),
        ('["code"]', "not a JSON object"),
        ('{"code": "1", "code": "2"}', "twice"),
        ('{"code": "1", "input": [{"a": 1, "b": 2, "a": 3}]}', "twice"),
        ('{"code": "1", "input": NaN}', "not valid JSON"),
        (b'{"code": "\xe9"}', "UTF-8"),
        ('{"code": "1", "input": ' + "[" * 10**6 + "]" * 10**6 + "}", "nesting"),
    ],
    ids=range(10),
)
def test_broken_json(text, words):
    failure = run_text(text)["error"]
    assert failure["error_type"] == "invalid_request"
    assert words in failure["message"]


def test_null_and_empty_mean_the_default():
    assert result("1", None, timeout=None, pure=False, packages=[], allowed_files=[], engine="AUTO", args=[]) == 1


@pytest.mark.parametrize(
    ("code", "language"),
    [
        ("```js\n[1].length\n```", "javascript"),
        ("\n\n````TypeScript title=a\r\n1 as number\r\n````\r\n\r\n", "typescript"),
        ("~~~\n1\n~~~", "python"),
        ("```python\nlen('''\n```\n''') - 4\n```", "python"),
        ("```js\n`${1}` | 0```", "javascript"),
        ("\ufeff```py\n1\n```", "python"),
        ("#!/usr/bin/env -S node --flag\n1", "javascript"),
        ("#!/usr/bin/python3.13\n1", "python"),
    ],
)
def test_fences_and_detection(code, language):
    envelope = run(code, None)
    assert (envelope["result"], envelope["execution"]["language"]) == (1, language)


def test_lines_count_from_inside_the_fence():
    assert error("\n```python\n\n1 / 0\n```")["line"] == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["a.py", "a.JS", "a.ts"])
def test_a_source_file_as_editors_save_it(tmp_path, name, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (tmp_path / name).write_bytes(f"{mark}1;\r\n'é😀'\r\n".encode(encoding))
    assert envelope_of(cloche("run", name, "--json"))["result"] == "é😀"


def test_python_may_declare_its_encoding(tmp_path):
    (tmp_path / "a.py").write_bytes(b"#!/usr/bin/python3\n# -*- coding: cp1252 -*-\n'\xe9\x80'")
    assert envelope_of(cloche("run", "a.py", "--json"))["result"] == "é€"
    assert result("# coding: latin-1\n'é'") == "é"
    assert error(tagged_bytes(b"# coding: nonsense\n1"))["error_type"] == "syntax_error"


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("```json\n{}\n```", "fence"),
        ("// a\n{}", "comments"),
        ('{"input": NaN}', "$cloche"),
        ("[", "line of its own"),
        ("[{}]", "each line"),
    ],
)
def test_a_common_slip_in_json_is_named(text, hint):
    assert hint in run_text(text)["error"]["hint"]
