"""The Python SDK."""

import cloche

with cloche.Sandbox(tools={"price": lambda item: {"tea": 3}[item]}) as box:
    box.run("total = 14 * call_tool('price', item='tea')")
    print(box.run("total").result)
