//! Built as a static library, this is all that a program is linked with: std, its allocator and the runner.

extern crate cloche;
