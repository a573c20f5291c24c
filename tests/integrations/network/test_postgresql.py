import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from internet import DATABASE_NAME

from support import wait_until

PORT = 5432  # The suite's network is its own.
NOBODY = 65534
DRIVER = f"""import pg8000.native, ssl
database = pg8000.native.Connection("agent", "{DATABASE_NAME}", "postgres", ssl_context=ssl.create_default_context())
print(database.run("SELECT length(:text), count(*) FROM generate_series(1, 9)", text="x" * 3_000_000))
database.close()"""


@pytest.fixture(scope="module", autouse=True)
def database(internet):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    with tempfile.TemporaryDirectory() as folder:
        for name in "site.pem", "site.key":
            shutil.copy(internet.folder / name, folder)
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:
            options |= {"user": NOBODY, "group": NOBODY}
            for path in [folder, *Path(folder).iterdir()]:
                os.chown(path, NOBODY, NOBODY)
        subprocess.run(
            [programs / "initdb", "-NU", "agent", "-A", "trust", "--no-locale", "data"], check=True, **options
        )
        flags = ["-k", "", "-h", "127.0.0.1", "-l", "--ssl_cert_file=../site.pem", "--ssl_key_file=../site.key"]
        with subprocess.Popen([programs / "postgres", "-D", "data", "-p", str(PORT), *flags], **options) as server:
            try:
                wait_until(lambda: subprocess.call([programs / "pg_isready", "-qh", "127.0.0.1"]) == 0)
                yield
            finally:
                server.send_signal(signal.SIGQUIT)


@pytest.mark.parametrize("host", [DATABASE_NAME, "localhost", "127.0.0.1"])
def test_psql(internet, shell, host):
    Path("policy.toml").write_text(internet.policy(f"tcp://{host}:{PORT}"))
    assert shell(f"psql -h {host} -U agent postgres -Atc 'SELECT 6 * 7'") == "42\n"


def test_a_driver_verifies_the_server_itself(internet, shell):
    Path("policy.toml").write_text(internet.policy(f"tcp://{DATABASE_NAME}:{PORT}"))
    Path("driver.py").write_text(DRIVER)
    assert shell("python3 driver.py") == "[[3000000, 9]]\n"


def test_an_entry_for_http_is_not_enough(internet, shell):
    Path("policy.toml").write_text(internet.policy(f"{DATABASE_NAME}:{PORT}"))
    shown = shell(f"psql -h {DATABASE_NAME} -U agent postgres -c 'SELECT 1'", status=2)
    assert f"--allow-host tcp://{DATABASE_NAME}:{PORT}" in shown
