"""Runs CPython's own regression tests in the sandbox, and compares them with a plain interpreter's results."""
