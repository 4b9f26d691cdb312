//! Writing replies in RESP2 and RESP3.

use std::borrow::Cow;

use crate::limits::MAX_REPLY;

/// The version of the Redis protocol that a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// What every connection starts with.
    #[default]
    Resp2 = 2,
    /// Adds maps, a null of its own and pushes.
    Resp3 = 3,
}

/// An error reply. Its first word is the error's code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(Cow<'static, str>);

impl Refusal {
    /// Options that do not parse.
    pub const SYNTAX: Self = Self::new("ERR syntax error");
    /// An argument or value that should have been an integer.
    pub const NOT_INTEGER: Self = Self::new("ERR value is not an integer or out of range");
    pub(crate) const WRONG_TYPE: Self =
        Self::new("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub(crate) const OVERFLOW: Self = Self::new("ERR increment or decrement would overflow");
    pub(crate) const OUT_OF_MEMORY: Self =
        Self::new("OOM command not allowed when used memory > 'maxmemory'.");
    pub(crate) const LONG_KEY: Self = Self::new("ERR key or field is longer than 65536 bytes");
    pub(crate) const LONG_VALUE: Self =
        Self::new("ERR string exceeds maximum allowed size (proto-max-bulk-len)");
    const LONG_REPLY: Self = Self::new("ERR the command ran, but its reply is larger than 1 GiB");

    /// An error with a fixed text.
    pub const fn new(text: &'static str) -> Self {
        Self(Cow::Borrowed(text))
    }

    /// The wrong number of arguments for `command`.
    pub fn arity(command: &str) -> Self {
        format!("ERR wrong number of arguments for '{command}' command").into()
    }

    /// The start of a client's argument, fit to be quoted in an error.
    pub fn excerpt(arg: &[u8]) -> Cow<'_, str> {
        String::from_utf8_lossy(&arg[..arg.len().min(128)])
    }
}

impl From<String> for Refusal {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

/// How a command ends: with its reply written, or with an error in its place.
pub(crate) type Outcome = Result<(), Refusal>;

/// Appends replies to a buffer.
#[derive(Debug)]
pub struct Reply<'a> {
    out: &'a mut Vec<u8>,
    protocol: Protocol,
    /// Strings that would take `out` past this length are left out.
    ceiling: usize,
    overflowed: bool,
}

impl<'a> Reply<'a> {
    /// Appends to `out`.
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, protocol: Protocol) -> Self {
        Self { ceiling: out.len() + MAX_REPLY, out, protocol, overflowed: false }
    }

    /// Keeps nothing, for a silo that applies another's batch.
    pub(crate) fn muted(scratch: &'a mut Vec<u8>) -> Self {
        Self { out: scratch, protocol: Protocol::Resp2, ceiling: 0, overflowed: false }
    }

    pub(crate) fn is_muted(&self) -> bool {
        self.ceiling == 0
    }

    /// Runs one command, and puts its error, if any, in place of what it wrote.
    #[inline]
    pub fn answer(&mut self, command: impl FnOnce(&mut Self) -> Result<(), Refusal>) {
        let start = self.out.len();
        let mut outcome = command(self);
        if std::mem::take(&mut self.overflowed) {
            outcome = Err(Refusal::LONG_REPLY);
        }
        if self.is_muted() {
            self.out.clear();
        } else if let Err(refusal) = outcome {
            self.out.truncate(start);
            self.error(&refusal);
        }
    }

    /// Bytes that are already RESP.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    /// `OK`.
    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    /// A simple string.
    pub fn status(&mut self, text: &'static str) {
        self.out.push(b'+');
        self.raw(text.as_bytes());
        self.raw(b"\r\n");
    }

    /// An error. Line breaks become spaces, so quoted input cannot forge a second reply.
    pub fn error(&mut self, refusal: &Refusal) {
        self.out.push(b'-');
        self.out.extend(refusal.0.bytes().map(|b| if b == b'\r' || b == b'\n' { b' ' } else { b }));
        self.raw(b"\r\n");
    }

    /// An integer.
    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.out.push(b':');
        self.raw(itoa::Buffer::new().format(value).as_bytes());
        self.raw(b"\r\n");
    }

    /// A count, as an integer.
    #[inline]
    pub fn count(&mut self, count: usize) {
        self.header(b':', count);
    }

    /// A byte string.
    #[inline]
    pub fn bulk(&mut self, bytes: &[u8]) {
        if self.out.len() + bytes.len() >= self.ceiling {
            self.overflowed = true;
            return;
        }
        self.out.reserve(bytes.len() + 16);
        self.header(b'$', bytes.len());
        self.raw(bytes);
        self.raw(b"\r\n");
    }

    /// A byte string, or null.
    #[inline]
    pub fn optional(&mut self, bytes: Option<&[u8]>) {
        match (bytes, self.protocol) {
            (Some(bytes), _) => self.bulk(bytes),
            (None, Protocol::Resp2) => self.raw(b"$-1\r\n"),
            (None, Protocol::Resp3) => self.raw(b"_\r\n"),
        }
    }

    /// Text for people to read.
    pub fn text(&mut self, text: &str) {
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text.as_bytes());
        }
        self.header(b'=', text.len() + 4);
        self.raw(b"txt:");
        self.raw(text.as_bytes());
        self.raw(b"\r\n");
    }

    /// The null that stands for an array.
    pub fn null_array(&mut self) {
        self.raw(if self.protocol == Protocol::Resp2 { b"*-1\r\n" } else { b"_\r\n" });
    }

    /// The start of an array of `len` replies.
    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    /// The start of a set of `len` replies.
    pub fn set(&mut self, len: usize) {
        self.header(if self.protocol == Protocol::Resp2 { b'*' } else { b'~' }, len);
    }

    /// The start of a map of `len` pairs.
    pub fn map(&mut self, len: usize) {
        match self.protocol {
            Protocol::Resp2 => self.array(len * 2),
            Protocol::Resp3 => self.header(b'%', len),
        }
    }

    #[inline]
    fn header(&mut self, kind: u8, len: usize) {
        // Fixed-size copies compile to a store or two, and most lengths are short.
        match len {
            0..10 => self.raw(&[kind, b'0' + len as u8, b'\r', b'\n']),
            10..100 => {
                self.raw(&[kind, b'0' + len as u8 / 10, b'0' + len as u8 % 10, b'\r', b'\n']);
            }
            _ => {
                self.out.push(kind);
                self.raw(itoa::Buffer::new().format(len).as_bytes());
                self.raw(b"\r\n");
            }
        }
    }
}
