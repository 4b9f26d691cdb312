//! Requests typed as one line, with quotes and escapes as `redis-cli` reads them.

use trilease_keyspace::Span;

/// Splits `bytes[line]` into words, unescaping each where it lies. `None` if a quote is left open.
pub fn split(bytes: &mut [u8], line: Span, words: &mut Vec<Span>) -> Option<()> {
    let mut at = line.start;
    loop {
        at += bytes[at..line.end].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        if at == line.end {
            return Some(());
        }
        let (mut word, mut quote) = (Span { start: at, end: at }, None);
        loop {
            let (byte, used) = match (quote, &bytes[at..line.end]) {
                (Some(_), []) => return None,
                (None, []) => break,
                (None, [byte, ..]) if byte.is_ascii_whitespace() => break,
                (None, &[mark @ (b'"' | b'\''), ..]) => {
                    quote = Some(mark);
                    (None, 1)
                }
                (Some(open), &[mark, ..]) if mark == open => {
                    quote = None;
                    (None, 1)
                }
                (Some(b'"'), [b'\\', escape @ ..]) if !escape.is_empty() => unescape(escape),
                (Some(b'\''), [b'\\', b'\'', ..]) => (Some(b'\''), 2),
                (_, &[byte, ..]) => (Some(byte), 1),
            };
            at += used;
            if let Some(byte) = byte {
                bytes[word.end] = byte;
                word.end += 1;
            }
        }
        words.push(word);
    }
}

/// The byte that an escape stands for, and the escape's length with its backslash.
fn unescape(escape: &[u8]) -> (Option<u8>, usize) {
    let digit = |at: usize| char::from(*escape.get(at)?).to_digit(16);
    match (escape[0], digit(1), digit(2)) {
        (b'x', Some(high), Some(low)) => (Some((high * 16 + low) as u8), 4),
        (b'n', ..) => (Some(b'\n'), 2),
        (b'r', ..) => (Some(b'\r'), 2),
        (b't', ..) => (Some(b'\t'), 2),
        (b'b', ..) => (Some(8), 2),
        (b'a', ..) => (Some(7), 2),
        (other, ..) => (Some(other), 2),
    }
}
