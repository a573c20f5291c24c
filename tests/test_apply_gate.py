"""Under a token that may only review a folder, applying waits for a person."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from reviewing import POLICY, kinds, make_project, refusal, tree, write

import authority
import cloche

pytestmark = pytest.mark.sdk


@pytest.fixture
def box(server):
    make_project()
    authority.enrol()
    client = cloche.Client(server.address, authority.create_token(POLICY))
    with client.Sandbox(engine="process", allowed_files=["/project:review"]) as opened:
        opened.run(write("/project/a.txt", "changed\n")).check()
        yield opened


def test_a_person_sees_the_diff_and_the_receipt_has_its_digest(box):
    with ThreadPoolExecutor() as pool:
        applying = pool.submit(box.apply)
        asked = authority.await_approval()
        assert tree()["a.txt"] == b"one\n"
        assert "  | -one\n  | +changed\n" in authority.approve(asked["id"])
        assert kinds(applying.result()) == {"a.txt": "changed"}
    assert tree()["a.txt"] == b"changed\n"
    receipt = authority.receipts()[-1]
    assert [(each["state"], each["digest"]) for each in receipt["approvals"]] == [("used", asked["digest"])]
    assert asked["subject"]["arguments"]["digest"] in str(receipt)
    authority.succeed("verify")


def test_a_denial_applies_nothing(box):
    with ThreadPoolExecutor() as pool:
        applying = pool.submit(refusal, box.apply)
        authority.deny(authority.await_approval()["id"])
        assert applying.result().error_type == "denied"
    assert tree()["a.txt"] == b"one\n"


def test_what_is_swapped_in_while_the_person_reads_is_not_applied(box):
    swapper = box.spawn("read; echo swapped > /project/a.txt")  # as long as what it replaces
    with ThreadPoolExecutor() as pool:
        applying = pool.submit(refusal, box.apply)
        asked = authority.await_approval()
        swapper.write("\n")
        swapper.wait()
        authority.approve(asked["id"])
        assert applying.result().error_type == "conflict"
    assert tree()["a.txt"] == b"one\n"


def test_review_does_not_grant_writing(server):
    make_project()
    client = cloche.Client(server.address, authority.create_token(POLICY))
    assert client.run("1", allowed_files=["/project:rw"]).error.error_type == "denied"


def test_a_token_that_may_write_is_not_asked(server):
    make_project()
    client = cloche.Client(server.address, authority.create_token('allowed_files = ["project::/project:rw"]'))
    with client.Sandbox(allowed_files=["/project:review"]) as box:
        box.run(write("/project/a.txt", "changed")).check()
        assert tree()["a.txt"] == b"one\n"
        box.apply()
    assert tree()["a.txt"] == b"changed"


@pytest.mark.parametrize("mount", ["/project/src::/project:review", "/project::/scratch:review", "/project/src:review"])
def test_the_person_is_not_shown_another_path(server, mount):
    make_project()
    assert server.client(POLICY).post("/v1/runs", {"code": "1", "allowed_files": [mount]}).refusal == (403, "denied")


def test_the_person_is_shown_hooks_modes_and_what_is_nearly_text(box):
    box.exec(
        r"cd /project; mkdir -p .git/hooks; echo evil > .git/hooks/x; printf 'run # \377\0\n' > b.txt; chmod 660 src/m.py"
    ).check()
    with ThreadPoolExecutor() as pool:
        pool.submit(box.apply, ["b.txt", "src", ".git/hooks/x"])
        asked = authority.await_approval()
        authority.deny(asked["id"])
    assert {"+evil", r"+run # \xff\x00", "new mode 100660"} <= set(asked["subject"]["arguments"]["diff"].splitlines())
