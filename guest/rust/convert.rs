//! From Rust's own types to values.

use std::collections::{BTreeMap, HashMap};

use crate::value::Digits;
use crate::{Map, Number, Value};

macro_rules! from {
    ($($type:ty),+ => |$name:pat_param| $value:expr) => {$(
        impl From<$type> for Value {
            fn from($name: $type) -> Value {
                $value
            }
        }
    )+};
}

from!(() => |()| Value::Null);
from!(bool => |truth| Value::Bool(truth));
from!(String => |text| Value::String(text));
from!(char, &str => |text| String::from(text).into());
from!(Map => |members| Value::Object(members));
from!(Number => |number| Value::Number(number));
from!(f64 => |number| Number(Digits::Float(number)).into());
// By its digits, so that 0.1 stays 0.1.
from!(f32 => |number| number.to_string().parse().unwrap_or(f64::from(number)).into());
from!(i64 => |number| Number(Digits::Small(number)).into());
from!(i8, i16, i32, u8, u16, u32 => |number| i64::from(number).into());
from!(u64, i128, u128, isize, usize => |number| {
    Number(i64::try_from(number).map_or_else(|_| Digits::Large(number.to_string().into()), Digits::Small)).into()
});

impl<T: Clone + Into<Value>> From<&T> for Value {
    fn from(value: &T) -> Value {
        value.clone().into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, T::into)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Value {
        Value::Array(items.into_iter().map(T::into).collect())
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Value {
        items.into_iter().collect()
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Value {
        items.into_iter().collect()
    }
}

impl<T: Clone + Into<Value>> From<&[T]> for Value {
    fn from(items: &[T]) -> Value {
        items.iter().cloned().collect()
    }
}

impl<K: Into<String>, V: Into<Value>> From<BTreeMap<K, V>> for Value {
    fn from(members: BTreeMap<K, V>) -> Value {
        Value::Object(members.into_iter().collect())
    }
}

/// In the order of the keys, since its own differs from run to run.
impl<K: Into<String>, V: Into<Value>, S> From<HashMap<K, V, S>> for Value {
    fn from(members: HashMap<K, V, S>) -> Value {
        members.into_iter().map(|(key, value)| (key.into(), value)).collect::<BTreeMap<String, V>>().into()
    }
}

macro_rules! from_tuple {
    ($($type:ident $index:tt),+) => {
        impl<$($type: Into<Value>),+> From<($($type),+)> for Value {
            fn from(items: ($($type),+)) -> Value {
                Value::Array(vec![$(items.$index.into()),+])
            }
        }
    };
}

from_tuple!(A 0, B 1);
from_tuple!(A 0, B 1, C 2);
from_tuple!(A 0, B 1, C 2, D 3);
