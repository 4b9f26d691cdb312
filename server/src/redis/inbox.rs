//! A connection's input, and the requests found in it. Arguments are never copied out of it.

use std::ops::Range;

use trilease_keyspace::limits::MAX_VALUE;
use trilease_keyspace::{Args, Command, Kind, Local, Span, integer};
use zeroize::Zeroize;

use super::inline;
use super::limits::{
    MAX_INLINE, MAX_PARSED, MAX_REQUEST, MAX_STRANGER_REQUEST, MAX_STRANGER_WORDS, MAX_WORDS,
};

/// The size that the buffer starts at.
const FIRST: usize = 2 << 10;
/// The size that the buffer grows to while reads keep filling it, and keeps while idle.
const ROOMY: usize = 256 << 10;
/// A length line is a type byte, an integer and CRLF.
const MAX_LENGTH_LINE: usize = 23;

/// Input after which the connection cannot go on.
#[derive(Debug, PartialEq, Eq)]
pub enum Malformed {
    Protocol(String),
    /// A browser was made to send this. Its body must not be run as commands.
    Http,
}

/// A whole request.
#[derive(Clone, Debug)]
pub struct Parsed {
    /// The command, if it is known and its arguments pass [`Command::check`].
    pub command: Option<&'static Command>,
    /// The request's length as it was sent.
    pub size: usize,
    words: Range<usize>,
}

impl Parsed {
    #[inline]
    fn may_change_user(&self) -> bool {
        let kind = self.command.map(Command::kind);
        matches!(kind, Some(Kind::Local(Local::Auth | Local::Hello | Local::Reset)))
    }
}

#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    filled: usize,
    /// Whether the last read took all the room there was.
    crowded: bool,
    /// Where the request being parsed starts, and how far it has been parsed.
    start: usize,
    at: usize,
    /// That request's first word among `spans`, and how many words it still lacks.
    first_word: usize,
    missing: usize,
    spans: Vec<Span>,
    parsed: Vec<Parsed>,
    /// The first of `parsed` that has not been run.
    next: usize,
}

struct Bounds {
    request: usize,
    words: usize,
    parsed: usize,
}

impl Inbox {
    /// The requests that wait to be run.
    #[inline]
    pub fn requests(&self) -> &[Parsed] {
        &self.parsed[self.next..]
    }

