//! A JSON object.

use std::collections::BTreeMap;

use crate::Value;

/// Up to this many members are searched one by one.
const FEW: usize = 16;

/// It keeps its members in the order of their insertion, which does not count for equality.
#[derive(Clone, Default)]
pub struct Map {
    members: Vec<(String, Value)>,
    /// Of the members after the first few.
    positions: BTreeMap<String, usize>,
}

impl Map {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.keys().take(FEW).position(|name| name == key).or_else(|| self.positions.get(key).copied())
    }

    fn push(&mut self, key: String, value: Value) -> usize {
        let position = self.len();
        if position >= FEW {
            self.positions.insert(key.clone(), position);
        }
        self.members.push((key, value));
        position
    }

    pub(crate) fn place(&mut self, key: &str) -> &mut Value {
        let position = self.position(key).unwrap_or_else(|| self.push(key.into(), Value::Null));
        &mut self.members[position].1
    }

    pub(crate) fn put(&mut self, key: String, value: Value) -> Option<Value> {
        let Some(position) = self.position(&key) else {
            self.push(key, value);
            return None;
        };
        Some(std::mem::replace(&mut self.members[position].1, value))
    }

    /// Returns the value that it replaces, whose position it keeps.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<Value>) -> Option<Value> {
        self.put(key.into(), value.into())
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|position| &self.members[position].1)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.position(key).map(|position| &mut self.members[position].1)
    }

    /// It takes time in proportion to the size of the map.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let position = self.position(key)?;
        self.positions.remove(key);
        self.positions.retain(|_, later| {
            *later -= usize::from(*later > position);
            *later >= FEW
        });
        Some(self.members.remove(position).1)
    }

    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.members.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.members.iter().map(|(_, value)| value)
    }
}

impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().all(|(key, value)| other.get(key) == Some(value))
    }
}

impl std::ops::Index<&str> for Map {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(&Value::Null)
    }
}

impl IntoIterator for Map {
    type Item = (String, Value);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.members.into_iter()
    }
}

impl<'a> IntoIterator for &'a Map {
    type Item = (&'a String, &'a Value);
    type IntoIter = std::iter::Map<std::slice::Iter<'a, (String, Value)>, fn(&'a (String, Value)) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.members.iter().map(|(key, value)| (key, value))
    }
}

impl<K: Into<String>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut map = Map::new();
        for (key, value) in pairs {
            map.insert(key, value);
        }
        map
    }
}
