"""The benchmark: run it with `make bench`."""
