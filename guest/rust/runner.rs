//! The program's start and end. The linker puts each `__wrap_` function in the place of the C library's own, so the
//! user's code is compiled as it was written, and need not name this crate.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::panic::PanicHookInfo;

use crate::channel::{self, Kind};
use crate::write::Quoted;

/// A host call's error, as the envelope would have it.
pub struct Refusal {
    pub message: String,
    pub hint: Option<String>,
}

thread_local! {
    static HAS_STARTED: Cell<bool> = const { Cell::new(false) };
    static RESULT: Cell<Option<String>> = const { Cell::new(None) };
    static SHOWN: Cell<Option<Refusal>> = const { Cell::new(None) };
}

unsafe extern "C" {
    fn __real___main_void() -> c_int;
    fn __real_exit(status: c_int) -> !;
    fn _Exit(status: c_int) -> !;
    fn chdir(path: *const c_char) -> c_int;
}

pub fn keep_result(json: String) {
    RESULT.set(Some(json));
}

/// Rust has no uncaught errors. The nearest thing is one that is formatted for `unwrap`, or for a `main` that fails.
pub fn note_shown(refusal: Option<Refusal>) {
    SHOWN.set(refusal);
}

/// `members` are more of the error's, each after a comma.
fn raise(kind: &str, message: &str, members: &str) -> ! {
    let error = format!(r#"{{"error_type":"{kind}","message":{}{members}}}"#, Quoted(message));
    channel::send(Kind::Raised, error.as_bytes());
    // SAFETY: it takes any status. With 0, the host judges the run by its answer.
    unsafe { _Exit(0) }
}

fn deny(refusal: &Refusal, members: &str) -> ! {
    let hint = refusal.hint.as_deref().unwrap_or_default();
    raise("denied", &refusal.message, &format!(r#","exception":"Denied","hint":{}{members}"#, Quoted(hint)))
}

fn report_panic(panic: &PanicHookInfo) {
    let payload = panic.payload();
    let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    let message = text.unwrap_or("a panic whose value is not text");
    // The user's files have relative names, and the libraries' absolute ones.
    let members = match panic.location().filter(|place| !place.file().starts_with('/')) {
        Some(place) => {
            let traceback = format!("panicked at {place}:\n{message}\n");
            format!(r#","line":{},"traceback":{}"#, place.line(), Quoted(&traceback))
        }
        None => String::new(),
    };
    match SHOWN.take() {
        Some(refusal) if message.ends_with(&refusal.message) => deny(&refusal, &members),
        _ => raise("task_error", message, &format!(r#","exception":"panic"{members}"#)),
    }
}

/// What is printed must outlast a kill. On its way out, std stops buffering stdout for good, and offers no other way
/// to: so the program starts by exiting, and runs from there.
#[unsafe(no_mangle)]
extern "C" fn __wrap___main_void() -> c_int {
    std::process::exit(0)
}

fn run_main() -> c_int {
    std::panic::set_hook(Box::new(report_panic));
    // SAFETY: the path ends in a NUL, and this is the one call of `main`.
    let status = unsafe {
        chdir(c"/sandbox".as_ptr());
        __real___main_void()
    };
    if status == 0 {
        channel::send(Kind::Returned, RESULT.take().as_deref().unwrap_or("null").as_bytes());
    } else if let Some(refusal) = SHOWN.take() {
        deny(&refusal, "");
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn __wrap_exit(mut status: c_int) -> ! {
    if !HAS_STARTED.replace(true) {
        status = run_main();
    } else if let (0, Some(result)) = (status, RESULT.take()) {
        channel::send(Kind::Returned, result.as_bytes());
    }
    // SAFETY: it takes any status.
    unsafe { __real_exit(status) }
}

// The rest are linked only into pure code. The C library resolves every path by one of the first two.

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap___wasilibc_find_relpath(path: *const c_char, _: usize, _: usize, _: usize) -> c_int {
    // SAFETY: the C library passes a string.
    let path = unsafe { CStr::from_ptr(path) }.to_string_lossy();
    deny(
        &Refusal {
            message: format!("pure code cannot open the file {path}"),
            hint: Some("it gets data as input, and gives it as its result".into()),
        },
        "",
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap___wasilibc_find_relpath_alloc(
    path: *const c_char,
    _: usize,
    _: usize,
    _: usize,
    _: c_int,
) -> c_int {
    // SAFETY: as above.
    unsafe { __wrap___wasilibc_find_relpath(path, 0, 0, 0) }
}

#[unsafe(no_mangle)]
extern "C" fn __wrap_chdir(_: *const c_char) -> c_int {
    -1
}
