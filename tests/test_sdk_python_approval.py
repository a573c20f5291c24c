"""on_approval, and functions as irreversible or paying tools."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

import authority
import cloche
from support import PATIENCE

pytestmark = pytest.mark.sdk

WIPE = "import cloche\ntry: r = call_tool('wipe', what={b'a'})\nexcept cloche.Denied: r = 'denied'\nr"
WALLET = """[wallet]
currency = "USD"
max_per_tx = "5.00"
daily_cap = "6.00"
merchants = ["acme"]
ask_above = "2.00"
"""


@pytest.fixture
def wiped():
    return []


@pytest.fixture
def tools(wiped):
    return {"wipe": cloche.tool(effect="irreversible")(lambda what: wiped.append(what) or "wiped")}


def later(function):
    async def call(request):
        await asyncio.sleep(0)
        return function(request)

    return call


@pytest.mark.engines
def test_the_callback_is_asked_for_each_call(engine, tools, wiped):
    asked = []

    def first_only(request):
        asked.append((request.kind, request.tool, request.arguments, request.payment, threading.current_thread()))
        return len(asked) == 1

    with cloche.Sandbox(engine=engine, tools=tools, on_approval=first_only) as box, box.fork() as twin:
        assert [box.run(WIPE).result, twin.run(WIPE).result] == ["wiped", "denied"]
    assert asked == [("gate", "wipe", {"what": {b"a"}}, None, threading.current_thread())] * 2
    assert wiped == [{b"a"}]


@pytest.mark.parametrize("form", [lambda function: function, later, lambda function: lambda r: later(function)(r)])
def test_only_true_approves(form, tools, wiped):
    async def awaited(decide):
        async with cloche.AsyncSandbox(engine="wasm", tools=tools, on_approval=decide) as box:
            return [(await box.run(WIPE)).result, (await cloche.arun(WIPE, tools=tools, on_approval=decide)).result]

    for answer in (False, None, 1, "true", [True]):
        assert cloche.run(WIPE, tools=tools, on_approval=form(lambda _, answer=answer: answer)).result == "denied"
    assert cloche.run(WIPE, tools=tools, on_approval=form(lambda _: 1 / 0)).result == "denied"
    assert asyncio.run(awaited(form(lambda _: "yes"))) == ["denied"] * 2
    assert wiped == []
    assert cloche.run(WIPE, tools=tools, on_approval=form(lambda _: True)).result == "wiped"
    assert asyncio.run(awaited(form(lambda _: True))) == ["wiped"] * 2


@pytest.mark.engines
def test_under_every_run_the_callback_decides_on_the_frozen_plan(engine):
    Path("data").mkdir()
    Path("data/a").write_text("frozen")
    Path("policy.toml").write_text('approval = "every-run"\nallowed_files = ["data"]')
    code, asked, read = "call_tool('note', text=open('data/a').read())", [], []
    settings = {"engine": engine, "policy": "policy.toml", "tools": {"note": lambda text: read.append(text)}}

    def change_and_approve(request):
        asked.append(request)
        Path("data/a").write_text("changed")
        return True

    for decide in (lambda _: False, lambda _: "yes", lambda _: 1 / 0):
        assert cloche.run(code, **settings, on_approval=decide).error.error_type == "denied"
    cloche.run(code, **settings, on_approval=change_and_approve).check()
    asyncio.run(cloche.arun(code, **settings, on_approval=later(change_and_approve))).check()
    assert read == ["frozen", "changed"]
    shown = [(plan.kind, plan.tool, plan.arguments, plan.payment, plan["code"]["text"]) for plan in asked]
    assert shown == [("plan", None, None, None, code)] * 2
    approvals = [approval for receipt in authority.receipts() for approval in receipt["approvals"]]
    assert [(each["kind"], each["state"], each["approver"]) for each in approvals] == [("plan", "used", "callback")] * 2


def test_an_approved_plan_still_asks_at_its_gates(tools, wiped):
    Path("policy.toml").write_text('approval = "every-run"')
    asked = []

    def plans_only(request):
        asked.append(request.kind)
        return request.kind == "plan"

    assert cloche.run(WIPE, tools=tools, policy="policy.toml", on_approval=plans_only).result == "denied"
    with pytest.raises(cloche.RunError, match="plan"), cloche.Sandbox(policy="policy.toml", on_approval=plans_only):
        pass
    assert (asked, wiped) == (["plan", "gate"], [])


def test_payments_are_capped_and_large_ones_ask():
    Path("policy.toml").write_text(WALLET)
    asked = []
    pay = cloche.tool(spend={"amount": "price", "merchant": "shop"})(lambda price, shop: "paid")
    tools = {"pay": pay, "ping": cloche.tool(spend={"cost": Decimal("0.50")})(lambda: "paid")}

    def spend(code):
        r = cloche.run(code, tools=tools, policy="policy.toml", on_approval=lambda r: not asked.append(r.payment))
        return r.result or r.error.error_type

    payments = [spend(f"call_tool('pay', price={price!r}, shop='acme')") for price in ("1.00", "4.50", "1.00")]
    assert payments == ["paid", "paid", "denied"]
    assert [spend("call_tool('ping')"), spend("call_tool('ping')")] == ["paid", "denied"]
    assert asked == [{"amount": Decimal("4.50"), "currency": "USD", "merchant": "acme", "wallet": "default"}]


def test_a_parked_run_can_be_cancelled(tools, wiped):
    release = threading.Event()

    async def main():
        loop, asked = asyncio.get_running_loop(), asyncio.Event()

        def decide(request):
            loop.call_soon_threadsafe(asked.set)
            return release.wait(PATIENCE)

        task = asyncio.create_task(cloche.arun(WIPE, tools=tools, on_approval=decide))
        await asyncio.wait_for(asked.wait(), PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        release.set()

    asyncio.run(main())
    assert (wiped, authority.pending()) == ([], [])


def test_an_answer_after_the_expiry_approves_nothing(tools, wiped):
    Path("policy.toml").write_text('approval_timeout = "50ms"')
    late = lambda _: not threading.Event().wait(0.3)  # noqa: E731
    assert (cloche.run(WIPE, tools=tools, policy="policy.toml", on_approval=late).result, wiped) == ("denied", [])


def test_without_a_callback_a_person_decides(tools):
    authority.enrol()
    Path("policy.toml").write_text(f'approval_timeout = "{PATIENCE}s"')
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cloche.run, WIPE, tools=tools, policy="policy.toml")
        authority.approve(authority.await_approval()["id"])
        assert running.result(PATIENCE).result == "wiped"


def test_what_is_not_a_callback():
    with pytest.raises(TypeError, match="on_approval"):
        cloche.run("1", on_approval=True)
