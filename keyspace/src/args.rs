//! The arguments of a command, borrowed from the buffer they arrived in.

use std::ops::Index;

/// Where one argument lies in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The offset of its first byte.
    pub start: usize,
    /// The offset after its last byte.
    pub end: usize,
}

/// A list of byte strings.
#[derive(Clone, Copy, Debug)]
pub struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    /// The arguments that `spans` mark in `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8], spans: &'a [Span]) -> Self {
        Self { bytes, spans }
    }

    /// How many there are.
    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.spans.is_empty()
    }

    /// The argument at `position`.
    #[inline]
    pub fn get(self, position: usize) -> Option<&'a [u8]> {
        self.spans.get(position).map(|span| &self.bytes[span.start..span.end])
    }

    /// All but the first `count`.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        Self { spans: self.spans.get(count..).unwrap_or_default(), ..self }
    }

    /// The first `count`.
    #[inline]
    pub fn take(self, count: usize) -> Self {
        Self { spans: self.spans.get(..count).unwrap_or(self.spans), ..self }
    }

    /// Each argument in order.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.spans.iter().map(move |span| &self.bytes[span.start..span.end])
    }

    pub(crate) fn pairs(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone {
        self.iter().step_by(2).zip(self.skip(1).iter().step_by(2))
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, position: usize) -> &[u8] {
        let span = self.spans[position];
        &self.bytes[span.start..span.end]
    }
}

/// [`Args`] that own their bytes.
#[derive(Clone, Debug, Default)]
pub struct Request {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl Request {
    /// Borrows the arguments.
    pub fn args(&self) -> Args<'_> {
        Args::new(&self.bytes, &self.spans)
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Request {
    fn from_iter<I: IntoIterator<Item = T>>(args: I) -> Self {
        let mut request = Self::default();
        for arg in args {
            let start = request.bytes.len();
            request.bytes.extend_from_slice(arg.as_ref());
            request.spans.push(Span { start, end: request.bytes.len() });
        }
        request
    }
}

/// Reads an integer as Redis does: no plus sign, space, leading zero or `-0`.
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] if text.len() <= 20 => {
            str::from_utf8(text).ok()?.parse().ok()
        }
        _ => None,
    }
}

/// Whether `arg` is the option `name`, in any case.
pub(crate) fn is(arg: &[u8], name: &str) -> bool {
    arg.eq_ignore_ascii_case(name.as_bytes())
}
