"""Build tools: they run on the developer's machine and are not part of the product."""
