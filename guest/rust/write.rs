//! Values as JSON.

use std::fmt::{Debug, Display, Formatter, Result, Write};

use crate::value::Digits;
use crate::{Map, Number, Value};

/// Shows text as a JSON string.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        out.write_char('"')?;
        let mut rest = self.0;
        while let Some(at) = rest.bytes().position(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
            out.write_str(&rest[..at])?;
            match rest.as_bytes()[at] {
                b'\n' => out.write_str("\\n"),
                byte @ (b'"' | b'\\') => write!(out, "\\{}", char::from(byte)),
                byte => write!(out, "\\u{byte:04x}"),
            }?;
            rest = &rest[at + 1..];
        }
        out.write_str(rest)?;
        out.write_char('"')
    }
}

impl Display for Number {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match &self.0 {
            Digits::Small(number) => write!(out, "{number}"),
            Digits::Large(digits) => out.write_str(digits),
            Digits::Float(number) if number.is_finite() => write!(out, "{number:?}"),
            Digits::Float(number) if number.is_nan() => out.write_str(r#"{"$cloche":"float","value":"nan"}"#),
            Digits::Float(number) => write!(out, r#"{{"$cloche":"float","value":"{number}"}}"#),
        }
    }
}

impl Display for Map {
    fn fmt(&self, out: &mut Formatter) -> Result {
        out.write_char('{')?;
        for (position, (key, value)) in self.iter().enumerate() {
            write!(out, "{}{}:{value}", if position == 0 { "" } else { "," }, Quoted(key))?;
        }
        out.write_char('}')
    }
}

impl Display for Value {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self {
            Value::Null => out.write_str("null"),
            Value::Bool(truth) => write!(out, "{truth}"),
            Value::Number(number) => Display::fmt(number, out),
            Value::String(text) => Quoted(text).fmt(out),
            Value::Object(members) => Display::fmt(members, out),
            Value::Array(items) => {
                out.write_char('[')?;
                for (position, item) in items.iter().enumerate() {
                    write!(out, "{}{item}", if position == 0 { "" } else { "," })?;
                }
                out.write_char(']')
            }
        }
    }
}

macro_rules! debug_as_json {
    ($($type:ty),+) => {$(
        impl Debug for $type {
            fn fmt(&self, out: &mut Formatter) -> Result {
                Display::fmt(self, out)
            }
        }
    )+};
}

debug_as_json!(Number, Map, Value);
