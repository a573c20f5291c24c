"""The files that come back from a one-shot run, and the other names of the working folder."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cloche as sdk
from support import CLOCHE, PATIENCE, batch, cloche, run, tagged_bytes

pytestmark = pytest.mark.engines

MB = 1 << 20
SAVE = """import os, pathlib, shutil
def save(name, text="x"):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    pathlib.Path(name).write_text(text)
"""
GIVEN = {"files": {"given": "old", "folder/inner": "old"}}


def python(code, **fields):
    return {"code": SAVE + code, **fields}


def omitted(envelope):
    return {file["name"]: file["size"] for file in envelope["files_omitted"]}


def check(cases):
    """Each case is a request, its `files`, and the names and sizes of its `files_omitted`."""
    answers = batch(*[request for request, *_ in cases.values()])
    assert {name: answer["error"] for name, answer in zip(cases, answers, strict=True) if answer["error"]} == {}
    found = {name: (answer["files"], omitted(answer)) for name, answer in zip(cases, answers, strict=True)}
    assert found == {name: (files, left_out) for name, (_, files, left_out) in cases.items()}


def test_what_the_code_made_or_changed_comes_back():
    keeps_time = "s = os.stat('given'); import time; time.sleep(0.02); save('given', 'new'); os.utime('given', ns=(s.st_atime_ns, s.st_mtime_ns))"
    check(
        {
            "nothing": (python("open('given').read()", **GIVEN), {}, {}),
            "made": (python("save('a'); save('d/e/b', ''); save('output/c')"), {"a": "x", "d/e/b": "", "c": "x"}, {}),
            "bytes": (python("open('a', 'wb').write(b'\\xff')"), {"a": tagged_bytes(b"\xff")}, {}),
            "the same size": (python("save('given', 'new')", **GIVEN), {"given": "new"}, {}),
            "the same time": (python(keeps_time, **GIVEN), {"given": "new"}, {}),
            "renamed": (python("os.rename('given', 'b')", **GIVEN), {"b": "old"}, {}),
            "its folder renamed": (python("os.rename('folder', 'f')", **GIVEN), {"f/inner": "old"}, {}),
            "copied with its time": (python("shutil.copy2('given', 'b')", **GIVEN), {"b": "old"}, {}),
            "removed": (python("save('a'); os.remove('a'); os.remove('given')", **GIVEN), {}, {}),
            "a file named output": (python("save('output')"), {"output": "x"}, {}),
            "a deeper output": (python("save('d/output/a')"), {"d/output/a": "x"}, {}),
            "given in output": (python("1", files={"output/a": "old"}), {"a": "old"}, {}),
        }
    )


def test_what_stays_behind():
    os.mkdir("data")
    hidden = (
        "for name in '.a', '.d/a', 'd/.a', '__pycache__/a', 'd/node_modules/m/a', '/tmp/a', 'output/.b': save(name)"
    )
    links = (
        "save('/tmp/d/a'); os.symlink('/tmp/d/a', 'file'); os.symlink('/tmp/d', 'folder'); os.symlink('/usr', 'output')"
    )
    check(
        {
            "hidden": (python(hidden), {".b": "x"}, {}),
            "links": (python(links), {}, {}),
            "a mount": (python("save('data/a'); save('b')", allowed_files=["data:rw"]), {"b": "x"}, {}),
            "a mount over all": (python("save('c')", allowed_files=["data::/sandbox:rw"]), {}, {}),
            "tests": (python("save('a'); save('output/b')", tests=[{"expect_result": None}]), {"b": "x"}, {}),
        }
    )
    assert sorted(os.listdir("data")) == ["a", "c"]


def test_a_clash_with_output_is_named():
    check(
        {
            "a name": (python("save('output/a', '1'); save('a', '22'); save('ab')"), {"a": "1", "ab": "x"}, {"a": 2}),
            "its folder": (python("save('output/a/b'); save('a')"), {"a/b": "x"}, {"a": 1}),
            "beneath it": (
                python("save('output/a'); save('output/a-'); save('a/b')"),
                {"a": "x", "a-": "x"},
                {"a/b": 1},
            ),
            "beside it": (python("save('output/d/a'); save('d/b')"), {"d/a": "x", "d/b": "x"}, {}),
        }
    )


def test_the_largest_files_are_omitted_past_16_mb():
    exact, over, too_much = batch(
        python(f"save('a', 'x' * {16 * MB})"),
        python(f"save('a', 'x' * {16 * MB - 2}); save('b'); save('c', 'xx'); save('d', 'x' * {20 * MB}); 1 / 0"),
        python(f"save('a', 'x' * {MB}); os.mkdir('output')\nfor n in 'bcd': os.link('a', 'output/' + n)", disk="2MB"),
    )
    assert (len(exact["files"]["a"]), exact["files_omitted"]) == (16 * MB, [])
    assert over["error"]["exception"] == "ZeroDivisionError"
    assert (over["files"], omitted(over)) == ({"b": "x", "c": "xx"}, {"a": 16 * MB - 2, "d": 20 * MB})
    assert too_much["error"]["error_type"] == "result_limit"
    assert (list(too_much["files"]), omitted(too_much)) == (["a"], dict.fromkeys("bcd", MB))


def test_what_cannot_be_named_is_not_passed_over():
    code = "save('kept'); save('a/f')\nfor _ in range(30): os.mkdir('b'); os.rename('a', 'b/' + 'n' * 200); os.rename('b', 'a')"
    check({"too deep": (python(code), {"kept": "x"}, {"...": 0})})


@pytest.mark.engines("process")
def test_a_shell_returns_only_regular_files_with_plain_names():
    code = "printf 1 > a; mkfifo pipe; printf 22 > $'\\xff'; truncate -s 1T sparse; printf 3 > /mnt/data/b; chmod 0 b"
    envelope = run(code, "shell")
    assert (envelope["files"], omitted(envelope)) == ({"a": "1", "b": "3"}, {"\ufffd": 2, "sparse": 1 << 40})


def test_files_outlast_a_limit_and_javascript_leaves_none_unwritten():
    code = """const fs = require('fs'); fs.mkdirSync('/mnt/data/d', { recursive: true });
