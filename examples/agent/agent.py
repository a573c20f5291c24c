"""A whole agent loop inside a sandbox. The code that the model writes runs in a task, with no grants at all."""

import json
import os
import urllib.request

from cloche import task

MOST_TURNS = 5


@task(timeout="2s", ram="64MB")  # type: ignore[untyped-decorator]
def evaluate(expression: str) -> object:
    return eval(expression, {})


def ask_model(messages: list[dict[str, str]]) -> dict[str, str]:
    # The variable holds a placeholder. The host puts the real key in its place, for this one host.
    headers = {"Authorization": f"Bearer {os.environ['MODEL_KEY']}", "Content-Type": "application/json"}
    request = urllib.request.Request(os.environ["MODEL_URL"], json.dumps({"messages": messages}).encode(), headers)
    with urllib.request.urlopen(request) as response:
        reply: dict[str, str] = json.load(response)
    return reply


def solve(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    for _ in range(MOST_TURNS):
        reply = ask_model(messages)
        if "answer" in reply:
            return reply["answer"]
        outcome = evaluate(reply["code"])
        report = str(outcome["result"]) if outcome["success"] else f"error: {outcome['error']['message']}"
        print(f"{reply['code']} -> {report}")
        messages += [{"role": "assistant", "content": reply["code"]}, {"role": "tool", "content": report}]
    raise RuntimeError("the model gave no answer")
