//! The patterns of `KEYS`, `SCAN` and `CONFIG GET`.
//!
//! Redis's dialect has no errors: an unclosed class or a trailing backslash means something. No
//! glob library reads it that way.

/// Whether `text` matches `pattern`, in time at most the product of their lengths.
pub fn glob_matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Redis matches the empty string against `*` only as a shortcut, and against no other stars.
    if text.is_empty() {
        return matches!(pattern, b"" | b"*");
    }
    // Only the latest star ever needs to take more.
    let mut star: Option<(&[u8], &[u8])> = None;
    while let [byte, later @ ..] = text {
        if let [b'*', rest @ ..] = pattern {
            if rest.is_empty() {
                return true;
            }
            (pattern, star) = (rest, Some((rest, later)));
        } else if let Some(rest) = match_byte(pattern, *byte) {
            (pattern, text) = (rest, later);
        } else if let Some((rest, retry)) = star {
            (pattern, text) = (rest, retry);
            star = retry.get(1..).map(|later| (rest, later));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of `pattern`, if its first element matches `byte`.
fn match_byte(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (matches, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = match_class(class, byte);
            (!found, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    matches.then_some(rest)
}

fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (from.min(to)..=from.max(to)).contains(&&byte);
        class = rest;
    }
}
