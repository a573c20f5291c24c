"""What the runner needs on a native CPython, under the process engine."""
