"""A command-line agent that runs any command that its model asks for. It knows nothing of Cloche.

Usage: OPENAI_API_KEY=... python3 agent.py MODEL TASK
"""

import json
import subprocess
import sys
from typing import Any

import openai  # type: ignore[import-not-found]

MOST_TURNS = 20
SHELL = {
    "name": "shell",
    "description": "Runs a command, and gives its output.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


def run(command: str) -> str:
    print(f"$ {command}", flush=True)
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    print(done.stdout, end="", flush=True)
    return done.stdout


def main(model: str, task: str) -> None:
    client = openai.OpenAI()
    tools = [{"type": "function", "function": SHELL}]
    messages: list[Any] = [{"role": "user", "content": task}]
    for _ in range(MOST_TURNS):
        with client.chat.completions.stream(model=model, messages=messages, tools=tools) as stream:
            for event in stream:
                if event.type == "content.delta":
                    print(event.delta, end="", flush=True)
            reply = stream.get_final_completion().choices[0].message
        if reply.content:
            print()
        if not reply.tool_calls:
            return
        messages.append(reply)
        for call in reply.tool_calls:
            output = run(json.loads(call.function.arguments)["command"])
            messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
    sys.exit(f"no answer after {MOST_TURNS} turns")


if __name__ == "__main__":
    main(*sys.argv[1:])
