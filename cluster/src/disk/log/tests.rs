use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::vote::leader_id_std::CommittedLeaderId;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::files::Files;
use super::segment::Change;
use crate::command::{Command, Operation, Origin, Proposal};
use crate::host::Host;
use crate::raft::{Entry, LogId};

struct Rig {
    folder: tempfile::TempDir,
    host: Host,
}

impl Rig {
    fn new() -> (Self, Files) {
        let folder = tempfile::tempdir().unwrap();
        let rig = Self { host: Host::system(folder.path()), folder };
        Files::create(&*rig.host.disk, [7; 16], &[]).unwrap();
        let files = rig.open().unwrap();
        (rig, files)
    }

    fn open(&self) -> Result<Files, String> {
        Files::open(&*self.host.disk, [0; 16]).map_err(|fault| fault.to_string())
    }

    fn refusal(&self) -> String {
        self.open().err().expect("the log opened")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn commit(&self, files: &Files, changes: &[Change], seal: bool) {
        files.commit(&*self.host.disk, changes, seal).unwrap();
        files.delete_purged(&*self.host.disk).unwrap();
    }

    /// The file that holds `text`, and where.
    fn find(&self, text: &str) -> Option<(PathBuf, usize)> {
        self.host.disk.list().unwrap().into_iter().find_map(|name| {
            let at = memchr::memmem::find(&fs::read(self.path(&name)).unwrap(), text.as_bytes())?;
            Some((self.path(&name), at))
        })
    }

    fn damage(&self, text: &str) {
        let (path, at) = self.find(text).unwrap();
        let mut bytes = fs::read(&path).unwrap();
        bytes[at] ^= 1;
        fs::write(path, bytes).unwrap();
    }
}

fn id(index: u64) -> LogId {
    LogId::new(CommittedLeaderId::new(1), index)
}

fn append(index: u64, text: &str) -> Change {
    let origin = Origin { member: 0, node: Uuid::nil(), generation: 1, runtime: Uuid::nil() };
    let operations = vec![Operation::Keys(text.to_owned().into())];
    let proposal = Some(Arc::new(Proposal { origin, sequence: 0, operations }));
    let payload = EntryPayload::Normal(Command { time_ms: 0, proposal });
    Change::Append((&Entry { log_id: id(index), payload }).into())
}

fn texts(files: &Files) -> Vec<String> {
    let (purged, last) = files.index(|index| (index.purged, index.last));
    let [start, end] = [purged, last].map(|id| id.map_or(0, |id| id.index + 1));
    let text = |entry: Entry| {
        let EntryPayload::Normal(command) = entry.payload else { panic!("not a command") };
        let [Operation::Keys(bytes)] = command.operations() else { panic!("not keys") };
        String::from_utf8(bytes.to_vec()).unwrap()
    };
    files.read(start..end, usize::MAX).unwrap().into_iter().map(text).collect()
}

#[test]
fn the_files_agree_with_a_list_through_truncations_purges_seals_and_restarts() {
    for seed in 0..6 {
        let mut random = SmallRng::seed_from_u64(seed);
        let (rig, mut files) = Rig::new();
        let (mut first, mut list) = (0, Vec::<String>::new());
        for step in 0..40 {
            let mut changes = Vec::new();
            for part in 0..random.random_range(1..6) {
                let (next, cut) = (first + list.len() as u64, random.random_range(0..=list.len()));
                match random.random_range(0..12) {
                    0 => {
                        list.truncate(cut);
                        let last = (first + cut as u64).checked_sub(1);
                        changes.push(Change::Truncate(last.map(|last| id(last).into())));
                    }
                    // A purge may pass the last entry, as when a snapshot is installed.
                    1 => {
                        list.drain(..list.len().min(cut + 1));
                        first += cut as u64 + 1;
                        changes.push(Change::Purge(id(first - 1).into()));
                    }
                    kind => {
                        let repeats = if kind == 2 { 9_000 } else { 1 };
                        list.push(format!("{step}.{part} ").repeat(repeats));
                        changes.push(append(next, &list[list.len() - 1]));
                    }
                }
            }
            rig.commit(&files, &changes, random.random_bool(0.1));
            if random.random_bool(0.2) {
                files = rig.open().unwrap();
            }
            assert!(texts(&files) == list, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_torn_last_record_is_dropped_and_the_log_goes_on() {
    let (rig, files) = Rig::new();
    rig.commit(&files, &[append(0, "kept")], false);
    rig.commit(&files, &[append(1, "torn")], false);
    rig.damage("torn");
    rig.commit(&rig.open().unwrap(), &[append(1, "next")], false);
    assert_eq!(texts(&rig.open().unwrap()), ["kept", "next"]);
}

#[test]
fn a_broken_record_that_was_synced_is_damage() {
    let followed = |rig: &Rig, files: &Files| rig.commit(files, &[append(1, "later")], false);
    let closed = |_: &Rig, files: &Files| files.close().unwrap();
    let sealed = |rig: &Rig, files: &Files| rig.commit(files, &[], true);
    let cases: [fn(&Rig, &Files); 3] = [followed, closed, sealed];
    for (then, name) in cases.into_iter().zip(["log", "log", "log.1"]) {
        let (rig, files) = Rig::new();
        rig.commit(&files, &[append(0, "landmark")], false);
        then(&rig, &files);
        rig.damage("landmark");
        assert!(rig.refusal().contains(&format!("data file `{name}`: it is damaged")));
    }
}

#[test]
fn damage_after_the_start_is_never_read() {
    let (rig, files) = Rig::new();
    rig.commit(&files, &[append(0, "landmark")], false);
    rig.damage("landmark");
    assert!(files.read(0..1, 1).unwrap_err().to_string().contains("checksum"));
}

#[test]
fn a_missing_segment_is_noticed() {
    for missing in ["log.1", "log.2", "log.3"] {
        let (rig, files) = Rig::new();
        (0..3).for_each(|index| rig.commit(&files, &[append(index, "entry")], true));
        fs::remove_file(rig.path(missing)).unwrap();
        assert!(rig.refusal().contains("damaged"), "{missing}");
    }
}

#[test]
fn the_loss_of_every_sealed_segment_is_noticed() {
    let (rig, files) = Rig::new();
    rig.commit(&files, &[append(0, "entry")], true);
    fs::remove_file(rig.path("log.1")).unwrap();
    assert!(rig.refusal().contains("entry 0 is missing"));
}

#[test]
fn a_crash_between_the_renames_of_a_seal_loses_nothing() {
    let (rig, files) = Rig::new();
    rig.commit(&files, &[append(0, "entry")], true);
    fs::rename(rig.path("log"), rig.path("log.next")).unwrap();
    assert_eq!(texts(&rig.open().unwrap()), ["entry"]);
}

#[test]
fn a_purge_past_a_seal_leaves_no_byte_from_before_it() {
    let (rig, files) = Rig::new();
    rig.commit(&files, &[append(0, "secret")], true);
    rig.commit(&files, &[append(1, "public")], false);
    assert!(rig.find("secret").is_some());
    assert_eq!(rig.open().unwrap().oldest_on_disk(), Some(0));
    rig.commit(&files, &[Change::Purge(id(0).into())], false);
    assert_eq!((rig.find("secret"), files.oldest_on_disk()), (None, Some(1)));
    assert_eq!(texts(&rig.open().unwrap()), ["public"]);
}

#[test]
fn an_unknown_version_is_refused_untouched() {
    let (rig, _) = Rig::new();
    let mut later = fs::read(rig.path("log")).unwrap();
    later[8] = 99;
    fs::write(rig.path("log"), &later).unwrap();
    assert!(rig.refusal().contains("format version 99"));
    assert_eq!(fs::read(rig.path("log")).unwrap(), later);
}
