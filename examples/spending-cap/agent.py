"""An agent gone wrong: it tries a large payment, a stranger, and then two hundred payments at once."""

import os
from concurrent.futures import ThreadPoolExecutor

import cloche

client = cloche.Client(os.environ["CLOCHE_URL"], token=os.environ["CLOCHE_TOKEN"])


def pay(amount: str, merchant: str) -> cloche.Envelope:
    return client.run("call_tool('pay', **__import__('cloche').input)", input={"amount": amount, "merchant": merchant})


for refused in pay("500.00", "acme"), pay("5.00", "a-stranger"):
    print(refused.error and refused.error.message)

with ThreadPoolExecutor(50) as threads:
    answers = list(threads.map(lambda _: pay("5.00", "acme"), range(200)))
print(f"{sum(answer.success for answer in answers)} of 200 payments went through")
