//! One of the sixteen databases, and what is stored beside each of its keys.

use crate::history::Version;
use crate::reply::Refusal;
use crate::table::{Fields, Meta, Record, Table, Value, array};

/// The number of a database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Db(u8);

impl Db {
    /// How many databases there are.
    pub const COUNT: usize = 16;

    /// Database `number`, if there is one.
    pub fn new(number: u8) -> Option<Self> {
        (usize::from(number) < Self::COUNT).then_some(Self(number))
    }

    /// Every database.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..Self::COUNT as u8).map(Self)
    }

    /// Its number.
    pub fn number(self) -> u8 {
        self.0
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }

    pub(crate) fn next(self) -> Self {
        Self((self.0 + 1) % Self::COUNT as u8)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Database {
    pub keys: Table<KeyMeta>,
    /// The last write to any key.
    pub written: Version,
    /// The last flush.
    pub flushed: Version,
    /// What `written` was at the last flush: no key that a flush removed is newer.
    pub written_before_flush: Version,
}

#[derive(Clone, Copy)]
pub(crate) struct KeyMeta {
    pub changed: Version,
    /// Log time in milliseconds.
    pub deadline: Option<i64>,
    /// The eviction clock at the last known use.
    pub used: u32,
}

impl KeyMeta {
    #[inline]
    pub fn is_due(self, now: i64) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

impl Meta for KeyMeta {
    const SIZE: usize = 20;

    #[inline]
    fn store(self, bytes: &mut [u8]) {
        bytes[..8].copy_from_slice(&self.changed.0.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.deadline.unwrap_or(i64::MIN).to_le_bytes());
        bytes[16..].copy_from_slice(&self.used.to_le_bytes());
    }

    #[inline]
    fn fetch(bytes: &[u8]) -> Self {
        Self {
            changed: Version(u64::from_le_bytes(array(bytes))),
            deadline: Some(i64::from_le_bytes(array(&bytes[8..]))).filter(|&ms| ms != i64::MIN),
            used: u32::from_le_bytes(array(&bytes[16..])),
        }
    }
}

/// A key with its value.
pub(crate) type Entry<'a> = Record<'a, KeyMeta>;

impl<'a, M> Record<'a, M> {
    #[inline]
    pub fn string(self) -> Result<&'a [u8], Refusal> {
        match self.value {
            Value::Bytes(bytes) => Ok(bytes),
            Value::Hash(_) => Err(Refusal::WRONG_TYPE),
        }
    }

    pub fn hash(self) -> Result<&'a Fields, Refusal> {
        match self.value {
            Value::Hash(fields) => Ok(fields),
            Value::Bytes(_) => Err(Refusal::WRONG_TYPE),
        }
    }

    pub fn type_name(self) -> &'static str {
        match self.value {
            Value::Bytes(_) => "string",
            Value::Hash(_) => "hash",
        }
    }
}
