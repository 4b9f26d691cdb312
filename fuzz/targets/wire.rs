//! Whatever decodes as a control message encodes to the same bytes.
#![no_main]

use libfuzzer_sys::fuzz_target;
use trilease_wire::{Authenticator, Digest, Message};

fn vectors() -> Vec<Vec<u8>> {
    let text = include_str!("../../wire/tests/wire/wire-v1.json");
    let vectors: serde_json::Value = serde_json::from_str(text).unwrap();
    let messages = vectors["messages"].as_array().unwrap().iter();
    messages.map(|message| hex::decode(message["hex"].as_str().unwrap()).unwrap()).collect()
}

fuzz_target!(init: trilease_fuzz::sow("wire", vectors()), |bytes: &[u8]| {
    let Ok(message) = Message::decode(bytes) else { return };
    assert_eq!(message.encode(), bytes);
    let stranger = Authenticator::new(&[1; 32], Digest::from_bytes([2; 32])).unwrap();
    assert!(!message.is_authentic(&stranger));
});