    /// A request's name and arguments.
    #[inline]
    pub fn words(&self, request: &Parsed) -> Args<'_> {
        Args::new(&self.bytes, &self.spans[request.words.clone()])
    }

    /// A request's arguments.
    #[inline]
    pub fn args(&self, request: &Parsed) -> Args<'_> {
        self.words(request).skip(1)
    }

    #[inline]
    pub fn consume(&mut self, requests: usize) {
        self.next += requests;
    }

    /// Marks the waiting requests that `allowed` refuses as invalid.
    pub fn screen(&mut self, allowed: impl Fn(&Command, Args<'_>) -> bool) {
        for request in &mut self.parsed[self.next..] {
            let args = Args::new(&self.bytes, &self.spans[request.words.clone()]).skip(1);
            request.command = request.command.filter(|command| allowed(command, args));
        }
    }

    /// Overwrites the next request, which held a password.
    pub fn wipe_next(&mut self) {
        for span in &self.spans[self.parsed[self.next].words.clone()] {
            self.bytes[span.start..span.end].zeroize();
        }
    }

    /// The bytes received and not yet parsed into a whole request.
    pub fn held(&self) -> usize {
        self.filled - self.start
    }

    /// Room for the next read. It grows with the bytes received, never with a length announced.
    pub fn room(&mut self) -> &mut [u8] {
        if self.filled == self.bytes.len() || self.crowded && self.bytes.len() < ROOMY {
            let len = self.bytes.len();
            let more = if len < ROOMY { len.max(FIRST) } else { len / 4 };
            self.bytes.reserve_exact(more);
            self.bytes.resize(len + more, 0);
            self.crowded = false;
        }
        &mut self.bytes[self.filled..]
    }

    pub fn received(&mut self, count: usize) {
        self.filled += count;
        self.crowded = self.filled == self.bytes.len();
    }

    /// Finds the next whole requests, once the earlier ones have been run. A fault is reported only
    /// after the requests before it.
    pub fn parse(&mut self, logged_in: bool) -> Result<(), Malformed> {
        let bounds = match logged_in {
            true => Bounds { request: MAX_REQUEST, words: MAX_WORDS, parsed: MAX_PARSED },
            // One at a time, since it may be the login that lifts these bounds.
            false => Bounds { request: MAX_STRANGER_REQUEST, words: MAX_STRANGER_WORDS, parsed: 1 },
        };
        self.crowded &= logged_in;
        self.spans.drain(..self.first_word);
        self.parsed.clear();
        (self.first_word, self.next) = (0, 0);
        while self.parsed.len() < bounds.parsed {
            match self.request(&bounds) {
                // The requests parsed together all run as one user.
                Ok(true) if self.parsed.last().is_some_and(Parsed::may_change_user) => break,
                Ok(true) => {}
                Err(fault) if self.parsed.is_empty() => return Err(fault),
                Ok(false) | Err(_) => break,
            }
        }
        if self.parsed.is_empty() {
            self.compact();
        }
        Ok(())
    }

    /// Moves a partial request to the front, and gives back what a large one took.
    fn compact(&mut self) {
        let shift = std::mem::take(&mut self.start);
        if shift == 0 {
            return;
        }
        self.bytes.copy_within(shift..self.filled, 0);
        (self.at, self.filled) = (self.at - shift, self.filled - shift);
        for span in &mut self.spans {
            *span = Span { start: span.start - shift, end: span.end - shift };
        }
        if self.bytes.len() > 8 * ROOMY && self.filled < ROOMY {
            self.bytes.truncate(ROOMY);
            self.bytes.shrink_to_fit();
        }
        self.spans.shrink_to(4 * MAX_PARSED);
    }

    /// Parses on, and says whether a request, or an empty line, was completed.
    #[inline]
    fn request(&mut self, bounds: &Bounds) -> Result<bool, Malformed> {
        if self.missing == 0 {
            match self.bytes[..self.filled].get(self.at) {
                None => return Ok(false),
                Some(b'*') => {}
                // Unescaping changes the bytes, so a fault must be met only once.
                Some(_) if !self.parsed.is_empty() && !self.is_plain_line() => return Ok(false),
                Some(_) => return self.inline(bounds),
            }
            let invalid = || protocol("invalid multibulk length");
            let Some((count, end)) = self.length().map_err(|()| invalid())? else {
                return Ok(false);
            };
            if count > bounds.words as i64 {
                return Err(too_large("words in a request", bounds.words));
            }
            (self.missing, self.at) = (count.max(0) as usize, end);
        }
        while self.missing > 0 {
            match self.bytes[..self.filled].get(self.at) {
                None => return Ok(false),
                Some(b'$') => {}
                Some(other) => {
                    return Err(protocol(format!("expected '$', got '{}'", other.escape_ascii())));
                }
            }
            let invalid = || protocol("invalid bulk length");
            let Some((len, start)) = self.length().map_err(|()| invalid())? else {
                return Ok(false);
            };
            let len = usize::try_from(len).map_err(|_| invalid())?;
            if len > MAX_VALUE {
                return Err(too_large("bytes in a string", MAX_VALUE));
            }
            let end = start + len;
            if end + 2 - self.start > bounds.request {
                return Err(too_large("bytes in a request", bounds.request));
            }
            match self.bytes[..self.filled].get(end..end + 2) {
                None => return Ok(false),
                Some(b"\r\n") => {}
                Some(_) => return Err(protocol("invalid CRLF in request")),
            }
            self.spans.push(Span { start, end });
            (self.missing, self.at) = (self.missing - 1, end + 2);
        }
        self.finish();
        Ok(true)
    }

    /// The integer after the type byte at `at`, and where the next line starts.
    #[inline(always)]
    fn length(&self) -> Result<Option<(i64, usize)>, ()> {
        let line = &self.bytes[self.at..self.filled];
        match *line {
            [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
                Ok(Some((i64::from(ones - b'0'), self.at + 4)))
            }
            [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
                Ok(Some((i64::from((tens - b'0') * 10 + (ones - b'0')), self.at + 5)))
            }
            _ => match line.iter().take(MAX_LENGTH_LINE).position(|&byte| byte == b'\n') {
                Some(end) => {
                    let number = line[1..end].strip_suffix(b"\r").and_then(integer);
                    Ok(Some((number.ok_or(())?, self.at + end + 1)))
                }
                None if line.len() < MAX_LENGTH_LINE => Ok(None),
                None => Err(()),
            },
        }
    }

    fn is_plain_line(&self) -> bool {
        let rest = &self.bytes[self.at..self.filled];
        memchr::memchr3(b'\n', b'"', b'\'', rest).is_some_and(|at| rest[at] == b'\n')
    }

    fn inline(&mut self, bounds: &Bounds) -> Result<bool, Malformed> {
        let most = bounds.request.min(MAX_INLINE);
        let Some(len) =
            memchr::memchr(b'\n', &self.bytes[self.at..self.filled.min(self.at + most)])
        else {
            return if self.held() < most {
                Ok(false)
            } else {
                Err(protocol("too big inline request"))
            };
        };
        let line = Span { start: self.at, end: self.at + len };
        if is_http(&self.bytes[line.start..line.end]) {
            return Err(Malformed::Http);
        }
        inline::split(&mut self.bytes, line, &mut self.spans)
            .ok_or_else(|| protocol("unbalanced quotes in request"))?;
        if self.spans.len() - self.first_word > bounds.words {
            return Err(too_large("words in a request", bounds.words));
        }
        self.at = line.end + 1;
        self.finish();
        Ok(true)
    }

    #[inline]
    fn finish(&mut self) {
        let words = self.first_word..self.spans.len();
        let request = Args::new(&self.bytes, &self.spans[words.clone()]);
        if let Some(name) = request.get(0) {
            let command =
                Command::named(name).filter(|command| command.check(request.skip(1)).is_ok());
            self.parsed.push(Parsed { command, size: self.at - self.start, words });
        }
        (self.start, self.first_word) = (self.at, self.spans.len());
    }
}

