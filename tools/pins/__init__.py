"""Checks what the project pins against newer releases, and renews the locks of Debian's packages."""
