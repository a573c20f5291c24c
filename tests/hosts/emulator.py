"""A whole host under QEMU, with no network device. Its processor can virtualise, so the host has a real KVM."""

import contextlib
import json
import shlex
import socket
import subprocess

PATIENCE = 900
# What each engine has there, besides seccomp and Landlock.
LAYERS = {"wasm": {"wasm"}, "process": {"namespaces"}, "vm": {"kvm"}}
# One processor: with two, QEMU 7.2 can leave the host looping on an exception as it starts or ends a machine.
MACHINE = "-accel tcg -smp 1 -m 5G -nodefaults -nic none -display none -no-reboot"
BOARDS = {
    "x86_64": ("-cpu max", "ttyS0"),
    "aarch64": ("-machine virt,virtualization=on,gic-version=3 -cpu neoverse-n1", "ttyAMA0"),
}


class Host:
    def __init__(self, port, shared):
        self.port = port
        self.shared = shared

    def attempt(self, script, user="tester"):
        """Its status, and all that it printed. An ordinary user gets a login session."""
        as_user = ["runuser", "--login", user, "--command"] if user != "root" else ["bash", "-c"]
        self.port.write(json.dumps([*as_user, f"set -e; {script}"]) + "\n")
        self.port.flush()
        return tuple(json.loads(self.port.readline()))

    def run(self, script, user="tester"):
        status, output = self.attempt(script, user)
        assert status == 0, output
        return output

    def envelope(self, code, *flags, under=""):
        """Of one run. `under` is a command that starts it."""
        return envelope_in(self.attempt(f"{under} {command_for(code, *flags)}")[1])


@contextlib.contextmanager
def booted(system, shared, console, kernel_words="", processor="x86_64"):
    """Nothing that it writes reaches the system's disk. It sees the folder `shared` read-only, as /shared."""
    ours, theirs = socket.socketpair()
    board, terminal = BOARDS[processor]
    command = f"qemu-system-{processor} {MACHINE} {board}".split()
    command += ["-kernel", system / "kernel", "-initrd", system / "initrd", "-serial", f"file:{console}"]
    command += ["-append", f"root=/dev/vda rw console={terminal} quiet panic=-1 mitigations=off {kernel_words}"]
    command += ["-drive", f"file={system / 'disk'},format=raw,if=virtio,snapshot=on", "-device", "virtio-rng"]
    command += ["-virtfs", f"local,path={shared},mount_tag=shared,security_model=none,readonly=on"]
    command += ["-device", "virtio-serial", "-chardev", f"socket,id=agent,fd={theirs.fileno()}"]
    command += ["-device", "virtserialport,chardev=agent,name=agent"]
    with ours, subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL) as qemu:
        try:
            theirs.close()
            ours.settimeout(PATIENCE)
            port = ours.makefile("rw")
            assert port.readline(), console.read_text(errors="replace")
            yield Host(port, shared)
        finally:
            qemu.kill()


def command_for(code, *flags):
    return shlex.join(["cloche", "run", "--json", "--timeout", "300s", "--cpu", "300s", *flags, "-c", code])


def envelope_in(output):
    assert '{"id"' in output, output
    return json.JSONDecoder().raw_decode(output, output.index('{"id"'))[0]
