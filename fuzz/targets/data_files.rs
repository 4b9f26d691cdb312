//! A sealed file, a log segment or a backup that has been changed gives no content but its own.
#![no_main]
// These readers are private to the cluster, so their files are compiled here too.
#![allow(dead_code)]

#[path = "../../cluster/src/backup/file.rs"]
mod backup;
#[path = "../../cluster/src/disk/sealed.rs"]
mod sealed;
#[path = "../../cluster/src/disk/log/segment.rs"]
mod segment;

use std::io::{self, Write};
use std::sync::{Arc, LazyLock};

use libfuzzer_sys::fuzz_target;
use segment::{Appender, Change, Header};
use trilease_cluster::host::File;
use trilease_cluster::{Manifest, host};

mod disk {
    pub(crate) use super::unknown_format;

    /// A segment does not look inside these.
    pub mod stored {
        pub type StoredEntry = String;
        pub type StoredLogId = u64;
        pub type StoredVote = u64;
    }
}

fn unknown_format(_: u32, _: u32) -> io::Error {
    io::ErrorKind::Unsupported.into()
}

const SEALED: sealed::Format = sealed::Format { tag: *b"FUZZFILE", version: 1 };
const ENTRIES: [&str; 3] = ["first", "second", "third"];

static SCRATCH: LazyLock<Arc<std::fs::File>> =
    LazyLock::new(|| Arc::new(tempfile::tempfile().unwrap()));
static SOUND: LazyLock<[Vec<u8>; 3]> =
    LazyLock::new(|| [written(seal), written(log), back_up().unwrap()]);

fn written(write: fn() -> io::Result<()>) -> Vec<u8> {
    SCRATCH.resize(0).and_then(|()| write()).unwrap();
    let mut bytes = vec![0; SCRATCH.size().unwrap() as usize];
    SCRATCH.read(0, &mut bytes).unwrap();
    bytes
}

fn seal() -> io::Result<()> {
    SEALED.write(&**SCRATCH, |out| sealed::write_value(out, &ENTRIES[0]))
}

fn log() -> io::Result<()> {
    let mut appender = Appender::create(SCRATCH.clone(), Header { number: 1, salt: [7; 16] })?;
    ENTRIES.iter().try_for_each(|entry| appender.append(&[Change::Append((*entry).into())]))?;
    appender.close()
}

fn back_up() -> io::Result<Vec<u8>> {
    let id = "00000000-0000-0000-0000-000000000001";
    let manifest = serde_json::from_value(serde_json::json!({
        "cluster": id, "incarnation": id, "promise_ms": 500, "index": 7, "term": 2,
        "taken_at_ms": 1, "keys": 3, "ledger_key": "00",
    }))?;
    let mut bytes = Vec::new();
    let mut writer = backup::Writer::begin(&mut bytes, &manifest)?;
    writer.write_all(b"state")?;
    writer.frame(&[])?;
    writer.frame(b"piece")?;
    writer.finish().map(|()| bytes)
}

fuzz_target!(init: trilease_fuzz::sow("data_files", &*SOUND), |bytes: &[u8]| {
    let file: &dyn File = &**SCRATCH;
    file.resize(0).and_then(|()| file.write(0, bytes)).unwrap();
    assert_eq!(SEALED.read(file).is_ok(), bytes == SOUND[0]);

    let mut entries = Vec::new();
    let visit = |_, changes: Vec<Change>| {
        entries.extend(changes.into_iter().map(|change| match change {
            Change::Append(entry) => entry,
            _ => panic!("a change that was never written"),
        }));
        Ok(())
    };
    drop(Header::read(file).and_then(|header| header.replay(file, visit)));
    assert!(entries.iter().all(|entry| ENTRIES.contains(&entry.as_str())));

    let verified = backup::Reader::begin(bytes).and_then(|(mut reader, _)| {
        while reader.piece()?.is_some() {}
        reader.finish()
    });
    assert_eq!(verified.is_ok(), bytes == SOUND[2]);
});
