"""The vm engine, on real guests: what they see, their mounts, and the chain from a plan to its receipt."""

import json
import os
import shutil
import stat
import time
from pathlib import Path

import pytest
from machines import MACHINE, STORE, VM, VM_FLAGS, cache_with_image, monitors_of
from test_packages import index, programs  # noqa: F401

import cloche as sdk
from authority import approve, ask_json, enrol, statement_of, succeed
from serving import answer_on
from support import batch, cloche, error, is_gone, output, result, run, started, status_of, wait_until

pytestmark = pytest.mark.usefixtures("machine")

HAS_VIRTUALISATION = bool({"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()))


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import cloche; print('hi'); cloche.input['n'] + 1"),
        ("javascript", "console.log('hi'); cloche.input.n + 1"),
        ("typescript", "console.log('hi' as string); cloche.input.n + 1"),
    ],
)
def test_each_language_gives_the_usual_envelope(language, code):
    envelope = run(code, language, input={"n": 41}, **VM)
    assert (envelope["result"], envelope["stdout"]) == (42, "hi\n")
    execution = envelope["execution"]
    assert (execution["engine"], execution["teardown"]) == ("vm", "verified")
    assert {"vm", "seccomp", "landlock"} <= set(execution["isolation"])
    assert len({"kvm", "emulation"} & set(execution["isolation"])) == 1


@pytest.mark.skipif(HAS_VIRTUALISATION, reason="this processor can run KVM")
def test_emulation_is_refused_unless_accepted_and_then_recorded():
    failure = error("1", engine="vm")
    assert failure["error_type"] == "unavailable"
    assert "no hardware virtualisation" in failure["message"]
    assert "--allow-weaker" in failure["hint"]
    assert "emulation" in run("1", **VM)["execution"]["isolation"]
    assert b"vm, shell: only with --allow-weaker" in cloche("doctor").stdout


def test_a_guest_has_its_own_kernel_and_no_network_or_host_file(site):
    Path("secret").write_text("mine")
    code = f"""
import os, socket
def refused(action):
    try: action()
    except OSError: return True
[os.uname().release, os.getuid(),
 [refused(lambda: socket.create_connection(('127.0.0.1', {site.host.partition(":")[2]}), 5)),
  refused(lambda: open({os.path.abspath("secret")!r})), refused(lambda: open('/usr/new', 'w'))]]"""
    release, user, refusals = result(code, **VM)
    assert "-cloud-" in release
    assert (user != 0, refusals, site.visits) == (True, [True] * 3, [])


def test_the_code_cannot_reach_the_inits_port():
    code = "ls /dev /proc/*/fd/ -l 2>&1 | grep -c 'vport\\|vda'; ls /dev/null"
    assert output(code, "shell", **VM) == "0\n/dev/null\n"


def test_deno_has_no_powers_of_its_own():
    code = """
const ways = [
  () => Deno.listen({ port: 0, hostname: "127.0.0.1" }),
  () => new Deno.Command("true").outputSync(),
  () => Deno.dlopen("libc.so.6", {}),
  () => import("https://" + "example.invalid/module.js"),
];
await Promise.all(ways.map(async (way) => { try { await way(); return "allowed"; } catch (error) { return error.name; } }))"""
    *names, remote = result(code, "javascript", **VM)
    assert names == ["NotCapable"] * 3
    assert remote != "allowed"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "python",
            "import os, random, time, uuid; [time.time(), random.random(), os.urandom(8).hex(), str(uuid.uuid4())]",
        ),
        (
            "javascript",
            "[Date.now() / 1000, Math.random(), crypto.randomUUID(), crypto.getRandomValues(new Uint32Array(2)).join(),"
            " require('crypto').randomBytes(8).toString('hex')]",
        ),
    ],
)
def test_each_clone_has_fresh_entropy_and_the_right_time(language, code):
    """The first two are restored for the run, and the rest are spares."""
    began = time.time()
    answers = [envelope["result"] for envelope in batch(*[{"code": code, "language": language, **VM}] * 5)]
    times, *draws = zip(*answers, strict=True)
    assert [len(set(drawn)) for drawn in draws] == [5] * len(draws)
    assert began - 1 < min(times) <= max(times) < time.time() + 1


def test_a_guest_is_never_used_again():
    code = "import os; seen = os.listdir('/tmp'); open('/tmp/mark', 'w').close(); seen"
    assert [envelope["result"] for envelope in batch(*[{"code": code, **VM}] * 4)] == [[]] * 4


def test_the_broker_serves_a_guest(site):
    policy = f'allowed_hosts = ["{site.host}"]\ntools.echo = {{ command = ["cat"], effect = "read" }}'
    code = f"import urllib.request\n[call_tool('echo', a=1), urllib.request.urlopen('{site.url}/page').status]"
    assert result(code, policy=policy, **VM) == [{"a": 1}, 200]


