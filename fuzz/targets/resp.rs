//! A client's bytes give the same requests and the same fault however they are split.
#![no_main]
// The parser is private to the server, so its files are compiled here too.
#![allow(dead_code)]

#[path = "../../server/src/redis/inbox.rs"]
mod inbox;
#[path = "../../server/src/redis/inline.rs"]
mod inline;
#[path = "../../server/src/redis/limits.rs"]
mod limits;

use inbox::{Inbox, Malformed};
use libfuzzer_sys::fuzz_target;

const SEEDS: [&[u8]; 2] = [
    b"\x03*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$10\r\n0123456789\r\n*1\r\n$4\r\nPING\r\n",
    b"\x04set \"a b\\x41\" 'c'\r\n\r\nGET / HTTP/1.1\r\n",
];

fn read(input: &[u8], piece: usize, logged_in: bool) -> (Vec<Vec<Vec<u8>>>, Option<Malformed>) {
    let (mut inbox, mut rest, mut found) = (Inbox::default(), input, Vec::new());
    loop {
        if let Err(fault) = inbox.parse(logged_in) {
            return (found, Some(fault));
        }
        if let Some(request) = inbox.requests().last() {
            assert!(request.size <= input.len());
            for request in inbox.requests() {
                found.push(inbox.words(request).iter().map(Vec::from).collect());
            }
            inbox.consume(inbox.requests().len());
        } else if rest.is_empty() {
            return (found, None);
        } else {
            let room = inbox.room();
            let arrived = rest.split_off(..piece.min(room.len()).min(rest.len())).unwrap();
            room[..arrived.len()].copy_from_slice(arrived);
            inbox.received(arrived.len());
        }
    }
}

fuzz_target!(init: trilease_fuzz::sow("resp", SEEDS), |bytes: &[u8]| {
    let Some((&choice, input)) = bytes.split_first() else { return };
    let (piece, logged_in) = (1 + usize::from(choice / 2), choice % 2 == 1);
    assert_eq!(read(input, piece, logged_in), read(input, usize::MAX, logged_in));
});