fs.writeFileSync('/mnt/data/d/a', '1'); fs.writeFile('/home/user/b', '2', () => {}); fs.promises.writeFile('c', '3'); 0"""
    late, script = batch(python("save('a')\nwhile True: pass", cpu="300ms"), {"code": code, "language": "js"})
    assert (late["error"]["error_type"], late["files"]) == ("cpu_limit", {"a": "x"})
    assert (script["error"], script["files"]) == (None, {"d/a": "1", "b": "2", "c": "3"})


def test_a_task_returns_its_own_files_and_the_entry_its_top_levels_too():
    code = """from cloche import task
save('top'); save('gone'); save('output/o')
@task()
def inner(): save('/home/user/inner')
@task()
def main(): save('main'); os.remove('gone'); return inner()['files']"""
    envelope = run(SAVE + code, **GIVEN)
    assert envelope["result"] == {"inner": "x", "o": "x"}
    assert envelope["files"] == {"top": "x", "main": "x", "o": "x"}


def test_the_other_names_of_the_working_folder_give_way_to_mounts():
    Path("host").mkdir()
    Path("host/in").write_text("mounted")
    both = "save('/home/user/a'); save('/mnt/data/output/b')"
    look = "\nimport cloche; assert os.listdir(cloche.input) == ['in']"
    refused = "\ntry: save('/home/user/lost')\nexcept OSError: save('refused')"

    def mounted(place, code):
        return python(code + look, input=place, allowed_files=[f"host::{place}"])

    check(
        {
            "none": (python(both), {"a": "x", "b": "x"}, {}),
            "beside": (mounted("/mnt/other", both), {"a": "x", "b": "x"}, {}),
            "another user": (mounted("/home/alice/d", both), {"a": "x", "b": "x"}, {}),
            "there": (mounted("/mnt/data", "save('/home/user/a')"), {"a": "x"}, {}),
            "above": (mounted("/mnt", "save('/home/user/a')"), {"a": "x"}, {}),
            "beneath": (mounted("/home/user/d", "save('/mnt/data/a')" + refused), {"a": "x", "refused": "x"}, {}),
        }
    )


@pytest.mark.engines("process")
@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a /home and a /mnt of its own")
@pytest.mark.parametrize(("folder", "alias"), [("/home/user", "/mnt/data"), ("/mnt/disk", "/mnt/data")])
def test_a_python_that_lives_there_still_runs(folder, alias):
    script = f"""mount -t tmpfs own /{folder.split("/")[1]} && "$0" -m venv --without-pip {folder}/venv &&
