"""What the wasm worker does for a live sandbox. test_live.py has what holds on every engine."""

import errno
import os
import signal
import threading
from pathlib import Path

import pytest
from test_packages import index, programs  # noqa: F401

import cloche
from support import descendants, is_gone, wait_until

pytestmark = pytest.mark.sdk

MB = 1024 * 1024


def opened(language="python", **settings):
    return cloche.Sandbox(engine="wasm", language=language, **settings)


@pytest.fixture
def box():
    with opened() as sandbox:
        yield sandbox


def value(sandbox, code, **fields):
    return sandbox.run(code, **fields).check().result


def ending(envelope):
    return envelope.error and envelope.error.error_type, envelope.execution.state


def errno_of(function, *arguments):
    with pytest.raises(OSError, match="Errno") as caught:
        function(*arguments)
    return errno.errorcode[caught.value.errno]


def listing(sandbox, path):
    return {entry.name: (entry.type, entry.size) for entry in sandbox.list_files(path)}


def workers():
    return {pid for pid in descendants(os.getpid()) if not is_gone(pid)}


def test_each_call_has_its_own_limits_measures_and_input(box):
    long = box.run("import sys\nfor _ in range(10**6): pass\nsys.stdin.read(2)", stdin="first").check()
    short = box.run("sys.stdin.read()", stdin="second", compute=long.execution.fuel_consumed // 10).check()
    assert (long.result, short.result) == ("fi", "second")
    assert 0 < short.execution.fuel_consumed < long.execution.fuel_consumed // 10
    assert value(box, "len(bytearray(100 * 2**20))", ram="200MB") == 100 * MB


@pytest.mark.parametrize(
    ("code", "limits", "error_type"),
    [
        ("while True: pass", {"compute": 10**7}, "fuel_exhausted"),
        ("bytearray(100 * 2**20)", {"ram": "20MB"}, "memory_limit"),
        ("import os; os.abort()", {}, "crashed"),
        ("import itertools; sum(itertools.repeat(0))", {"timeout": 0.1}, "timeout"),
        ("import itertools; sum(itertools.repeat(0))", {"cpu": 0.1}, "cpu_limit"),
        ("import time\ntry: time.sleep(60)\nfinally: time.sleep(60)", {"timeout": 0.1}, "timeout"),
    ],
)
def test_code_that_is_cut_short_loses_the_state_and_leaves_nothing_for_the_next(box, code, limits, error_type):
    value(box, "secret = open('secret', 'w')")
    assert ending(box.run(code, **limits)) == (error_type, "lost")
    assert box.run("1").error.error_type == "sandbox_gone"
    with opened() as fresh:
        assert value(fresh, "import os; os.listdir(), 'secret' in globals()") == [[], False]


BLOCKING = [
    ("python", "while True: pass"),
    ("python", "import time; time.sleep(60)"),
    ("python", "import select; select.select([], [], [], 60)"),
    ("python", "import os; os.read(6, 1)"),
    ("python", "import asyncio; await asyncio.sleep(60)"),
    ("python", "import os\nwhile True: os.urandom(2**22)"),
    ("python", "import os\nwhile True: os.listdir('/mount')"),
    ("python", "import re; re.match('(a+)+b', 'a' * 60)"),
    ("javascript", "for (;;) try { for (;;); } catch {}"),
    ("javascript", "await new Promise((done) => setTimeout(done, 60000))"),
    ("javascript", "for (;;) new Promise(() => { for (;;); })"),
    ("javascript", "async function* spin() { for (;;); }; for (;;) spin().next()"),
    ("javascript", "for (;;) await Promise.all({ [Symbol.iterator]() { for (;;); } }).catch(() => {})"),
    ("javascript", "for (;;) try { (function deep() { deep() })() } catch {}"),
    ("javascript", "const spin = () => { Promise.resolve().then(spin) }; spin(); spin()"),
    ("javascript", "for (;;) 'x'.repeat(1e6).toUpperCase()"),
    ("javascript", "/(a+)+b/.test('a'.repeat(60))"),
]


@pytest.mark.parametrize(("language", "code"), BLOCKING)
def test_a_timeout_interrupts_and_keeps_the_sandbox(language, code):
    with opened(language, allowed_files=[".::/mount:ro"]) as box:
        value(box, "kept = 7")
        for _ in range(2):
            assert ending(box.run(code, timeout=0.2)) == ("timeout", "kept")
            assert value(box, "kept") == 7


@pytest.mark.parametrize(("language", "code"), BLOCKING)
def test_a_cancel_interrupts_and_keeps_the_sandbox(language, code):
    with opened(language, allowed_files=[".::/mount:ro"]) as box:
        value(box, "kept = 7")
        timer = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
        begin = "print(1)\n" if language == "python" else "console.log(1);"
        with pytest.raises(KeyboardInterrupt):
            box.run(begin + code, timeout=100, cpu=100, on_stdout=lambda _: timer.ident or timer.start())
        assert value(box, "kept") == 7


@pytest.mark.parametrize(("language", "code"), [("python", "while True: pass"), ("javascript", "for (;;);")])
def test_the_cpu_limit_and_the_shortest_timeout_interrupt_too(language, code):
    with opened(language) as box:
        assert ending(box.run(code, cpu=0.05)) == ("cpu_limit", "kept")
        for comment in ["", "x" * 3 * MB]:
            mark = "\n#" if language == "python" else "\n//"
            assert ending(box.run(code + mark + comment, timeout="1ms")) == ("timeout", "kept")
        assert value(box, "1 + 1") == 2


def test_an_interrupt_comes_once_so_code_can_tidy_up(box):
    code = "import time\ntry: time.sleep(60)\nfinally:\n    time.sleep(0.1)\n    tidy = True"
    assert ending(box.run(code, timeout=0.1)) == ("timeout", "kept")
    assert value(box, "tidy") is True


@pytest.mark.parametrize(
    ("language", "loop"), [("python", "for _ in range({}): pass"), ("javascript", "for (let i = 0; i < {}; i++);")]
)
def test_an_interrupt_near_the_end_of_a_call_never_reaches_the_next(language, loop):
    with opened(language) as box:
        count = 20000
        endings = set()
        for _ in range(300):
            error_type, state = ending(box.run(loop.format(count), timeout="2ms"))
            endings.add((error_type, state))
            # The length homes in on the limit.
            count = int(count * (0.97 if error_type else 1.03)) + 1
            value(box, loop.format(20000))
        assert endings == {(None, "kept"), ("timeout", "kept")}


CLOCKS = "import os, time; time.sleep(0.01); [time.monotonic(), time.process_time(), time.time(), os.urandom(8).hex()]"


def readings(seed):
    with opened(seed=seed) as box:
        found = [value(box, CLOCKS), value(box, CLOCKS)]
        with box.fork() as copy:
            return [*found, value(copy, CLOCKS), value(copy, CLOCKS)]


@pytest.mark.parametrize("seed", [None, 5])
def test_clocks_and_randomness_go_on_across_calls_and_copies(seed):
    found = readings(seed)
    *clocks, draws = zip(*found, strict=True)
    assert all(list(clock) == sorted(set(clock)) for clock in clocks)
    assert len(set(draws)) == 4
    assert (readings(seed) == found) == bool(seed)


@pytest.mark.parametrize("seed", [None, 5])
def test_math_random_differs_between_copies(seed):
    def draws():
        with opened("javascript", seed=seed) as box, box.fork() as one, box.fork() as two:
            return [value(each, "Math.random()") for each in (box, box, one, two)]

    found = draws()
    assert len(set(found)) == 4
    assert (draws() == found) == bool(seed)


def test_only_what_a_call_changed_in_output_is_sent(box):
    def sent(code):
        return box.run(f"import os\n{code}").check().files

    assert sent("os.mkdir('output'); a = open('output/a', 'w', 1); open('output/b', 'w').close()") == {"a": "", "b": ""}
    assert sent("os.mkdir('d'); open('d/c', 'w').write('c'); open('output/b').read()") == {}
    box.write_file("output/given", "by the caller")
    assert sent("a.write('a\\n')") == {"a": "a\n"}
    assert sent("os.rename('d', 'output/d')") == {"d/c": "c"}
    assert sent("os.replace('output/a', 'output/b'); os.remove('output/given')") == {"b": "a\n"}
    with box.fork() as copy:
        assert copy.run("1").files == {}
    assert sent("os.rename('output', 'o'); os.rename('o', 'output')") == {"b": "a\n", "d/c": "c"}


def test_too_much_in_output_keeps_the_sandbox():
    with opened(disk="1MB") as box:
        code = "import os; os.mkdir('output'); open('a', 'w').write('x' * 600000)\n"
        assert ending(box.run(code + "for n in 'bc': os.link('a', f'output/{n}')")) == ("result_limit", "kept")
        assert box.run("1").check().files == {}


def test_a_calls_files_overwrite_and_a_refusal_keeps_the_sandbox():
    with opened(disk="1MB") as box:
        assert value(box, "open('d/a').read()", files={"d/a": "a long one"}) == "a long one"
        assert value(box, "open('d/a').read()", files={"d/a": "short"}) == "short"
        box.write_file("full", bytes(800000))
        for files, words in [({"d": ""}, "d: Is a"), ({"d/a/b": ""}, "d/a/b: Not a"), ({"e": "x" * 800000}, "1 MB")]:
            refused = box.run("has_run = True", files=files)
            assert ending(refused) == ("task_error", "kept")
            assert words in refused.error.message
        assert value(box, "'has_run' in globals()") is False


def test_files_are_found_as_the_guest_finds_them(box):
    box.write_file("/tmp/a/b/c", "one")
    value(box, "import os; os.symlink('/tmp/a', 'link'); os.symlink('loop', 'loop'); os.symlink('made', 'ahead')")
    box.write_file("link/../a/new/file", "two")
    box.write_file("ahead", "three")
    assert [box.read_file(path) for path in ["link/b/c", "/tmp/a/new/file", "made"]] == [b"one", b"two", b"three"]
    assert listing(box, "link") == {"b": ("folder", 0), "new": ("folder", 0)}
    assert listing(box, ".") == {"link": ("link", 0), "loop": ("link", 0), "ahead": ("link", 0), "made": ("file", 5)}
    assert listing(box, "/dev")["null"] == ("other", 0)
    reads = {"nothing": "ENOENT", "/etc/passwd": "ENOENT", "link": "EISDIR", "loop": "ELOOP", "made/x": "ENOTDIR"}
    reads |= {"/dev/urandom": "EINVAL", "/dev/cloche": "EINVAL", "x" * 300: "ENAMETOOLONG"}
    assert {path: errno_of(box.read_file, path) for path in reads} == reads
    writes = {"/new": "EROFS", "/usr/a/b": "EROFS", "/dev/null": "EROFS", "link": "EISDIR", "made/x/y": "ENOTDIR"}
    assert {path: errno_of(box.write_file, path, "") for path in writes} == writes
    assert [errno_of(box.list_files, path) for path in ["made", "nothing"]] == ["ENOTDIR", "ENOENT"]


def test_a_write_that_does_not_fit_changes_nothing():
    with opened(disk="1MB") as box:
        box.write_file("a", bytes(700000))
        box.write_file("a", b"1" * 800000)
        assert errno_of(box.write_file, "a", bytes(2 * MB)) == errno_of(box.write_file, "b", bytes(700000)) == "ENOSPC"
        assert listing(box, ".") == {"a": ("file", 800000)}
        assert box.read_file("a") == b"1" * 800000


def test_a_large_file_is_copied_with_its_sandbox():
    data = os.urandom(MB) * 100
    with opened(disk="400MB") as box:
        box.write_file("large", data)
        with box.fork() as copy:
            assert (copy.read_file("large") == data) is True


def test_files_in_mounts():
    for folder in ["ro", "rw"]:
        Path(folder).mkdir()
    names = {f"{'n' * 100}{number}": ("file", number % 3) for number in range(1000)}
    for name, (_, size) in names.items():
        Path("ro", name).write_bytes(bytes(size))
    Path("outside").write_text("secret")
    Path("rw/out").symlink_to("../outside")
    with Path("rw/huge").open("wb") as huge:
        huge.truncate(257 * MB)
    data = os.urandom(3 * MB + 1)
    with opened(allowed_files=["ro::/ro:ro", "rw::/rw:rw"]) as box:
        box.write_file("/rw/a/b/c", data)
        assert (Path("rw/a/b/c").read_bytes() == box.read_file("/rw/a/b/c") == data) is True
        assert listing(box, "/ro") == names
        assert listing(box, "/rw") == {"a": ("folder", 0), "out": ("link", 0), "huge": ("file", 257 * MB)}
        assert errno_of(box.write_file, "/ro/a", "") == errno_of(box.write_file, "/ro/a/b", "") == "EROFS"
        assert errno_of(box.read_file, "/rw/out") == errno_of(box.write_file, "/rw/out", "") == "EACCES"
        assert [errno_of(box.read_file, f"/rw/{name}") for name in ["a", "no"]] == ["EISDIR", "ENOENT"]
        assert next(box.read_chunks("/rw/huge")) == bytes(MB)
        # More than the broker has handles for.
        assert {errno_of(box.read_file, "/rw/a") for _ in range(1100)} == {"EISDIR"}
    assert Path("outside").read_text() == "secret"


def test_what_is_open_in_a_mount_lasts_between_calls_and_in_a_copy():
    Path("data/d").mkdir(parents=True)
    for name in ["d/a", "gone"]:
        Path("data", name).write_text("abcdef")
    with opened(allowed_files=["data::/data:rw"]) as box:
        value(box, "import os; d = os.open('/data/d', os.O_RDONLY); a = os.open('a', os.O_RDWR, dir_fd=d)")
        assert value(box, "gone = os.open('/data/gone', os.O_RDONLY); os.read(a, 2)") == b"ab"
        Path("data/gone").unlink()
        with box.fork() as first, first.fork() as copy:
            assert value(copy, "os.write(a, b'!'), os.stat('a', dir_fd=d).st_size") == [1, 6]
            assert "Bad file descriptor" in copy.run("os.read(gone, 1)").error.message
        assert value(box, "os.read(a, 2), os.read(gone, 1)") == [b"!d", b"a"]


def test_a_copy_has_every_descriptor_link_and_time(box):
    setting = """
import os
os.makedirs('d/many'); os.chdir('d')
a = open('a', 'w+b', 0); a.write(b'one'); os.link('a', '/tmp/a'); os.symlink('a', 'link')
nameless = open('nameless', 'w+b', 0); nameless.write(b'two'); os.remove('nameless')
names = [f'{"n" * 100}{n}' for n in range(300)]
for name in names: open(f'many/{name}', 'w').close()
for name in names[:100]: os.remove(f'many/{name}')
scan = os.scandir('many'); next(scan)
folder = os.open('.', os.O_RDONLY); system = os.open('/usr/lib', os.O_RDONLY); random = open('/dev/urandom', 'rb')
os.utime('.', (1, 2)); os.utime('a', (3, 4))
def look(): return [list(os.lstat(path)) for path in ['.', 'a', 'link', '/tmp/a', '/sandbox']]
look()
"""
    before = value(box, setting)
    with box.fork() as copy:
        assert value(copy, "look()") == before
        assert value(copy, "[entry.name for entry in scan] == names[101:]") is True
        assert value(copy, "a.write(b'!'); open('/tmp/a').read(), os.pread(nameless.fileno(), 9, 0)") == [
            "one!",
            b"two",
        ]
        code = "os.readlink('link', dir_fd=folder), os.stat('python3.13', dir_fd=system).st_size, len(random.read(4))"
        assert value(copy, code) == ["a", 0, 4]
        assert value(copy, "open('new', 'w').close(); os.stat('new').st_ino not in [s[1] for s in look()]") is True
    assert value(box, "open('link').read()") == "one"


def test_a_file_of_a_package_stays_open_when_another_is_added(index):  # noqa: F811
    index.wheel("zeta", files={"zeta/data.txt": "abcdef", "zeta/late.py": "x = 3"})
    index.wheel("alpha", "2.0")
    with opened(packages=["zeta"]) as box:
        assert value(box, "import zeta; data = open(zeta.__path__[0] + '/data.txt', 'rb', 0); data.read(2)") == b"ab"
        code = "import alpha, zeta.late; alpha.version, zeta.late.x, data.read()"
        assert value(box, code, packages=["alpha"]) == ["2.0", 3, b"cdef"]


def test_a_worker_exits_when_idle_too_long():
    before = workers()
    with opened(idle_timeout=0.5) as box:
        box.write_file("a", "")
        (worker,) = workers() - before
        wait_until(lambda: is_gone(worker))
        assert box.run("1").error.error_type == "sandbox_gone"


def test_a_closed_sandbox_gives_its_worker_back_with_nothing_in_it():
    before = workers()
    with opened() as box:
        value(box, "import builtins; builtins.secret = open('/tmp/secret', 'w')")
        (worker,) = workers() - before
    code = "import builtins, os; hasattr(builtins, 'secret'), os.listdir('/tmp')"
    assert cloche.run(code, engine="wasm").result == [False, []]
    assert workers() - before == {worker}


@pytest.mark.parametrize("language", ["python", "javascript"])
def test_many_calls_do_not_use_up_memory(language):
    with opened(language) as box:
        used = [box.run("x = [1, 2, 3]").check().execution.ram_used for _ in range(6000)]
    assert used[-1] - used[1000] < MB
