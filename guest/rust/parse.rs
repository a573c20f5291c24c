//! JSON as values.

use std::fmt;
use std::str::FromStr;

use crate::value::Digits;
use crate::{Map, Number, Value};

const MAX_NESTING: usize = 256;

/// The text is not JSON, or is nested more than 256 deep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    offset: usize,
}

impl fmt::Display for ParseError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the JSON is malformed at byte {}", self.offset)
    }
}

impl std::error::Error for ParseError {}

impl FromStr for Value {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Value, ParseError> {
        let mut parser = Parser { text, at: 0 };
        let value = parser.value(0);
        parser.skip_space();
        value.filter(|_| parser.at == text.len()).ok_or(ParseError { offset: parser.at })
    }
}

/// The host has checked it.
pub fn from_host(json: &[u8]) -> Value {
    let value = std::str::from_utf8(json).ok().and_then(|text| text.parse().ok());
    value.expect("the host sent malformed JSON")
}

/// The floats that JSON lacks are the only tagged values that have a type here.
fn untag(members: Map) -> Value {
    if members.len() == 2 && members["$cloche"].as_str() == Some("float") {
        match members["value"].as_str() {
            Some("nan") => return f64::NAN.into(),
            Some("inf") => return f64::INFINITY.into(),
            Some("-inf") => return f64::NEG_INFINITY.into(),
            _ => {}
        }
    }
    Value::Object(members)
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl Parser<'_> {
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Returns how many bytes it passed.
    fn skip(&mut self, is_skipped: fn(u8) -> bool) -> usize {
        let start = self.at;
        while self.peek().is_some_and(is_skipped) {
            self.at += 1;
        }
        self.at - start
    }

    fn skip_space(&mut self) {
        self.skip(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n'));
    }

    fn take(&mut self, word: &str) -> bool {
        let is_there = self.text.as_bytes()[self.at..].starts_with(word.as_bytes());
        self.at += if is_there { word.len() } else { 0 };
        is_there
    }

    fn take_after_space(&mut self, word: &str) -> bool {
        self.skip_space();
        self.take(word)
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        self.skip_space();
        match self.peek()? {
            b'[' | b'{' if depth >= MAX_NESTING => None,
            b'[' => self.array(depth + 1),
            b'{' => self.object(depth + 1),
            b'"' => self.string().map(Value::String),
            b'n' => self.take("null").then_some(Value::Null),
            b't' => self.take("true").then_some(Value::Bool(true)),
            b'f' => self.take("false").then_some(Value::Bool(false)),
            _ => self.number().map(|digits| Number(digits).into()),
        }
    }

    fn array(&mut self, depth: usize) -> Option<Value> {
        let mut items = Vec::new();
        self.at += 1;
        while !self.take_after_space("]") {
            (items.is_empty() || self.take(",")).then_some(())?;
            items.push(self.value(depth)?);
        }
        Some(Value::Array(items))
    }

    fn object(&mut self, depth: usize) -> Option<Value> {
        let mut members = Map::new();
        self.at += 1;
        while !self.take_after_space("}") {
            (members.is_empty() || self.take(",")).then_some(())?;
            let key = self.string()?;
            self.take_after_space(":").then_some(())?;
            members.put(key, self.value(depth)?);
        }
        Some(untag(members))
    }

    fn digits(&mut self) -> Option<()> {
        (self.skip(|byte| byte.is_ascii_digit()) > 0).then_some(())
    }

    fn number(&mut self) -> Option<Digits> {
        let start = self.at;
        self.take("-");
        if !self.take("0") {
            self.digits()?;
        }
        let whole = self.at;
        if self.take(".") {
            self.digits()?;
        }
        if self.take("e") || self.take("E") {
            let _ = self.take("+") || self.take("-");
            self.digits()?;
        }
        let text = &self.text[start..self.at];
        if self.at > whole {
            return text.parse().ok().map(Digits::Float);
        }
        Some(text.parse().map_or_else(|_| Digits::Large(text.into()), Digits::Small))
    }

    fn string(&mut self) -> Option<String> {
        self.take_after_space("\"").then_some(())?;
        let mut text = String::new();
        loop {
            let start = self.at;
            self.skip(|byte| byte >= b' ' && byte != b'"' && byte != b'\\');
            text.push_str(&self.text[start..self.at]);
            if self.take("\"") {
                return Some(text);
            }
            self.take("\\").then_some(())?;
            text.push(self.escape()?);
        }
    }

    fn escape(&mut self) -> Option<char> {
        let letter = self.peek()?;
        self.at += 1;
        if letter != b'u' {
            let index = b"\"\\/bfnrt".iter().position(|&known| known == letter)?;
            return Some(b"\"\\/\x08\x0c\n\r\t"[index].into());
        }
        let first = self.unit()?;
        let second = if (0xD800..0xDC00).contains(&first) && self.take("\\u") { self.unit()? } else { 0 };
        char::decode_utf16([first, second]).next()?.ok()
    }

    fn unit(&mut self) -> Option<u16> {
        let digits = self.text.get(self.at..self.at + 4).filter(|digits| !digits.starts_with('+'))?;
        self.at += 4;
        u16::from_str_radix(digits, 16).ok()
    }
}