@pytest.mark.parametrize(
    ("code", "limit", "error_type"),
    [
        ("import time; time.sleep(60)", {"timeout": "1s"}, "timeout"),
        ("while True: pass", {"cpu": "1s"}, "cpu_limit"),
        ("keep = []\nwhile True: keep.append(b'x' * 10**6)", {"ram": "64MB"}, "memory_limit"),
    ],
)
def test_a_machines_limits_hold(code, limit, error_type):
    envelope = run(code, **limit, **VM)
    assert (envelope["error"]["error_type"], envelope["execution"]["teardown"]) == (error_type, "verified")


def test_qemu_is_confined_and_dies_with_the_supervisor():
    with started("run", *VM_FLAGS, "-c", "import time; print(flush=True); time.sleep(60)") as process:
        process.stdout.readline()
        (qemu,) = monitors_of(process.pid)
        status = status_of(qemu)
        words = Path(f"/proc/{qemu}/cmdline").read_text().split("\0")
    assert (status["NoNewPrivs"], int(status["CapEff"], 16)) == ("1", 0)
    assert set(status["Uid"].split()) == {str(os.geteuid() or 65534)}
    assert os.geteuid() or (set(status["Gid"].split()), status["Groups"].split()) == ({"65534"}, [])
    assert int(status["Seccomp_filters"]) >= int(status_of("self")["Seccomp_filters"]) + 2
    assert words[words.index("-sandbox") + 1].startswith("on,")
    assert "-nodefaults" in words
    assert not {"-netdev", "-nic", "-net", "-virtfs", "-fsdev"} & set(words)
    wait_until(lambda: is_gone(qemu))


def test_a_read_only_mount_is_a_copy():
    Path("data/deep").mkdir(parents=True)
    Path("data/deep/big").write_bytes(b"x" * 3_000_000)
    Path("data/note").write_text("before")
    Path("outside").write_text("mine")
    Path("data/link").symlink_to(os.path.abspath("outside"))
    code = "echo; sleep 1; cat data/note; wc -c < data/deep/big; cat data/link || touch data/new || echo refused"
    with started("run", *VM_FLAGS, "--lang", "shell", "--mount", "data", "-c", code) as process:
        process.stdout.readline()
        Path("data/note").write_text("after")
        assert process.stdout.read() == b"before3000000\nrefused\n"


def test_changes_come_back_only_after_a_success():
    before = {"edited": "old", "kept": "old", "gone/file": "old"}
    for name, text in before.items():
        Path("work", name).parent.mkdir(parents=True, exist_ok=True)
        Path("work", name).write_text(text)
    untouched = Path("work/kept").stat().st_ino
    code = "cd work; printf new > edited; rm -r gone; mkdir -p a/b; printf %3000000s > a/b/big; printf x > run; chmod +x run"
    fields = {"allowed_files": ["work:rw"], **VM}
    assert error(f"{code}; exit 3", "shell", **fields)["error_type"] == "task_error"
    assert files_in("work") == before
    output(code, "shell", **fields)
    assert files_in("work") == {"edited": "new", "kept": "old", "a/b/big": " " * 3_000_000, "run": "x"}
    assert Path("work/kept").stat().st_ino == untouched
    assert Path("work/run").stat().st_mode & stat.S_IXUSR


def test_a_live_machine_keeps_state_and_has_exec_and_files():
    Path("work").mkdir()
    with sdk.Sandbox(allowed_files=["work:rw"], **VM) as box:
        box.run("x = 41").check()
        (qemu,) = monitors_of(os.getpid())
        box.write_file("notes/a.txt", b"hello")
        assert box.exec("tr a-z A-Z < notes/a.txt | tee notes/b.txt work/c.txt").stdout == "HELLO"
        assert (box.read_file("notes/b.txt"), files_in("work")) == (b"HELLO", {"c.txt": "HELLO"})
        assert sorted(entry.name for entry in box.list_files("notes")) == ["a.txt", "b.txt"]
        stopped = box.run("while True: pass", timeout="500ms")
        assert (stopped.error.error_type, stopped.execution.state) == ("timeout", "kept")
        assert box.run("x + 1").result == 42
        with pytest.raises(sdk.RunError, match="never copied"):
            box.snapshot()
    assert is_gone(qemu)


@pytest.fixture
def tools_and_index(request):
    found = [
        shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in (f"qemu-system-{MACHINE}", "mkfs.erofs")
    ]
    for path in found:
        (request.getfixturevalue("programs") / Path(path).name).symlink_to(path)
    return request.getfixturevalue("index")


