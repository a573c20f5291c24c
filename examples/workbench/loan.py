"""A list of rows is shown as a table, and so is a DataFrame."""

from decimal import Decimal

import cloche

CENT = Decimal("0.01")
owed = Decimal(cloche.input["amount"])
rate = Decimal(cloche.input["rate"]) / 12
months = cloche.input["months"]
payment = (owed * rate / (1 - (1 + rate) ** -months)).quantize(CENT)

rows = []
for month in range(1, months + 1):
    interest = (owed * rate).quantize(CENT)
    paid = owed + interest if month == months else payment
    owed += interest - paid
    rows.append({"month": month, "paid": paid, "interest": interest, "owed": owed})

rows  # noqa: B018 (the last expression is the result)
