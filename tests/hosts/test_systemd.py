"""What Cloche asks of systemd and AppArmor."""

import json
import shlex

import pytest
from emulator import LAYERS, envelope_in
from systems import SUITES

pytestmark = pytest.mark.parametrize("host", SUITES, indirect=True)

RECIPE = "systemd-run --quiet --user --scope -p Delegate=yes"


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
        mkdir -p /var/cache/cloche/vm; cp -r /shared/vm /var/cache/cloche/vm/v1; chown -R cloche: /var/cache/cloche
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
