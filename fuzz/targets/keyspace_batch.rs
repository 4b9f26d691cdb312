//! Any batch leaves the silo that answers it and one that does not in the same state, which a
//! snapshot then preserves.
#![no_main]

use libfuzzer_sys::fuzz_target;
use trilease_fuzz::{batches, fill, snapshot, sow, stamp};
use trilease_keyspace::Keyspace;

fuzz_target!(init: sow("keyspace_batch", batches()), |batch: &[u8]| {
    let [proposer, peer] = [Some(&mut Vec::new()), None].map(|replies| {
        let mut keyspace = Keyspace::new(1);
        fill(&mut keyspace, 1);
        keyspace.apply(stamp(10), batch, replies);
        keyspace.tick(stamp(11));
        keyspace
    });
    let restored = Keyspace::load(&mut &snapshot(&peer)[..], 11).unwrap();
    assert_eq!([proposer.digest(), restored.digest()], [peer.digest(); 2]);
});
