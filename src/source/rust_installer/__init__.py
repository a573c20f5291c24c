"""Installs the Rust toolchain. It is run from libexec, as the package `rust`."""
