//! Silos on small file systems. These need root.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use redis::Commands;
use trilease_wire::Slot;

use super::{get, refusal};
use crate::harness::{Cluster, succeeds, wait_until};

/// A tmpfs in a mount namespace of its own, so that it ends with the test whatever happens.
struct SmallDisk {
    holder: Child,
    path: PathBuf,
}

impl SmallDisk {
    /// Moves the data of these silos onto a new one.
    fn under(cluster: &Cluster, slots: &[Slot]) -> Option<Self> {
        let point = cluster.root().join("small");
        fs::create_dir(&point).unwrap();
        let script = r#"mount -t tmpfs -o size=48m tmpfs "$0" && echo mounted && exec cat"#;
        let mut hold = Command::new("unshare");
        hold.args(["--mount", "sh", "-c", script]).arg(&point);
        let mut holder = hold.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
        let mounted = BufReader::new(holder.stdout.take()?).lines().next().is_some();
        let path = PathBuf::from(format!("/proc/{}/root{}", holder.id(), point.display()));
        let disk = Self { holder, path };
        if !mounted {
            io::stderr()
                .write_all(b"skipped a test of a full disk: mounting needs root\n")
                .unwrap();
            return None;
        }
        for slot in slots {
            let (data, moved) = (cluster.dir(*slot).join("data"), disk.path.join(slot.to_string()));
            succeeds(Command::new("mv").args([&data, &moved]));
            std::os::unix::fs::symlink(moved, data).unwrap();
        }
        Some(disk)
    }

    fn fill(&self) {
        let filled =
            io::copy(&mut io::repeat(1), &mut File::create(self.path.join("filler")).unwrap());
        assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(self.holder.wait());
    }
}

#[test]
fn full_disks_refuse_writes_serve_reads_and_recover() {
    let cluster = Cluster::init(None);
    let Some(disk) = SmallDisk::under(&cluster, &Slot::ALL) else { return };
    let cluster = cluster.running();
    let mut connections = Slot::ALL.map(|slot| cluster.connect(slot));
    let () = connections[0].set("n", 1).unwrap();
    disk.fill();
    for (slot, connection) in Slot::ALL.into_iter().zip(&mut connections) {
        wait_until("a full disk", || get(&cluster, slot, "/metrics").contains("_disk_full 1\n"));
        assert!(refusal(connection, "INCR n").starts_with("CLUSTERDOWN the disk is full"));
        assert_eq!(connection.get("n"), Ok(1));
    }
    disk.free();
    for connection in &mut connections {
        wait_until("a write", || refusal(connection, "SET other 1").is_empty());
    }
    assert_eq!(connections[1].incr("n", 1), Ok(2));
}

#[test]
fn a_silo_whose_disk_fills_under_writes_catches_up_without_a_restart() {
    let cluster = Cluster::init(None);
    let [full, other, _] = Slot::ALL;
    let Some(disk) = SmallDisk::under(&cluster, &[full]) else { return };
    let mut cluster = cluster.running();
    let (mut connection, value) = (cluster.connect(other), vec![7_u8; 1 << 20]);
    let mut write_past_a_full_disk = |cluster: &Cluster, keys: std::ops::Range<u8>| {
        disk.fill();
        keys.for_each(|key| wait_until("a write", || connection.set(key, &value) == Ok(())));
        wait_until("/readyz to fail", || get(cluster, full, "/readyz").contains("disk is full"));
    };
    write_past_a_full_disk(&cluster, 0..4);
    disk.free();
    wait_until("a write", || refusal(&mut cluster.connect(full), "SET other 1").is_empty());
    assert!(cluster.connect(full).get::<_, Vec<u8>>(3).unwrap() == value);

    // It also stops when told to while it waits for space, and has lost nothing.
    write_past_a_full_disk(&cluster, 4..10);
    cluster.stop(full);
    disk.free();
    cluster.run(full);
    cluster.await_hot();
    assert!(cluster.connect(full).get::<_, Vec<u8>>(9).unwrap() == value);
}
