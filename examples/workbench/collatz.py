"""Each line is shown as it is printed, while the run goes on."""

import time

import cloche

number = cloche.input or 27
steps = highest = 0
while number > 1:
    number = 3 * number + 1 if number % 2 else number // 2
    steps, highest = steps + 1, max(highest, number)
    if steps % 10 == 0:
        print(f"step {steps:3}: {number}", flush=True)
        time.sleep(0.2)

{"steps": steps, "highest": highest}  # noqa: B018 (the last expression is the result)
