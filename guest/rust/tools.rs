//! Calls to the host, which alone decides what is allowed.

use std::fmt;

use crate::runner::{self, Refusal};
use crate::write::Quoted;
use crate::{Map, Value, channel, parse};

/// A tool failed, or the host refused to call it.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    is_denied: bool,
    message: String,
    hint: Option<String>,
    stderr: String,
}

impl Error {
    pub fn is_denied(&self) -> bool {
        self.is_denied
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to change so that the call is allowed.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// What a tool that is a command wrote there.
    pub fn stderr(&self) -> &str {
        &self.stderr
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        runner::note_shown(self.is_denied.then(|| Refusal { message: self.message.clone(), hint: self.hint.clone() }));
        write!(out, "{}: {}", if self.is_denied { "Denied" } else { "ToolError" }, self.message)
    }
}

impl std::error::Error for Error {}

/// Calls a tool of the host's. `arguments` is an object, or `()` for none.
pub fn call_tool(name: &str, arguments: impl Into<Value>) -> Result<Value, Error> {
    let arguments = match arguments.into() {
        Value::Null => Value::Object(Map::new()),
        given => given,
    };
    runner::note_shown(None);
    let head = format!(r#"{{"id":1,"wait":true,"kind":"tool","name":{}}}"#, Quoted(name));
    let reply = channel::call(head.as_bytes(), arguments.to_string().as_bytes());
    let head = parse::from_host(channel::field(&reply, 0));
    let text = |key: &str| head[key].as_str().map(String::from);
    match head["error"].as_str() {
        None => Ok(parse::from_host(channel::field(&reply, 1))),
        Some(kind) => Err(Error {
            is_denied: kind == "denied",
            message: text("message").unwrap_or_default(),
            hint: text("hint"),
            stderr: text("stderr").unwrap_or_default(),
        }),
    }
}
