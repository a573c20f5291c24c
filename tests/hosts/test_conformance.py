"""What must hold on every host, for an ordinary user."""

import pytest
from emulator import LAYERS
from systems import AARCH64, SUITES

pytestmark = pytest.mark.parametrize("host", [*SUITES, AARCH64], indirect=True)

PROGRAMS = {"python": "print(6 * 7)", "ts": "console.log(6 * (7 as number))", "sh": "echo $((6 * 7))"}


@pytest.mark.parametrize(
    ("on", "language"), [(on, language) for on in LAYERS for language in PROGRAMS if (on, language) != ("wasm", "sh")]
)
def test_every_engine(host, on, language):
    envelope = host.envelope(PROGRAMS[language], "--engine", on, "--lang", language)
    assert (envelope["error"], envelope["stdout"], envelope["execution"]["teardown"]) == (None, "42\n", "verified")
    assert set(envelope["execution"]["isolation"]) >= LAYERS[on] | {"seccomp", "landlock"}


@pytest.mark.parametrize("on", LAYERS)
def test_the_wheel_in_a_live_sandbox(host, on):
    host.run("test -d wheel || python3 -m zipfile -e /shared/*.whl wheel; chmod -R +x wheel")
    assert host.run(f"PYTHONPATH=wheel python3 /shared/programs.py {on}") == "done\n"


@pytest.mark.parametrize("on", LAYERS)
def test_nothing_of_the_host_is_seen(host, on):
    host.run("echo secret > ~/private")
    envelope = host.envelope("open('/home/tester/private').read()", "--engine", on)
    assert envelope["error"]["exception"] == "FileNotFoundError"


@pytest.mark.parametrize("on", LAYERS)
def test_mounts(host, on):
    host.run("rm -rf in out; mkdir in out; echo given > in/a")
    code = "import shutil; shutil.copyfile('in/a', 'out/a')"
    assert host.envelope(code, "--engine", on, "--mount", "in", "--mount", "out:rw")["error"] is None
    assert host.run("cat out/a") == "given\n"


def test_the_npm_package(host):
    if host.attempt("command -v node")[0]:
        pytest.skip("it has no Node")
    # Debian 12's Node 18 lacks one method of Node 20's, which the package asks for.
    code = 'String.prototype.toWellFormed ??= String.prototype.toString; require("./package").run("6 * 7", { timeout: 300000 }).then((envelope) => console.log(envelope.result))'
    assert host.run(f"tar -xf /shared/*.tgz; node -e '{code}'") == "42\n"


def test_a_run_moves_to_the_native_python(host):
    envelope = host.envelope("import os, sys; getattr(os, 'for' + 'k') and (sys.version_info[:2], hash('') + 1)")
    assert (envelope["error"], envelope["result"]) == (None, [[3, 13], 1])
    assert envelope["execution"]["engine"] == "process"


def test_a_program_reaches_an_allowed_host_and_no_other(host):
    output = host.run("""timeout 200 python3 -m http.server 8000 --bind 127.0.0.1 >/dev/null 2>&1 &
        curl -so /dev/null --retry 20 --retry-connrefused --retry-delay 1 127.0.0.1:8000
        mkdir -p work; cd work
        for allowed in 8000 8001; do
            cloche exec --allow-host 127.0.0.1:$allowed -- curl -so /dev/null -w '%{http_code} ' 127.0.0.1:8000 2>/dev/null || true
        done; kill $!""")
    assert output == "200 000 "


def test_twenty_boots_in_a_row_under_kvm(host):
    for _ in range(20):
        envelope = host.envelope(
            "true", "--engine", "vm", "--lang", "sh", under="rm -rf .cache/cloche/vm/v1/snapshots;"
        )
        assert (envelope["error"], "kvm" in envelope["execution"]["isolation"]) == (None, True)
