"""Promises that must hold for any input, tried on inputs that are drawn from fixed seeds."""

import json
import math
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

from authority import ask_json, calls, shop, succeed
from serving import Client
from support import Caller, lines_of, only, result, tagged, tagged_bytes

LIMITS = {"max_requests": 1000, "max_processes": 64, "max_sent": 16 << 20, "disk": 256 << 20, "compute": 10**10}
CAPS = {"daily_cap": 900, "max_per_tx": 90, "ask_above": 50}
SETS = {
    "engines": ["wasm", "process"],
    "allowed_hosts": ["a.test", "b.test", "c.test:8443"],
    "allowed_files": ["a", "b", "c"],
    "env_variables": ["A", "B", "C"],
    "packages": ["idna", "six"],
    "tools": ["a", "b", "c"],
    "secrets": ["X", "Y"],
    "merchants": ["acme", "globex", "initech"],
}


def keys_of(grants):
    wallet = {key: grants[key] for key in (*CAPS, "merchants") if key in grants}
    return {key: grants[key] for key in grants.keys() - wallet} | ({"wallet": wallet} if wallet else {})


def draw_grant(chance, key, held):
    if key in SETS:
        choices = held if chance.random() < 0.7 else SETS[key]
        return chance.sample(choices, chance.randint(1, len(choices)))
    return chance.randint(held // 2 + 1, held + held // 8 + 1)


def is_within(asked, held):
    return set(asked) <= set(held) if isinstance(asked, list) else asked <= held


def test_a_child_is_made_exactly_if_it_is_within_every_ancestor(start_server):
    for folder in SETS["allowed_files"]:
        os.mkdir(folder)
    plain = LIMITS | {key: SETS[key] for key in SETS.keys() - {"tools", "secrets", "merchants"}}
    policy = [f"{key} = {json.dumps(value)}" for key, value in plain.items()]
    policy += ["[wallet]", *(f"{key} = {json.dumps(value)}" for key, value in CAPS.items())]
    policy += [f"merchants = {json.dumps(SETS['merchants'])}"]
    policy += [f'[tools.{name}]\ncommand = ["cat"]' for name in SETS["tools"]]
    policy += [f'[secrets.{name}]\nfrom_env = "HELD_{name}"\nhosts = ["a.test"]' for name in SETS["secrets"]]
    server = start_server(env=os.environ | {f"HELD_{name}": f"the value of {name}" for name in SETS["secrets"]})
    root, chance, verdicts = server.client("\n".join(policy)), random.Random(6), []
    for _ in range(8):
        client, held = root, LIMITS | CAPS | SETS
        for _ in range(6):
            asked = {key: draw_grant(chance, key, held[key]) for key in chance.sample(sorted(held), 3)}
            made = client.post("/v1/tokens", keys_of(asked))
            verdicts.append(all(is_within(asked[key], held[key]) for key in asked))
            assert made.status == (201 if verdicts[-1] else 403), (asked, held, made.body)
            if verdicts[-1]:
                client, held = Client(server, made.json["token"]), held | asked
        # Whatever an ancestor gave up, and whichever it was, stays out of reach.
        for key, most in held.items():
            for wider in [[name] for name in SETS[key] if name not in most] if key in SETS else [most + 1]:
                assert client.post("/v1/tokens", keys_of({key: wider})).status == 403, (key, wider)
                if key in plain and key != "engines":
                    assert client.post("/v1/runs", {"code": "1", key: wider}).refusal == (403, "denied")
        client.post("/v1/tokens", keys_of(held)).expect(201)
    assert 10 < sum(verdicts) < len(verdicts) - 10


def draw_text(chance):
    planes = [(0, 0x20), (0x20, 0x7F), (0x20, 0x7F), (0x7F, 0xD7FF), (0xE000, 0xFFFF), (0x10000, 0x10FFFF)]
    awkward = ["", "__proto__", "constructor", "toJSON", "value", "0", "-1", "\ufeff", "\\u0041", "\r\n"]
    text = "".join(chr(chance.randint(*chance.choice(planes))) for _ in range(chance.randrange(8)))
    return text if chance.random() < 0.8 else chance.choice(awkward)


def draw_float(chance):
    number = struct.unpack("d", chance.randbytes(8))[0] if chance.random() < 0.5 else chance.uniform(-1e3, 1e3)
    return number if math.isfinite(number) else tagged("float", str(number))


def draw_value(chance, most_bits, depth=0):
    def several(draw):
        return [draw() for _ in range(chance.randrange(5))]

    def inner():
        return draw_value(chance, most_bits, depth + 1)

    def integer():
        return chance.choice([-1, 1]) * chance.getrandbits(chance.choice([1, 8, 31, 32, 53, 54, 63, most_bits]))

    kinds = [
        lambda: chance.choice([None, True, False]),
        integer,
        lambda: draw_float(chance),
        lambda: draw_text(chance),
        lambda: tagged("float", chance.choice(["nan", "inf", "-inf"])),
        lambda: tagged_bytes(chance.randbytes(chance.randrange(9))),
        lambda: tagged("decimal", str(Decimal(chance.randrange(10**6)).scaleb(-chance.randrange(5)))),
        lambda: tagged("set", sorted({*several(integer)})),
    ]
    containers = [
        lambda: several(inner),
        lambda: {key: inner() for key in several(lambda: draw_text(chance))},
        lambda: tagged("map", [[key, inner()] for key in sorted({integer(), *several(integer)})]),
    ]
    return chance.choice(kinds + containers * (4 - depth))()


def comparable(value):
    """Python takes True for 1, and a set has no order."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if not isinstance(value, dict):
        return isinstance(value, bool), value
    if value.get("$cloche") == "set":
        return set(value["value"])
    return {key: comparable(item) for key, item in value.items()}


ECHOES = {
    "python": "import cloche\n[cloche.input, call_tool('echo', value=cloche.input)['value']]",
    "javascript": "[cloche.input, (await callTool('echo', { value: cloche.input })).value]",
    "typescript": "const given: unknown = cloche.input; [given, (await callTool('echo', { value: given })).value]",
    "rust": """fn main() {
        let echoed = cloche::call_tool("echo", cloche::json!({"value": cloche::input()})).unwrap();
        cloche::result(cloche::json!([cloche::input(), echoed["value"]]));
    }""",
}


@pytest.mark.engines
@pytest.mark.parametrize("language", ["python", "javascript", "typescript", only("wasm", "rust")])
def test_any_value_survives_the_way_in_a_tool_and_the_way_out(language, rust):
    chance = random.Random(f"{language} {Caller.engine}")
    values = [draw_value(chance, 63 if language == "rust" else 300) for _ in range(300)]
    policy = '[tools.echo]\ncommand = ["cat"]\neffect = "read"'
    for echoed in result(ECHOES[language], language, policy=policy, input=values):
        for given, back in zip(values, echoed, strict=True):
            assert comparable(back) == comparable(given)


SPENDER = """
const outcomes = await Promise.allSettled(cloche.input.map(order => callTool('pay', order)));
outcomes.map(one => one.status === 'fulfilled' ? 'paid' : /daily_cap/.test(one.reason.message) ? 'denied' : 'failed')
"""


@pytest.mark.parametrize("seed", range(2))
def test_no_interleaving_of_payments_passes_a_cap(seed, start_server):
    """Two servers and a batch share one wallet. Each run's payments overlap too, and some of their tools fail."""
    chance = random.Random(seed)
    policy = shop("daily_cap = 100", script="grep -v fails")
    servers = [start_server(), start_server()]
    tokens, caps = {"/": servers[0].client(policy)}, {"/": 100}
    for name in "abcd":
        parent = chance.choice(sorted(tokens))
        caps[f"{parent}{name}/"] = cap = chance.randint(caps[parent] // 4, caps[parent] // 2)
        tokens[f"{parent}{name}/"] = tokens[parent].child(wallet={"daily_cap": cap})
    Path("policy.toml").write_text(policy)

    def draw_run(number, line):
        amounts = [Decimal(chance.randint(1, 10 ** chance.randint(7, 9))).scaleb(-8) for _ in range(6)]
        orders = [
            {"amount": f"{amount:f}", "merchant": chance.choice(["acme", "acme", "fails"]), "id": f"{line}{number}.{i}"}
            for i, amount in enumerate(amounts)
        ]
        return {"code": SPENDER, "language": "js", "engine": "wasm", "input": orders}

    lines = chance.choices(sorted(tokens), k=24)
    served = [(Client(chance.choice(servers), tokens[line].token), draw_run(i, line)) for i, line in enumerate(lines)]
    local = [draw_run(number, "/local/") for number in range(6)]
    with ThreadPoolExecutor(9) as threads:
        batch = threads.submit(succeed, "batch", "-", "--jobs", 3, "--policy", "policy.toml", stdin=lines_of(*local))
        envelopes = list(threads.map(lambda pair: pair[0].post("/v1/runs", pair[1]).expect(200), served))
    envelopes += map(json.loads, batch.result().splitlines())
    orders = [order for request in [*(request for _, request in served), *local] for order in request["input"]]
    outcomes = [outcome for envelope in envelopes for outcome in envelope["result"]]
    assert set(outcomes) == {"paid", "denied", "failed"}

    # A payment whose tool failed may have gone through, so it counts.
    spent = {line: sum(Decimal(call["amount"]) for call in calls() if call["id"].startswith(line)) for line in caps}
    assert all(spent[line] <= caps[line] for line in caps), (spent, caps)
    assert Decimal(ask_json("wallet")[0]["spent"]) == spent["/"]
    made = [order["id"] for order, outcome in zip(orders, outcomes, strict=True) if outcome != "denied"]
    assert sorted(made) == sorted(call["id"] for call in calls())
    for order, outcome in zip(orders, outcomes, strict=True):
        left = min(caps[line] - spent[line] for line in caps if order["id"].startswith(line))
        assert outcome != "denied" or Decimal(order["amount"]) > left
