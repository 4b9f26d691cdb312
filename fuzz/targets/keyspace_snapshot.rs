//! Whatever loads as a snapshot can be written and loaded again without change.
#![no_main]

use libfuzzer_sys::fuzz_target;
use trilease_fuzz::{fill, snapshot, sow};
use trilease_keyspace::Keyspace;

fn seeds() -> [Vec<u8>; 2] {
    let mut keyspace = Keyspace::new(1);
    let empty = snapshot(&keyspace);
    fill(&mut keyspace, 1);
    [empty, snapshot(&keyspace)]
}

fuzz_target!(init: sow("keyspace_snapshot", seeds()), |bytes: &[u8]| {
    let Ok(loaded) = Keyspace::load(&mut { bytes }, 100) else { return };
    let again = Keyspace::load(&mut &snapshot(&loaded)[..], 100).unwrap();
    assert_eq!(again.digest(), loaded.digest());
});
