//! Whatever decodes as a frame of the attach protocol encodes and decodes again without change.
#![no_main]

use std::fmt::Debug;

use bytes::BytesMut;
use libfuzzer_sys::fuzz_target;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, Encoder};
use trilease_cache::link::protocol::{Codec, Reply, Request};
use trilease_cache::link::{Action, Change, Journal};

fn frame(message: impl Serialize) -> BytesMut {
    let mut frame = BytesMut::new();
    Codec::for_silo().encode(message, &mut frame).unwrap();
    frame
}

fn seeds() -> [BytesMut; 3] {
    let change = Change { cache: "prices".into(), action: Action::Tag("sale".into()) };
    [
        frame(Request::Commit { id: 1, change }),
        frame(Request::Follow(Some(7))),
        frame(Reply::Reset(Journal::default())),
    ]
}

fn check<M: DeserializeOwned + Serialize + PartialEq + Debug>(mut codec: Codec<M>, bytes: &[u8]) {
    let mut input = BytesMut::from(bytes);
    while let Ok(Some(message)) = codec.decode(&mut input) {
        assert_eq!(codec.decode(&mut frame(&message)).unwrap(), Some(message));
    }
}

fuzz_target!(init: trilease_fuzz::sow("attach", seeds()), |bytes: &[u8]| {
    check(Codec::for_silo(), bytes);
    check(Codec::for_cache(), bytes);
});
