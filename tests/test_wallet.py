import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from authority import ask_json, calls, create_token, pay, receipts, set_clocks, shop, succeed, with_faults
from support import Caller, cloche, envelope_of, error, lines_of, result, run

RULES = 'max_per_tx = "5.00"\ndaily_cap = "50.00"\nmerchants = ["acme", "globex"]'


def tries(*amounts):
    """Code that gives, for each amount, whether it was paid."""
    body = "def attempt(amount):\n try: call_tool('pay', amount=amount, merchant='acme')\n"
    return body + f" except PermissionError: return False\n return True\n[attempt(a) for a in {amounts!r}]"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("amount=0, merchant='acme'", "zero"),
        ("amount='0.00', merchant='acme'", "zero"),
        ("amount=-5, merchant='acme'", "negative"),
        ("amount=float('nan'), merchant='acme'", "finite"),
        ("amount=float('inf'), merchant='acme'", "finite"),
        ("amount=Decimal('NaN'), merchant='acme'", "decimal"),
        ("amount=0.1 + 0.2, merchant='acme'", "8 decimals"),
        ("amount=True, merchant='acme'", "decimal"),
        ("amount=[1], merchant='acme'", "decimal"),
        ("amount=10**30, merchant='acme'", "billion"),
        ("amount='5.00000001', merchant='acme'", "max_per_tx of 5.00"),
        ("merchant='acme'", "needs its amount"),
        ("amount=1, AMOUNT=500, merchant='acme'", "once"),
        ("amount=1", "needs its merchant"),
        ("amount=1, merchant=['acme']", "needs its merchant"),
        ("amount=1, merchant='ACME'", "not among"),
        ("amount=1, merchant='acme\\0'", "not among"),
    ],
)
def test_a_payment_outside_the_rules_never_reaches_its_tool(arguments, said):
    failure = error(f"from decimal import Decimal\ncall_tool('pay', {arguments})", policy=shop(RULES))
    assert (failure["error_type"], said in failure["message"], calls()) == ("denied", True, []), failure


@pytest.mark.engines
def test_amounts_add_up_exactly():
    assert result(tries(0.1, "0.1", 0.1, 1e-08), policy=shop('daily_cap = "0.30"')) == [True, True, True, False]
    assert ask_json("wallet")[0].items() >= {"spent": "0.30", "left": "0.00", "unconfirmed": "0.00"}.items()


def test_a_decimal_and_a_cost_are_counted():
    policy = shop() + '[tools.search]\ncommand = ["cat"]\neffect = "read"\nspend = { cost = "0.02" }'
    result(
        "import decimal\ncall_tool('pay', amount=decimal.Decimal('1.5'), merchant='a'), call_tool('search')",
        policy=policy,
    )
    payments = ask_json("wallet", "default")[0]["payments"]
    assert [(p["amount"], p["tool"], p["state"]) for p in payments] == [
        ("1.50", "pay", "paid"),
        ("0.02", "search", "paid"),
    ]


def test_spending_adds_up_by_name_across_edits():
    assert result(tries(4, 4), policy=shop("daily_cap = 5")) == [True, False]
    assert result(tries(4, 4), policy=shop("daily_cap = 9")) == [True, False]
    assert result(tries(4, 4), policy=shop('name = "other"\ndaily_cap = 9')) == [True, True]
    assert "currency" in error(pay(1), policy=shop('currency = "EUR"'))["message"]
    Path("low.toml").write_text("[wallet]\ndaily_cap = 10")
    assert (
        succeed("wallet", "--policy", "low.toml")
        == "default: 8.00 USD spent in the last 24 hours; 2.00 left of 10.00\n"
    )


def test_a_token_in_another_currency_does_not_hide_what_was_spent():
    assert result(tries(4), policy=shop("daily_cap = 5")) == [True]
    create_token(shop('currency = "EUR"'))
    assert succeed("wallet") == "default: 4.00 USD spent in the last 24 hours; 1.00 left of 5.00\n"


def test_the_day_is_the_last_24_hours_and_setting_the_clock_back_frees_nothing():
    result(pay(5), policy=shop("daily_cap = 5"))
    for hours, is_paid in (-48, False), (23, False), (25, True):
        set_clocks(hours * 3600)
        done = cloche("run", "-c", pay(5), "--policy", "policy.toml", "--json", env=with_faults())
        assert envelope_of(done)["success"] == is_paid


@pytest.mark.parametrize(("script", "tool"), [("false", ""), ("sleep 60", 'timeout = "200ms"'), ("echo done", "")])
def test_an_unknown_outcome_stays_reserved_and_is_not_retried(script, tool):
    envelope = run(pay(5), policy=shop(tool=f'effect = "read"\n{tool}', script=script), max_retries=3)
    assert (envelope["error"]["exception"], envelope["execution"]["retries"]) == ("ToolError", 0)
    assert ask_json("wallet")[0].items() >= {"spent": "5.00", "unconfirmed": "5.00"}.items()
    assert receipts()[0]["payments"][0]["state"] == "unknown"


def test_nothing_is_spent_on_a_tool_that_never_started():
    policy = shop(tool='effect = "write"\nschema = { required = ["item"] }')
    assert "schema" in error(pay(5), policy=policy)["message"]
    policy = shop()
    Path("pay").write_text("#!/no/such/interpreter\n")
    assert "could not be started" in error(pay(5), policy=policy)["message"]
    assert ask_json("wallet")[0]["spent"] == "0.00"


def test_money_is_on_disk_before_the_tool_runs():
    policy = shop(
        tool='effect = "write"\nenv_variables = ["CLOCHE_HOME"]', script=f"{Caller.program} wallet default --json"
    )
    assert result(pay(5), policy=policy)[0]["payments"][0]["state"] == "reserved"


def test_two_hundred_local_payments_make_exactly_ten():
    Path("policy.toml").write_text(shop(RULES))
    requests = lines_of(*[{"code": pay("5.00")}] * 50)
    with ThreadPoolExecutor(4) as threads:
        batches = threads.map(
            lambda _: succeed("batch", "-", "--jobs", 8, "--policy", "policy.toml", stdin=requests), range(4)
        )
    answers = [json.loads(line) for text in batches for line in text.splitlines()]
    assert sorted(answer["success"] or answer["error"]["error_type"] == "denied" for answer in answers) == [True] * 200
    assert sum(answer["success"] for answer in answers) == len(calls()) == 10
    assert ask_json("verify")["receipts"] == 200


def test_one_runs_concurrent_payments_keep_to_the_cap():
    code = "const all = await Promise.allSettled(Array.from({length: 200}, () => callTool('pay', {amount: 5, merchant: 'acme'})));"
    assert result(code + "all.filter(one => one.value).length", "js", policy=shop(RULES)) == len(calls()) == 10


def test_without_a_ledger_nothing_runs(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("CLOCHE_HOME", os.path.abspath("file/home"))
    monkeypatch.setenv("CLOCHE_LOG", "off")
    envelope = run(f"print('ran'); {pay(1)}", policy=shop())
    assert (envelope["error"]["error_type"], envelope["stdout"], calls()) == ("unavailable", "", [])
