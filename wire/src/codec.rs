//! The canonical encoding of values, and the macro that derives an object's from its fields.

use std::fmt;

use uuid::Uuid;

/// The cap on a message and on each transcript made from it. Real messages stay under 2 KiB.
pub const MAX_MESSAGE_BYTES: usize = 64 * 1024;

/// Why bytes or fields are not a valid message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Malformed {
    place: Option<(&'static str, &'static str)>,
    problem: &'static str,
}

impl Malformed {
    pub(crate) const fn new(problem: &'static str) -> Self {
        Self { place: None, problem }
    }

    /// Names the field at fault, unless a field nested in it is named already.
    pub(crate) fn at(self, object: &'static str, field: &'static str) -> Self {
        Self { place: self.place.or(Some((object, field))), ..self }
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((object, field)) = self.place {
            write!(f, "{object}.{field}: ")?;
        }
        f.write_str(self.problem)
    }
}

pub fn require(holds: bool, problem: &'static str) -> Result<(), Malformed> {
    if holds { Ok(()) } else { Err(Malformed::new(problem)) }
}

/// Where canonical bytes go: a buffer, a hash or a mere count.
pub trait Sink {
    fn write(&mut self, bytes: &[u8]);

    /// Writes a length or a count. Nothing near 4 GiB is ever encoded.
    fn write_length(&mut self, length: usize) {
        self.write(&u32::try_from(length).unwrap_or(u32::MAX).to_le_bytes());
    }

    fn write_delimited(&mut self, bytes: &[u8]) {
        self.write_length(bytes.len());
        self.write(bytes);
    }
}

impl Sink for Vec<u8> {
    fn write(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

struct Count(usize);

impl Sink for Count {
    fn write(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }
}

/// Undecoded input. It lends slices and never allocates.
pub struct Source<'a>(pub &'a [u8]);

const ENDS_EARLY: Malformed = Malformed::new("the input ends early");

impl<'a> Source<'a> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(ENDS_EARLY)?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn delimited(&mut self) -> Result<&'a [u8], Malformed> {
        let length = u32::from_le_bytes(self.array()?) as usize;
        self.0.split_off(..length).ok_or(ENDS_EARLY)
    }

    /// Reads the field numbered `id`.
    pub fn field<T: Take>(&mut self, id: u16) -> Result<T, Malformed> {
        require(u16::from_le_bytes(self.array()?) == id, "wrong field id")?;
        T::take(self)
    }
}

/// A value that can be written as a field.
pub trait Put {
    fn put(&self, sink: &mut impl Sink);

    /// Checks the rules that the value's type does not enforce.
    fn check(&self) -> Result<(), Malformed> {
        Ok(())
    }
}

/// A value that can be read from a field.
pub trait Take: Sized {
    fn take(source: &mut Source<'_>) -> Result<Self, Malformed>;
}

/// An alias followed by numbered fields. Implemented by [`objects!`].
pub trait Object: Copy + PartialEq {
    /// The middle of the alias.
    const NAME: &'static str;
    const ALIAS: &'static str;

    fn put_whole(&self, sink: &mut impl Sink);
    fn take_fields(source: &mut Source<'_>) -> Result<Self, Malformed>;
    fn check_fields(&self) -> Result<(), Malformed>;
    fn first_difference(&self, other: &Self) -> Option<&'static str>;

    fn size(&self) -> usize {
        let mut count = Count(0);
        self.put_whole(&mut count);
        count.0
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.size());
        self.put_whole(&mut bytes);
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut source = Source(bytes);
        require(source.delimited()? == Self::ALIAS.as_bytes(), "wrong alias")?;
        let object = Self::take_fields(&mut source)?;
        require(source.0.is_empty(), "bytes follow the last field")?;
        Ok(object)
    }
}

impl<T: Object> Put for T {
    fn put(&self, sink: &mut impl Sink) {
        sink.write_length(self.size());
        self.put_whole(sink);
    }

