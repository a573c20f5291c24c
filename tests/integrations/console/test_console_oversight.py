"""Runs and tokens."""

import json
from pathlib import Path

from playwright.sync_api import expect
from scene import RESTOCK, folder, parked, shopper

from authority import deny, pay, succeed


def bridges(console):
    return [bridge.get_attribute("data-to") for bridge in console.page.locator(".bridge").all()]


def test_a_run_is_followed_from_its_start_to_its_receipt(console):
    agent = shopper(console.server)
    console.visit("runs")
    expect(console.page.get_by_text("No runs yet")).to_be_visible()
    with parked(agent, RESTOCK.replace("return low", "buy('vice', '9.00')\n    return low")) as (_, gate):
        console.open_row("Runs", "waiting")
        expect(console.detail.locator(".tree code")).to_have_text(["top level", "main", "buy", "buy", "buy", "buy"])
        expect(console.detail.locator(".tree li").last).to_contain_text("running")
        expect(console.group("Host calls").get_by_role("row", name="pay")).to_have_count(3)
        expect(console.group("Refusals")).to_contain_text("hooli")
        deny(gate)
        expect(console.detail.get_by_role("status")).to_have_text("success")
    expect(console.detail.locator(".tree li").last).to_contain_text("denied")
    expect(console.group("Payments")).to_contain_text("4.20 USD")
    expect(console.detail.locator(".section", has_text="Receipt")).to_contain_text("Signatureverified")
    with console.page.expect_download() as download:
        console.page.get_by_role("button", name="Download receipt").click()
    Path("key.json").write_text(succeed("verify", "--show-key"))
    assert json.loads(download.value.path().read_text())["signatures"]
    succeed("verify", download.value.path(), "--key", "key.json")


def test_a_token_has_a_bridge_only_where_it_is_granted_and_its_numbers_are_real(console, site):
    agent = shopper(console.server, f'allowed_hosts = ["{site.host}"]\nallowed_files = ["{folder("data")}"]')
    console.open_row("Tokens", "shopper")
    radius = console.page.get_by_role("region", name="Blast radius")
    wallet = radius.get_by_role("region", name="Wallet")
    expect(wallet).to_contain_text("0.00 of 50.00 USD")
    expect(radius.locator(".loss")).to_contain_text("350.00 USD")
    assert bridges(console) == ["wallet", "files", "database", "network"]

    agent.run(
        f"{pay('1.25')}; {pay('2')}; call_tool('sql', query='SELECT 1')\nfor _ in range(3): call_tool('fetch_url', url='{site.url}')"
    )
    expect(wallet).to_contain_text("3.25 of 50.00 USD")
    expect(radius.locator(".traffic")).to_have_text(
        ["Wallet: 2 / min", "Files: read only", "Database: 1 / min", "Network: 3 / min"]
    )

    agent.child(name="reader", tools=["sql"], allowed_hosts=[], allowed_files=[])
    console.open_row("Tokens", "reader")
    expect(wallet).to_contain_text("Not granted")
    expect(radius.locator(".loss")).to_contain_text("None")
    assert bridges(console) == ["database"]


def test_revoking_asks_first(console):
    agent = shopper(console.server)
    helper = agent.child(name="helper")
    console.open_row("Tokens", "shopper")
    console.button("Revoke").click()
    expect(console.button("Keep it")).to_be_focused()
    console.page.keyboard.press("Enter")
    assert helper.run("1")["success"]

    console.button("Revoke").click()
    console.button("Revoke it").click()
    expect(console.page.locator(".row .state")).to_have_text(["revoked", "revoked"])
    expect(console.page.locator(".bridge")).to_have_count(0)
    assert helper.post("/v1/runs", {"code": "1"}).status == 401


def test_the_workbench_runs_with_a_token_s_grants_only_when_asked(console):
    shopper(console.server)
    console.run_python(pay("7.50"), "denied")
    console.page.get_by_label("Grants").select_option(index=1)
    console.button("Run").click()
    console.page.get_by_role("link", name="It has asked for approval").click()
    console.button("Approve with a passkey").click()
    expect(console.detail.get_by_role("status")).to_contain_text("approved")
    console.visit("workbench")
    expect(console.group("Result")).to_contain_text("7.50")
