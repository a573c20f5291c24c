"""What a live sandbox may use over its whole life, whatever the number of its calls."""

import os

import pytest

import cloche


def fetch(box, url, body=0, **limits):
    return box.run(f"import urllib.request as web; web.urlopen('{url}', bytes({body})).status", **limits)


@pytest.mark.parametrize(
    ("limit", "path", "body"),
    [
        ({"max_requests": 2}, "/", 0),
        ({"max_sent": "25KB"}, "/", 10_000),
        ({"max_received": "250KB"}, "/bytes?count=100000", 0),
    ],
)
def test_the_networks_budgets_last_for_a_sandboxs_life(site, limit, path, body):
    url = site.url + path
    with cloche.Sandbox(engine="wasm", allowed_hosts=[site.host], **limit) as box:
        unspent = box.snapshot()
        assert fetch(box, url, body).success
        with box.fork() as copy:
            for each in (box, copy):
                assert [fetch(each, url, body).success for _ in range(2)] == [True, False]
        box.restore(unspent)
        refusal = fetch(box, url, body).error
        assert (refusal.error_type, "the sandbox, over all its calls," in refusal.message) == ("denied", True)


def test_a_refused_request_spends_nothing(site):
    with cloche.Sandbox(engine="wasm", allowed_hosts=[site.host], max_requests=1) as box:
        assert [fetch(box, site.url).success for _ in range(3)] == [True, False, False]
        assert [fetch(box, site.url, max_requests=2).success for _ in range(2)] == [True, False]


def test_disk_on_a_mount_lasts_for_the_life_of_a_sandbox_and_its_copies():
    os.mkdir("out")

    def write(box, name):
        return box.run(f"import pathlib; pathlib.Path('out/{name}').write_bytes(bytes(400_000))").success

    with cloche.Sandbox(engine="wasm", allowed_files=["out:rw"], disk="1MB") as box:
        assert write(box, "a")
        with box.fork() as copy:
            assert [write(copy, "b"), write(copy, "c"), write(box, "c")] == [True, False, False]
        with pytest.raises((OSError, cloche.RunError), match="space"):
            box.write_file("out/d", bytes(400_000))
        box.run("import os; os.remove('out/a')").check()
        assert write(box, "c")
    assert sum(entry.stat().st_size for entry in os.scandir("out")) <= 2**20
