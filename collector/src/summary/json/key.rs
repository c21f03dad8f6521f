//! A row's key in JSON: an object with a member for each of the summary's `by`.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result};
use serde::de::{self, IgnoredAny, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::summary::{Key, Value};

pub struct KeyJson<'a>(pub &'a [Key], pub &'a [Value]);

impl Serialize for KeyJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names = self.0.iter().map(|key| key.name());
        serializer.collect_map(names.zip(self.1))
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Number(number) => serializer.serialize_u64(*number),
            Value::Unknown => serializer.serialize_none(),
            text => serializer.collect_str(text),
        }
    }
}

/// The members in the order of the file, which an editor may have changed.
pub struct ReadKey(SmallVec<[(Key, Value); 4]>);

impl ReadKey {
    pub fn in_order(mut self, by: &[Key]) -> Result<Box<[Value]>> {
        let mut values = Vec::with_capacity(by.len());
        for key in by {
            let position = self.0.iter().position(|(held, _)| held == key);
            let position = position.with_context(|| format!("a row lacks the key `{key}`"))?;
            values.push(self.0.swap_remove(position).1);
        }
        Ok(values.into())
    }
}

impl<'de> Deserialize<'de> for ReadKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(SmallVec::new()))
    }
}

impl<'de> Visitor<'de> for ReadKey {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of keys")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some(Name(name)) = members.next_key()? {
            match Key::ALL.iter().find(|key| key.name() == name) {
                Some(key) if self.0.iter().any(|(held, _)| held == key) => {
                    return Err(de::Error::duplicate_field(key.name()));
                }
                Some(&key) => self.0.push((key, members.next_value_seed(ValueOf(key))?)),
                None => members.next_value().map(|IgnoredAny| ())?,
            }
        }
        Ok(self)
    }
}

struct ValueOf(Key);

impl<'de> de::DeserializeSeed<'de> for ValueOf {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for ValueOf {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a value of the key `{}`", self.0)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Unknown)
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(match self.0.is_address() {
            true => Value::Address(number),
            false => Value::Number(number),
        })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        match text {
            Value::OTHER => Ok(Value::Other),
            _ if self.0.is_address() => (text.strip_prefix("0x"))
                .and_then(|digits| u64::from_str_radix(digits, 16).ok())
                .map(Value::Address)
                .ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self)),
            _ => Ok(Value::shared_text(text)),
        }
    }
}
