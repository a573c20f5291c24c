"""HTML is shown in a sandboxed frame, where its scripts do not run and it has no network."""

import calendar

import cloche

STYLE = """<style>
  table { font: 14px sans-serif; margin: auto }
  th, td { padding: 8px 12px; text-align: center }
  .sat, .sun { color: #0b7569 }
</style>"""

month = calendar.HTMLCalendar().formatmonth(cloche.input["year"], cloche.input["month"])
cloche.display(STYLE + month, "text/html")