fn is_http(line: &[u8]) -> bool {
    let mut words = line.trim_ascii().split(|&byte| byte == b' ');
    match [words.next(), words.next(), words.next()] {
        [Some(first), ..]
            if first.eq_ignore_ascii_case(b"post") || first.eq_ignore_ascii_case(b"host:") =>
        {
            true
        }
        [_, Some([b'/' | b'*', ..]), Some(version)] => version.starts_with(b"HTTP/"),
        _ => false,
    }
}

#[cold]
fn protocol(cause: impl Into<String>) -> Malformed {
    Malformed::Protocol(cause.into())
}

#[cold]
fn too_large(what: &str, most: usize) -> Malformed {
    let hint = if most <= MAX_STRANGER_REQUEST { " before logging in" } else { "" };
    protocol(format!("more than {most} {what}{hint}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Words = Vec<Vec<u8>>;

    /// Feeds `input` in pieces of at most `piece` bytes.
    fn read(
        inbox: &mut Inbox,
        mut input: &[u8],
        piece: usize,
        logged_in: bool,
    ) -> (Vec<Words>, Option<Malformed>) {
        let mut found = Vec::new();
        loop {
            if let Err(fault) = inbox.parse(logged_in) {
                return (found, Some(fault));
            }
            if let count @ 1.. = inbox.requests().len() {
                let words = |request| inbox.words(request).iter().map(<[u8]>::to_vec).collect();
                found.extend(inbox.requests().iter().map(words));
                inbox.consume(count);
            } else if input.is_empty() {
                return (found, None);
            } else {
                let room = inbox.room();
                let count = piece.min(room.len()).min(input.len());
                room[..count].copy_from_slice(&input[..count]);
                inbox.received(count);
                input = &input[count..];
            }
        }
    }

    fn read_whole(input: &[u8]) -> (Vec<Words>, Option<Malformed>) {
        read(&mut Inbox::default(), input, usize::MAX, true)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn requests_survive_any_split(
            requests in prop::collection::vec(prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 1..12), 0..12),
            piece in 1..3000usize,
        ) {
            let mut input = Vec::new();
            for words in &requests {
                let mut encoder = trilease_keyspace::Reply::new(&mut input, Default::default());
                encoder.array(words.len());
                words.iter().for_each(|word| encoder.bulk(word));
            }
            prop_assert_eq!(read(&mut Inbox::default(), &input, piece, true), (requests, None));
        }

        #[test]
        fn garbage_reads_the_same_however_it_is_split(
            input in r#"(\*[0-3]\r\n|\$[0-2]\r\n|\r\n|\*-1\r\n|[a"'\\x1 \n*$-]){0,30}"#,
            piece in 1..9usize,
        ) {
            prop_assert_eq!(read(&mut Inbox::default(), input.as_bytes(), piece, true), read_whole(input.as_bytes()));
        }
    }

    #[test]
    fn inline_requests_take_quotes_escapes_and_blank_lines() {
        let (found, fault) = read_whole(b"\r\n  set \"a b\\x41\\n\" 'it\\'s'\r\nget \"\"\n");
        let expected: [&[&[u8]]; 2] = [&[b"set", b"a bA\n", b"it's"], &[b"get", b""]];
        assert_eq!(found, expected);
        assert_eq!(fault, None);
    }

    #[test]
    fn a_fault_comes_after_the_requests_before_it() {
        let (found, fault) = read_whole(b"ping\r\nget \"a\r\nping\r\n");
        assert_eq!((found.len(), fault), (1, Some(protocol("unbalanced quotes in request"))));
    }

    #[test]
    fn no_line_of_an_http_request_is_run() {
        for method in ["GET", "POST", "PUT", "OPTIONS"] {
            let request = format!("{method} /x HTTP/1.1\r\nHost: localhost\r\n\r\nflushall\r\n");
            assert_eq!(read_whole(request.as_bytes()), (vec![], Some(Malformed::Http)));
        }
    }

    #[test]
    fn memory_follows_bytes_received_and_is_given_back() {
        let mut inbox = Inbox::default();
        assert_eq!(read(&mut inbox, b"*2000000\r\n$33554432\r\nabc", 100, true), (vec![], None));
        assert!(inbox.bytes.capacity() + inbox.spans.capacity() <= FIRST);

        let (mut inbox, len) = (Inbox::default(), 5 << 20);
        let request = [format!("*1\r\n${len}\r\n").as_bytes(), &vec![0; len], b"\r\n"].concat();
        assert_eq!(read(&mut inbox, &request, usize::MAX, true).0.len(), 1);
        assert_eq!(inbox.bytes.capacity(), ROOMY);
    }

    #[test]
    fn a_stranger_holds_a_few_kilobytes_at_most() {
        let mut inbox = Inbox::default();
        let (found, _) = read(&mut inbox, &b"ping\r\n".repeat(10_000), usize::MAX, false);
        assert_eq!((found.len(), inbox.bytes.capacity()), (10_000, FIRST));
        for request in [&b"*11\r\n"[..], b"*1\r\n$2048\r\n", &[b'a'; 2048]] {
            assert!(read(&mut Inbox::default(), request, usize::MAX, false).1.is_some());
            assert!(read_whole(request).1.is_none());
        }
    }
}
