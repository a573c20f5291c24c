"""The Python SDK: PYTHONPATH=build/sdk/python python3 examples/sdk.py"""

import cloche


@cloche.tool(effect="read")
def price(item: str) -> int:
    """The price of an item, in cents."""
    return {"tea": 320, "cake": 450}[item]


print(cloche.run("6 * 7", timeout=2).result)

with cloche.Sandbox(tools=[price]) as box:
    box.run(cloche.describe_tools([price])).check()
    box.run("order = [price('tea')]").check()
    with box.fork() as twin:
        print(twin.run("order.append(price('cake')); sum(order)").result)
    print(box.run("sum(order)").result)
