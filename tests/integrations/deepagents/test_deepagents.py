import asyncio
from pathlib import Path

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage

import cloche
from adapting import check_types, run_snippet
from cloche.deepagents import ClocheSandbox
from support import wait_until


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **settings):
        return self


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])


@pytest.fixture
def box():
    with ClocheSandbox() as made:
        yield made


def test_the_page(capsys):
    script = [
        calling("write_file", file_path="/sandbox/sum.py", content="print(sum(range(10)))\n"),
        calling("edit_file", file_path="/sandbox/sum.py", old_string="10", new_string="101"),
        calling("execute", command="python3 sum.py"),
        AIMessage("Done."),
    ]
    messages = run_snippet("deepagents", model=Scripted(messages=iter(script)))["state"]["messages"]
    answers = [message for message in messages if isinstance(message, ToolMessage)]
    assert [answer.status for answer in answers] == ["success"] * 3
    assert answers[-1].text.startswith("5050\n")
    assert capsys.readouterr().out == "Done.\n"


def test_types():
    check_types("deepagents")


def test_output_keeps_its_order_and_status(box):
    done = box.execute("echo a; echo b >&2; echo c; exit 3")
    assert (done.output, done.exit_code, done.truncated) == ("a\nb\nc\n", 3, False)
    done = box.execute("if then")
    assert (done.exit_code, "syntax error" in done.output) == (2, True)
    done = box.execute("echo \0")
    assert (done.exit_code, "NUL" in done.output) == (125, True)
    assert box.execute("head -c 3000000 /dev/zero | tr '\\0' x").truncated


def test_glob_and_write_keep_to_the_present_protocol(box):
    box.execute("touch a1.txt a2.txt a10.txt b.py .hidden; mkdir folder")
    for pattern, names in {
        "*": ["a1.txt", "a10.txt", "a2.txt", "b.py"],
        "*.py": ["b.py"],
        ".*": [".hidden"],
        "a[13].txt": ["a1.txt"],
        "a?.txt": ["a1.txt", "a2.txt"],
    }.items():
        found = sorted(match["path"] for match in box.glob(pattern, "/sandbox").matches)
        assert found == [f"/sandbox/{name}" for name in names]
    assert [box.write("/sandbox/b.py", text).error for text in ("first", "next")] == [None, None]
    assert box.execute("cat b.py").output == "next"


def test_the_host_is_out_of_sight(monkeypatch):
    monkeypatch.setenv("PRIVATE", "hidden")
    Path("private").write_text("hidden")
    private = str(Path("private").resolve())
    with ClocheSandbox() as box:
        assert "hidden" not in box.execute(f"env; cat {private}").output
        assert box.download_files([private])[0].error == "file_not_found"
        assert box.upload_files([("/usr/bin/new", b"")])[0].error == "permission_denied"
        assert box.upload_files([("/sandbox/a\0b", b"")])[0].error == "invalid_path"


def test_a_mount():
    Path("project").mkdir()
    with ClocheSandbox(allowed_files=["project:rw"]) as box:
        assert box.write("/sandbox/project/a.txt", "one").error is None
        assert box.edit("/sandbox/project/a.txt", "one", "two").error is None
    assert Path("project/a.txt").read_text() == "two"


def test_a_timeout_keeps_the_files(box):
    done = box.execute("echo kept >a; echo begun; sleep 100", timeout=1)
    assert done.exit_code == 124
    assert done.output.startswith("begun\ntimeout: ")
    assert box.execute("cat a").output == "kept\n"


def test_a_command_that_exhausts_ram_leaves_the_files():
    with ClocheSandbox(ram="64MB") as box:
        done = box.execute("touch a; python3 -c 'import time; x = b\"x\" * 2**29; time.sleep(20)'")
        assert done.exit_code == 124
        assert "memory_limit" in done.output
        assert box.execute("ls").output == "a\n"


def test_cancelling_stops_the_command():
    async def cancel(box):
        task = asyncio.create_task(box.aexecute("touch shared/begun; sleep 1000", timeout=1000))
        await asyncio.to_thread(wait_until, Path("shared/begun").exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await box.aexecute("cat /proc/*/comm")

    Path("shared").mkdir()
    with ClocheSandbox(allowed_files=["shared:rw"]) as box:
        programs = asyncio.run(cancel(box)).output.split()
    assert "cat" in programs
    assert "sleep" not in programs


def test_bad_settings_and_a_closed_sandbox(box):
    with pytest.raises(cloche.RunError, match="timeout"):
        ClocheSandbox(timeuot=1)
    box.close()
    with pytest.raises(RuntimeError, match="closed"):
        box.execute("true")


def test_on_a_supervisor(supervisor):
    with cloche.Client() as client:
        with ClocheSandbox(client=client) as box:
            assert [entry.sandbox_id for entry in client.list_sandboxes()] == [box.id]
            assert box.write("/sandbox/a.txt", "hello").error is None
            assert asyncio.run(box.aexecute("cat a.txt")).output == "hello"
            assert box.download_files(["/sandbox/b"])[0].error == "file_not_found"
            assert box.execute("true", timeout=3000).output.startswith("denied: ")
            client.attach(box.id).close()
            assert box.execute("true").output.startswith("Nothing was done.")
            assert box.execute("true").exit_code == 0
        assert client.list_sandboxes() == []
