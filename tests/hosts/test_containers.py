"""Docker with its default profile, and rootless Podman."""

import json
import shlex
import shutil

import pytest
from emulator import envelope_in
from systems import SUITES, base_image

pytestmark = pytest.mark.parametrize("host", SUITES, indirect=True)

# The image is empty but for links, and the container borrows the host's /usr.
IMAGE = """mkdir -p image/{usr,tmp,etc}; chmod 1777 image/tmp
    for name in bin lib lib64; do ln -sfn usr/$name image/$name; done
    tar -cC image . | ENGINE import - empty >/dev/null 2>&1"""
PROFILE = "--security-opt seccomp=profile.json"
FLAGS = {
    "docker": "--security-opt apparmor=unconfined --security-opt systempaths=unconfined",
    "podman": "--security-opt unmask=ALL",
}


@pytest.mark.parametrize("program", FLAGS)
def test_in_a_container(host, program):
    host.run(IMAGE.replace("ENGINE", program) + "; cloche doctor --seccomp > profile.json")
    start = (
        f"{program} run --rm --network none --user 1000 -e HOME=/tmp -e PATH=/usr/local/bin:/usr/bin -v /usr:/usr:ro"
    )
    assert host.envelope("6 * 7", "--engine", "wasm", under=f"{start} empty")["result"] == 42
    for too_little in "", PROFILE:
        refusal = host.envelope("1", "--engine", "process", under=f"{start} {too_little} empty")["error"]
        assert refusal["error_type"] == "unavailable"
        assert "cloche doctor --seccomp" in str(refusal["hint"]), refusal
        assert FLAGS[program] in refusal["hint"]
    enough = f"{start} {PROFILE} {FLAGS[program]} empty"
    for language, code in ("python", "print(42)"), ("js", "console.log(42)"), ("sh", "echo 42 | cat"):
        envelope = host.envelope(code, "--engine", "process", "--lang", language, under=enough)
        assert (envelope["error"], envelope["stdout"]) == (None, "42\n")


def test_the_containerfile_serves(host):
    """The archive takes the place of its first stage, which only builds that."""
    shutil.copy(base_image(), host.shared)
    token = host.run(f"""podman import /shared/base.tar base >/dev/null 2>&1
        mkdir -p context built/stage/usr; cp -a /usr/local built/stage/usr; cp /shared/Containerfile context
        podman build -q --network none --build-arg BASE=base --build-context build=built -t cloche context >&2
        podman run --rm --network none cloche doctor --seccomp > profile.json
        podman run -d --name cloche --network host {PROFILE} {FLAGS["podman"]} cloche
        curl -fso /dev/null --retry 60 --retry-connrefused --retry-delay 1 127.0.0.1:7420/v1/health
        printf 'timeout = "300s"\\ncpu = "300s"' | podman exec -i cloche cloche token create --policy /dev/stdin 2>/dev/null
    """).split()[-1]
    for on in "wasm", "process":
        request = shlex.quote(json.dumps({"code": "6 * 7", "engine": on}))
        envelope = envelope_in(
            host.run(f"curl -sH 'Authorization: Bearer {token}' -d {request} 127.0.0.1:7420/v1/runs")
        )
        assert (envelope["error"], envelope["result"]) == (None, 42)
    assert host.run("podman stop cloche >/dev/null 2>&1; podman wait cloche") == "0\n"
