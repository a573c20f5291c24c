"""Whole systems, as an ordinary user."""

import json
import shlex

import pytest
from emulator import envelope_in

PROGRAMS = {"python": "print(6 * 7)", "js": "console.log(6 * 7)", "sh": "echo $((6 * 7))"}
LAYERS = {"wasm": {"wasm"}, "process": {"namespaces"}, "vm": {"kvm"}}
RECIPE = "systemd-run --quiet --user --scope -p Delegate=yes"


@pytest.mark.parametrize(
    ("on", "language"), [(on, language) for on in LAYERS for language in PROGRAMS if (on, language) != ("wasm", "sh")]
)
def test_every_engine(host, on, language):
    envelope = host.envelope(PROGRAMS[language], "--engine", on, "--lang", language)
    assert (envelope["error"], envelope["stdout"], envelope["execution"]["teardown"]) == (None, "42\n", "verified")
    assert set(envelope["execution"]["isolation"]) >= LAYERS[on] | {"seccomp", "landlock"}


def test_twenty_boots_in_a_row_under_kvm(host):
    for _ in range(20):
        envelope = host.envelope(
            "true", "--engine", "vm", "--lang", "sh", under="rm -rf .cache/cloche/vm/v1/snapshots;"
        )
        assert (envelope["error"], "kvm" in envelope["execution"]["isolation"]) == (None, True)


def test_a_program_reaches_an_allowed_host_and_no_other(host):
    output = host.run("""timeout 200 python3 -m http.server 8000 --bind 127.0.0.1 >/dev/null 2>&1 &
        curl -so /dev/null --retry 20 --retry-connrefused --retry-delay 1 127.0.0.1:8000
        mkdir -p work; cd work
        for allowed in 8000 8001; do
            cloche exec --allow-host 127.0.0.1:$allowed -- curl -so /dev/null -w '%{http_code} ' 127.0.0.1:8000 2>/dev/null || true
        done; kill $!""")
    assert output == "200 000 "


def test_the_recipe_gives_a_cgroup_that_holds_ram(host):
    code = "import subprocess; subprocess.call(['python3', '-c', 'b\"x\" * 2**30'])"
    envelope = host.envelope(code, "--engine", "process", "--ram", "100MB", under=RECIPE)
    assert (envelope["error"]["error_type"], "cgroup" in envelope["execution"]["isolation"]) == ("memory_limit", True)


def test_a_scope_that_is_not_delegated_is_left_alone(host):
    envelope = host.envelope("1", "--engine", "process", under="systemd-run --quiet --user --scope")
    assert (envelope["error"], "cgroup" in envelope["execution"]["isolation"]) == (None, False)


def test_the_shipped_unit_serves_every_engine(host):
    as_service = "runuser -u cloche -- env CLOCHE_HOME=/var/lib/cloche"
    token = host.run(
        f"""useradd --system --home-dir /var/lib/cloche cloche
        mkdir -p /var/cache/cloche/vm/v1; cp -r /shared/images /var/cache/cloche/vm/v1; chown -R cloche: /var/cache/cloche
        systemctl daemon-reload; systemctl start cloche
        curl -fso /dev/null --retry 60 --retry-connrefused --retry-delay 1 127.0.0.1:7420/v1/health
        printf 'timeout = "300s"\\ncpu = "300s"\\nengines = ["wasm", "process", "vm"]' > /etc/policy.toml
        {as_service} cloche token create --policy /etc/policy.toml 2>/dev/null""",
        "root",
    ).strip()
    for on, layers in (LAYERS | {"process": {"namespaces", "cgroup"}}).items():
        request = shlex.quote(json.dumps({"code": "6 * 7", "engine": on}))
        envelope = envelope_in(
            host.run(f"curl -sH 'Authorization: Bearer {token}' -d {request} 127.0.0.1:7420/v1/runs")
        )
        assert (envelope["error"], envelope["result"]) == (None, 42)
        assert set(envelope["execution"]["isolation"]) >= layers
    host.run("systemctl stop cloche", "root")


def test_the_apparmor_profile_loads(host):
    if host.attempt("test -e /etc/apparmor.d/abi/4.0")[0]:
        pytest.skip("its AppArmor is older than 4, and has no rule on namespaces")
    loaded = host.run(
        "cloche doctor --apparmor | apparmor_parser --replace; cat /sys/kernel/security/apparmor/profiles", "root"
    )
    assert "cloche" in loaded
    assert host.envelope("1", "--engine", "process")["error"] is None


# The image is empty but for links, and the container borrows the host's /usr.
IMAGE = """mkdir -p image/{usr,tmp,etc}; chmod 1777 image/tmp; for name in bin lib lib64; do ln -sfn usr/$name image/$name; done
    tar -cC image . | ENGINE import - empty >/dev/null 2>&1"""
CONTAINERS = {
    "docker": "--user 1000 --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined",
    "podman": "--user 1000 --security-opt seccomp=unconfined --security-opt unmask=ALL",
}


@pytest.mark.parametrize("program", CONTAINERS)
def test_in_a_container(host, program):
    host.run(IMAGE.replace("ENGINE", program))
    start = f"{program} run --rm --network none -e HOME=/tmp -e PATH=/usr/local/bin:/usr/bin -v /usr:/usr:ro"
    plain = f"{start} --user 1000 empty"
    assert host.envelope("6 * 7", "--engine", "wasm", under=plain)["result"] == 42
    refusal = host.envelope("1", "--engine", "process", under=plain)["error"]
    assert refusal["error_type"] == "unavailable"
    assert CONTAINERS[program].removeprefix("--user 1000 ") in refusal["hint"]
    envelope = host.envelope("6 * 7", "--engine", "process", under=f"{start} {CONTAINERS[program]} empty")
    assert (envelope["error"], envelope["result"]) == (None, 42)
