"""A tool: its arguments come as JSON on stdin, and its result goes as JSON to stdout."""

import json
import sys

PRICES = {"tea": 350, "jam": 520}

item = json.load(sys.stdin)["item"]
if item not in PRICES:
    sys.exit(f"there is no {item}")
print(json.dumps(PRICES[item]))
