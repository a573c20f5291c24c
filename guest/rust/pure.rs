//! What pure code is given as `std`: all of it but the parts that reach outside the program.

#![allow(clippy::legacy_numeric_constants)]

pub use std::{
    alloc, any, arch, array, ascii, backtrace, borrow, boxed, cell, char, clone, cmp, collections, convert, default,
    error, f32, f64, ffi, fmt, future, hash, hint, i8, i16, i32, i64, i128, io, isize, iter, marker, mem, num, ops,
    option, panic, path, pin, prelude, primitive, ptr, rc, result, slice, str, string, sync, task, thread, time, u8,
    u16, u32, u64, u128, usize, vec,
};
pub use std::{
    assert, assert_eq, assert_ne, cfg, column, compile_error, concat, dbg, debug_assert, debug_assert_eq,
    debug_assert_ne, eprint, eprintln, file, format, format_args, include, include_bytes, include_str, line, matches,
    module_path, option_env, print, println, stringify, thread_local, todo, unimplemented, unreachable, write, writeln,
};

pub mod env {
    pub use std::env::{Args, ArgsOs, args, args_os, consts};
}

pub mod net {
    pub use std::net::{AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
}

pub mod process {
    pub use std::process::{ExitCode, Termination, abort, exit};
}