def test_packages_are_those_for_the_guests_python(tools_and_index, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CLOCHE_CACHE", cache_with_image(tmp_path_factory.mktemp("cache")))
    tools_and_index.wheel("alpha", "1.0", tag=f"cp311-cp311-manylinux_2_28_{MACHINE}")
    tools_and_index.wheel("alpha", "2.0", tag=f"cp313-cp313-manylinux_2_28_{MACHINE}")
    assert result("import alpha; alpha.version", packages=["alpha"], **VM) == "1.0"


def test_without_an_image_or_qemu_it_says_the_fix(monkeypatch):
    monkeypatch.setenv("CLOCHE_CACHE", os.path.abspath("empty"))
    failure = error("1", **VM)
    assert (failure["error_type"], failure["hint"]) == ("unavailable", "make it with: cloche vm build")
    monkeypatch.setenv("PATH", "/nowhere")
    assert "apt install qemu-system-" in error("1", **VM)["hint"]


def test_no_writable_mount_holds_the_images():
    failure = error("1", allowed_files=[f"{STORE}/images::images:rw"], **VM)
    assert "the vm engine's images" in failure["message"]


@pytest.mark.resources
@pytest.mark.slow
def test_the_image_is_the_same_from_another_user_and_folder(request, monkeypatch):
    ours = ask_json("vm", "build")
    request.getfixturevalue("ordinary_user")
    cache = Path(os.environ["HOME"], "elsewhere")
    shutil.copytree(STORE / "debian", cache / "vm/v1/debian")
    for folder in cache, cache / "vm", cache / "vm/v1":
        folder.chmod(0o777)
    monkeypatch.setenv("CLOCHE_CACHE", str(cache))
    done = cloche("vm", "build", "--json", timeout=600, umask=0o077, env={"DEBIAN_MIRROR": "file:///nowhere"})
    assert done.returncode == 0, done.stderr
    assert b"] linux-image-" in done.stderr
    assert json.loads(done.stdout)["digest"] == ours["digest"]
    assert result("6 * 7", **VM) == 42


def test_a_package_that_is_not_the_pinned_one_is_refused(tmp_path, monkeypatch):
    lock = Path(__file__).parents[1] / f"src/engine/vm/builder/{MACHINE}.lock"
    first = next(line.split()[1] for line in lock.read_text().splitlines() if " pool/" in line)
    file = tmp_path / ("mirror-security" if first.startswith("pool/updates/") else "mirror") / first
    file.parent.mkdir(parents=True)
    file.write_text("another")
    monkeypatch.setenv("CLOCHE_CACHE", str(tmp_path / "cache"))
    done = cloche("vm", "build", env={"DEBIAN_MIRROR": f"file://{tmp_path}/mirror"})
    assert (done.returncode, b"its SHA-256 is not the one that is pinned" in done.stderr) == (125, True)
    assert not list(tmp_path.glob("cache/vm/v1/images/*"))


def test_the_whole_chain_from_a_plan_to_its_receipt(server, site):
    enrol()
    policy = f'approval = "every-run"\nengines = ["vm"]\nallow_weaker = true\nallowed_hosts = ["{site.host}"]'
    client = server.client(policy)
    code = f"""await fetch("{site.url}/once");
console.log("x".repeat(50_000));
await new Promise((done) => setTimeout(done, 1000));
[cloche.input.n as number * 2, Deno.version.deno.split(".")[0]]"""
    request = {"code": code, "language": "typescript", "input": {"n": 21}, "max_output": "1KB", **VM}
    made = client.post("/v1/plans", request).expect(201)
    route = f"/v1/plans/{made['plan_id']}/attempt"
    assert client.post(route).refusal == (403, "denied")
    assert monitors_of(server.process.pid) == []

    image = ask_json("vm", "build")["digest"]
    assert "vm" in approve(made["plan_id"])
    with client.send("POST", route) as connection:
        wait_until(lambda: site.visits)
        (qemu,) = monitors_of(server.process.pid)
        first = answer_on(connection)
    envelope = first.expect(200)
    assert (envelope["result"], len(envelope["stdout"])) == ([42, "2"], 1024)
    assert (envelope["execution"]["teardown"], is_gone(qemu)) == ("verified", True)

    receipt = client.get(f"/v1/runs/{envelope['execution']['run_id']}/receipt")
    Path("receipt.json").write_bytes(receipt.body)
    Path("envelope.json").write_bytes(first.body)
    succeed("verify", "receipt.json", "--envelope", "envelope.json")
    predicate = statement_of(receipt.json)["predicate"]
    assert predicate["plan"] == {"id": made["plan_id"], "digest": made["digest"]}
    assert image in json.dumps(predicate["runtime"])
    assert predicate["isolation"] == envelope["execution"]["isolation"]

    assert client.post(route).body == first.body
    assert (monitors_of(server.process.pid), len(site.visits)) == ([], 1)
