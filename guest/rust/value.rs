//! A JSON value.

use std::ops::{Index, IndexMut};

use crate::Map;

/// `Display` writes it as JSON, and `str::parse` reads that.
#[derive(Clone, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(String),
    Array(Vec<Value>),
    Object(Map),
}

/// An integer of any size, which is kept exactly, or a float. `1` and `1.0` are not equal.
#[derive(Clone, PartialEq)]
pub struct Number(pub(crate) Digits);

#[derive(Clone, PartialEq)]
pub(crate) enum Digits {
    Small(i64),
    /// Any integer that is not `Small`.
    Large(Box<str>),
    Float(f64),
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Value::Bool(truth) = self { Some(*truth) } else { None }
    }

    fn as_integer<T: TryFrom<i64> + std::str::FromStr>(&self) -> Option<T> {
        match self {
            Value::Number(Number(Digits::Small(number))) => T::try_from(*number).ok(),
            Value::Number(Number(Digits::Large(digits))) => digits.parse().ok(),
            _ => None,
        }
    }

    pub fn as_i64(&self) -> Option<i64> {
        self.as_integer()
    }

    pub fn as_u64(&self) -> Option<u64> {
        self.as_integer()
    }

    pub fn as_i128(&self) -> Option<i128> {
        self.as_integer()
    }

    /// Any number, as the nearest float.
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Value::Number(Number(Digits::Small(number))) => Some(*number as f64),
            Value::Number(Number(Digits::Large(digits))) => digits.parse().ok(),
            Value::Number(Number(Digits::Float(number))) => Some(*number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::String(text) = self { Some(text) } else { None }
    }

    pub fn as_array(&self) -> Option<&Vec<Value>> {
        if let Value::Array(items) = self { Some(items) } else { None }
    }

    pub fn as_array_mut(&mut self) -> Option<&mut Vec<Value>> {
        if let Value::Array(items) = self { Some(items) } else { None }
    }

    pub fn as_object(&self) -> Option<&Map> {
        if let Value::Object(members) = self { Some(members) } else { None }
    }

    pub fn as_object_mut(&mut self) -> Option<&mut Map> {
        if let Value::Object(members) = self { Some(members) } else { None }
    }

    /// An object's member or an array's item.
    pub fn get(&self, key: impl Key) -> Option<&Value> {
        key.find(self)
    }
}

/// What a value is indexed by: a name or a position.
pub trait Key {
    #[doc(hidden)]
    fn find<'a>(&self, value: &'a Value) -> Option<&'a Value>;
    #[doc(hidden)]
    fn place<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value>;
}

impl Key for usize {
    fn find<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        value.as_array()?.get(*self)
    }

    fn place<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        value.as_array_mut()?.get_mut(*self)
    }
}

impl Key for str {
    fn find<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        value.as_object()?.get(self)
    }

    fn place<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        if value.is_null() {
            *value = Value::Object(Map::new());
        }
        Some(value.as_object_mut()?.place(self))
    }
}

impl Key for String {
    fn find<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        Key::find(self.as_str(), value)
    }

    fn place<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        self.as_str().place(value)
    }
}

impl<T: Key + ?Sized> Key for &T {
    fn find<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        T::find(self, value)
    }

    fn place<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        T::place(self, value)
    }
}

/// What is missing reads as `Null`.
impl<K: Key> Index<K> for Value {
    type Output = Value;

    fn index(&self, key: K) -> &Value {
        static NULL: Value = Value::Null;
        key.find(self).unwrap_or(&NULL)
    }
}

/// A name that is missing is added, and makes an object of `Null`.
impl<K: Key> IndexMut<K> for Value {
    #[track_caller]
    fn index_mut(&mut self, key: K) -> &mut Value {
        key.place(self).expect("only a member of an object, or an item that an array has, can be assigned")
    }
}
