//! What Rust code sees of Cloche: its input, its result and the host's tools.

mod channel;
mod convert;
mod macros;
mod map;
mod parse;
mod runner;
mod tools;
mod value;
mod write;

pub use map::Map;
pub use parse::ParseError;
pub use tools::{Error, call_tool};
pub use value::{Key, Number, Value};

#[doc(hidden)]
pub const RUSTC_VERSION: &str = env!("RUSTC_VERSION");

/// The request's `input`, which is `Null` if there is none.
pub fn input() -> Value {
    channel::with_input(|text| if text.is_empty() { Value::Null } else { parse::from_host(text) })
}

/// Declares the run's result. The last call counts, and only if the program then succeeds.
pub fn result(value: impl Into<Value>) {
    runner::keep_result(value.into().to_string());
}
