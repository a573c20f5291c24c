"""Installs one set of packages with uv or pip, for src/packages/installer.c. It needs only the standard library."""
