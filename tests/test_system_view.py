"""What programs see of the system in a native sandbox: terminals, /proc's files and shared memory."""

import time

import pytest

from support import LIBEXEC, batch, result, run

pytestmark = pytest.mark.engines("process")

TERMINALS = """import curses, errno, fcntl, os, pty, resource, signal, struct, subprocess, termios, tty
def attempt(step):
    try: return step()
    except OSError as error: return errno.errorcode[error.errno]
def read_all(master):
    shown = b""
    while (chunk := attempt(lambda: os.read(master, 4096))) != "EIO": shown += chunk
    return shown.decode()
def on_pty(body):
    child, master = pty.fork()
    if not child:
        body()
        os._exit(0)
    return master
seen = {"no terminal": attempt(lambda: open("/dev/tty")), "others": sorted(os.listdir("/dev/pts"))}

master, slave = pty.openpty()
tty.setraw(slave)
fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
os.write(master, b"key")
seen["pair"] = [os.ttyname(slave), os.read(slave, 9).decode(), list(os.get_terminal_size(slave))]
refused = [termios.TIOCSTI, termios.TIOCLINUX, termios.TIOCCONS, termios.TIOCSETD]
seen["refused"] = [attempt(lambda: fcntl.ioctl(slave, request, bytes(8))) for request in refused]

script = "sleep 60 & kill -STOP %1; kill -KILL %1; wait; echo own > /dev/tty"
shown = read_all(on_pty(lambda: os.execlp("bash", "bash", "--norc", "-ic", script)))
seen["jobs"] = ["no job control" in shown, shown.endswith("own\\r\\n")]
drawn = "import curses; curses.wrapper(lambda screen: [screen.addstr(2, 3, 'drawn'), screen.refresh()])"
seen["curses"] = "drawn" in read_all(on_pty(lambda: os.execlp("python3", "python3", "-c", drawn)))

while attempt(lambda: os.open("/dev/ptmx", os.O_RDWR)) != "ENOSPC": pass
seen["most"] = len(os.listdir("/dev/pts")) - 1
seen"""

TERMINALS_SEEN = {
    "no terminal": "ENXIO",
    "others": ["ptmx"],
    "pair": ["/dev/pts/0", "key", [100, 30]],
    "refused": ["ENOSYS"] * 4,
    "jobs": [False, True],
    "curses": True,
    "most": 32,
}

SYSTEM = """import os, subprocess, time
def words(line): return subprocess.check_output(line, shell=True, text=True).split()
def used(): return int(words("free -m")[8])
def busy(): return int(open("/proc/stat").read().split()[1])
before, cpu = used(), busy()
keep = b"x" * (60 << 20)
while used() < before + 55 or busy() < cpu + 2: pass
{
    "totals": [words("free -m")[7], words("top -b -n1 | grep 'Mem :'")[3], words("grep MemTotal /proc/meminfo")[1]],
    "sysconf": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
    "processors": len({os.cpu_count(), int(*words("nproc")), int(*words("grep -c ^processor /proc/cpuinfo"))}),
    "load": [words("uptime")[-1], os.getloadavg()[0]],
    "init": words("ps aux | sed -n 2p")[10:],
    "age": max(float(open("/proc/uptime").read().split()[0]), *map(float, words("ps -eo etimes="))),
    "hidden": [name for name in "sys cmdline kallsyms keys version modules".split() if os.path.exists("/proc/" + name)],
}"""

SYSTEM_SEEN = {
    "totals": ["200", "200.0", "204800"],
    "sysconf": 200,
    "processors": 1,
    "load": ["0.00", 0],
    "init": ["cloche-nursery"],
    "hidden": [],
}

SHARING = """import mmap, multiprocessing, os, subprocess, sys
shared, value, file = mmap.mmap(-1, 1 << 30), multiprocessing.Value("i"), os.memfd_create("a")
if not os.fork():
    shared[-1], value.value = 1, 2
    os.write(file, b"3")
    os._exit(0)
os.wait()
other = subprocess.run([sys.executable, "-c", "import mmap; mmap.mmap(-1, 9)[8] = 1"], env={})
[shared[-1], value.value, int(os.pread(file, 1, 0)), other.returncode]"""


@pytest.mark.usefixtures("each_user")
def test_a_sandbox_has_terminals_of_its_own_and_cannot_forge_their_input():
    assert result(TERMINALS) == TERMINALS_SEEN


@pytest.mark.usefixtures("each_user")
def test_the_system_that_programs_see_is_the_sandboxs_own():
    began = time.monotonic()
    seen = result(SYSTEM, ram="200MB", timeout="100s")
    assert seen.pop("age") < time.monotonic() - began + 3
    assert seen == SYSTEM_SEEN


def test_a_spare_shows_the_ram_of_the_run_that_takes_it():
    code = "import os; os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') >> 20"
    requests = [{"code": code, "ram": f"{size}MB"} for size in (64, 65, 66, 67)]
    requests += [{"code": "require('os').totalmem() / 2 ** 20", "language": "js", "ram": "300MB"}]
    assert [answer["result"] for answer in batch(*requests)] == [64, 65, 66, 67, 300]


def test_the_inits_command_line_names_no_folder_of_the_hosts():
    assert str(LIBEXEC) not in run("cat /proc/[0-9]*/cmdline", "sh")["stdout"]


@pytest.mark.usefixtures("each_user")
def test_shared_memory_works():
    assert result(SHARING, ram="64MB", disk="1MB") == [1, 2, 3, 0]


@pytest.mark.usefixtures("ordinary_user")
def test_shared_memory_counts_once_and_has_no_other_way_in():
    code = """import ctypes, errno, mmap, os, platform, time
shared = mmap.mmap(-1, 40 << 20)
for _ in range(40): shared.write(bytes(1 << 20))
while int(open("/proc/meminfo").read().split()[4]) > 25 << 10: pass
libc = ctypes.CDLL("libc.so.6", use_errno=True)
causes = []
for step in lambda: libc.mmap(None, 4096, 3, 0x21, -1, 0), lambda: libc.memfd_create(b"a", 0), lambda: libc.creat(b"/dev/.cloche/usage/memory/a", 0o600):
    causes.append(step() == -1 and errno.errorcode[ctypes.get_errno()])
causes"""
    assert result(code, ram="64MB") == ["EPERM", "ENOSYS", "EACCES"]


@pytest.mark.usefixtures("machine")
def test_a_virtual_machine_shows_the_same():
    on_vm = {"engine": "vm", "allow_weaker": True, "ram": "200MB", "timeout": "100s"}
    terminals, system, sharing = batch(*({"code": code, **on_vm} for code in (TERMINALS, SYSTEM, SHARING)))
    assert (terminals["result"], sharing["result"]) == (TERMINALS_SEEN, [1, 2, 3, 0])
    assert {name: system["result"][name] for name in SYSTEM_SEEN} == SYSTEM_SEEN


def test_a_mode_that_open_does_not_need_is_not_passed_on_to_a_mounts_filter():
    """A C program that gives open() two arguments leaves anything at all in the third."""
    code = "import ctypes; ctypes.CDLL(None).open(b'/proc/meminfo', 0, 0o6000) >= 0"
    assert result(code, allowed_files=[".::here"]) is True


def test_the_only_network_interface_is_loopback():
    code = """import socket, subprocess
[socket.if_nameindex()[0][1], subprocess.getoutput("node -p 'os.networkInterfaces().lo[0].cidr'")]"""
    assert result(code) == ["lo", "127.0.0.1/8"]