    fn check(&self) -> Result<(), Malformed> {
        self.check_fields()
    }
}

impl<T: Object> Take for T {
    fn take(source: &mut Source<'_>) -> Result<Self, Malformed> {
        Self::decode(source.delimited()?)
    }
}

/// The full alias of the object called `$name`.
macro_rules! alias {
    ($name:literal) => {
        concat!("keyload.cache.control.", $name, ".v1")
    };
}

/// Declares objects as `Type = "name" { id field: Type [rule], .. } [rule]`, where a rule is a
/// function from a reference to `Result<(), Malformed>`.
macro_rules! objects {
    ($($type:ident = $name:literal {
        $($id:literal $field:ident: $value:ty $([$rule:path])?,)+
    } $([$whole_rule:path])?)+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        pub struct $type {
            $(pub $field: $value,)+
        }

        impl Object for $type {
            const NAME: &'static str = $name;
            const ALIAS: &'static str = alias!($name);

            fn put_whole(&self, sink: &mut impl Sink) {
                sink.write_delimited(Self::ALIAS.as_bytes());
                $(
                    sink.write(&u16::to_le_bytes($id));
                    self.$field.put(sink);
                )+
            }

            fn take_fields(source: &mut Source<'_>) -> Result<Self, Malformed> {
                Ok(Self {$(
                    $field: source.field($id).map_err(|fault| fault.at($name, stringify!($field)))?,
                )+})
            }

            fn check_fields(&self) -> Result<(), Malformed> {
                $(
                    self.$field.check()$(.and_then(|()| $rule(&self.$field)))?
                        .map_err(|fault| fault.at($name, stringify!($field)))?;
                )+
                $($whole_rule(self)?;)?
                Ok(())
            }

            fn first_difference(&self, other: &Self) -> Option<&'static str> {
                [$((stringify!($field), self.$field == other.$field),)+]
                    .into_iter()
                    .find_map(|(field, same)| (!same).then_some(field))
            }
        }
    )+};
}

/// Implements [`Put`] and [`Take`] for a type of fixed width, from its two conversions.
macro_rules! fixed_width {
    ($type:ty, $to_bytes:expr, $from_bytes:expr) => {
        impl $crate::codec::Put for $type {
            fn put(&self, sink: &mut impl $crate::codec::Sink) {
                sink.write(&$to_bytes(*self));
            }
        }

        impl $crate::codec::Take for $type {
            fn take(source: &mut $crate::codec::Source<'_>) -> Result<Self, $crate::Malformed> {
                source.array().and_then($from_bytes)
            }
        }
    };
}

pub(crate) use {alias, fixed_width, objects};

fixed_width!(u8, u8::to_le_bytes, |[byte]: [u8; 1]| Ok(byte));
fixed_width!(i64, i64::to_le_bytes, |bytes| Ok(i64::from_le_bytes(bytes)));
fixed_width!(Uuid, Uuid::into_bytes, |bytes| Ok(Uuid::from_bytes(bytes)));
fixed_width!(crate::Slot, |slot| [u8::from(slot)], |[byte]: [u8; 1]| {
    byte.try_into().map_err(|_| Malformed::new("must be 0, 1 or 2"))
});

impl<T: Put> Put for Option<T> {
    fn put(&self, sink: &mut impl Sink) {
        sink.write(&[self.is_some().into()]);
        if let Some(value) = self {
            value.put(sink);
        }
    }

    fn check(&self) -> Result<(), Malformed> {
        self.as_ref().map_or(Ok(()), T::check)
    }
}

impl<T: Take> Take for Option<T> {
    fn take(source: &mut Source<'_>) -> Result<Self, Malformed> {
        match u8::take(source)? {
            0 => Ok(None),
            1 => T::take(source).map(Some),
            _ => Err(Malformed::new("a presence byte must be 0 or 1")),
        }
    }
}
