#!/usr/bin/env python3
"""A stand-in for a payment API. It pays whatever it is told to: the limits are all Cloche's."""

import json
import sys

order = json.load(sys.stdin)
print(json.dumps({"paid": order["amount"], "to": order["merchant"]}))