"$1" run --json --python {folder}/venv -c "import sys; open('{alias}/a', 'w').write('x'); sys.prefix" """
    if Path(CLOCHE).is_relative_to(f"/{folder.split('/')[1]}"):
        pytest.skip("the build itself is there")
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, sys.executable, CLOCHE], capture_output=True, timeout=PATIENCE
    )
    envelope = json.loads(done.stdout)
    assert (envelope["result"], envelope["files"]) == (f"{folder}/venv", {"a": "x"})


def test_a_live_sandbox_has_the_names_but_returns_only_output(engine):
    with sdk.Sandbox(engine=engine) as box:
        box.write_file("/home/user/a", "1")
        envelope = box.run(SAVE + "save('/mnt/data/b'); open('a').read()").check()
        assert (envelope.result, envelope.files, envelope.files_omitted) == ("1", {}, [])
        with box.fork() as copy:
            assert copy.read_file("/home/user/b") == b"x"


@pytest.mark.engines("wasm")
def test_the_sdk_names_the_omitted_also_through_a_server(supervisor):
    with sdk.Client() as client:
        for envelope in (caller.run(SAVE + "save('a'); save('output/a', '')") for caller in (sdk, client)):
            assert [(file.name, file.size) for file in envelope.files_omitted] == [("a", 1)]
            assert "files_omitted=['a']" in repr(envelope)


def test_text_that_would_swell_in_json_comes_back_as_bytes():
    code = f"os.mkdir('output'); open('output/zeros', 'wb').write(bytes({60 * MB})); save('small', '\\0\\n' * 1000)"
    files = run(SAVE + code)["files"]
    assert (base64.b64decode(files["zeros"]["value"]) == bytes(60 * MB)) is True
    assert files["small"] == "\0\n" * 1000


def test_the_command_saves_them_and_names_the_omitted():
    code = SAVE + f"save('d/report\\x1b[2J'); save('output/a', '1'); save('a'); save('big\\n\\x1b', 'x' * {17 * MB})"
    done = cloche("run", "-c", code, "--save", "kept")
    assert (Path("kept/output/d/report\x1b[2J").read_text(), Path("kept/output/a").read_text()) == ("x", "1")
    assert (done.returncode, b"\x1b" in done.stderr) == (0, False)
    assert set(done.stderr.decode().splitlines()[:-1]) == {
        r"cloche: saved kept/output/d/report\u001b[2J",
        "cloche: saved kept/output/a",
        "cloche: not saved: a (1 bytes)",
        r"cloche: not saved: big\u000a\u001b (17 MB)",
    }


@pytest.mark.engines("wasm")
def test_an_omitted_name_shows_no_secret(monkeypatch):
    monkeypatch.setenv("REAL_KEY", "canary-41d07c55")
    policy = 'secrets.KEY = { from_env = "REAL_KEY", hosts = ["example.com"] }'
    (name,) = omitted(run(f"open('a-canary-41d07c55', 'w').truncate({17 * MB})", policy=policy))
    assert name.startswith("a-")
    assert "canary" not in name
