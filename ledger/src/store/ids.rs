//! The index from record ids, and so from idempotency keys, to positions.
//!
//! Ids are random. In a B-tree each new one would rewrite a page of its own once the tree outgrows
//! the write buffer. Here they go into a trie of buckets instead: new ids join one of a fixed number
//! of top buckets, and a full bucket empties itself into its sixteen children. Every page written
//! thus takes about a dozen ids, however large the ledger, and a look-up reads one bucket a level.

use std::collections::BTreeMap;

use redb::ReadableTable;

use super::{Bytes, Result};
use crate::row::Position;

/// 2,048 top buckets: few enough to stay cached, and to gain several ids at each write.
const TOP_BITS: u32 = 11;
const LEVEL_BITS: u32 = 4;
/// A UUID's version begins here. Buckets at this depth never spill; no real ledger reaches it.
const LAST_BITS: u32 = 47;
/// A bucket spills at between this many ids and twice as many, which still fits one page.
const MIN_SPILL: usize = 124;

/// A fingerprint, then a position.
type Slot = [u8; 16];

pub(super) fn fingerprint(id: u128) -> u64 {
    (id >> 64) as u64
}

fn fingerprint_in(slot: &Slot) -> u64 {
    fingerprint(u128::from_be_bytes(*slot))
}

fn prefix(fingerprint: u64, bits: u32) -> u64 {
    fingerprint >> (64 - bits)
}

fn bucket_key(fingerprint: u64, bits: u32) -> [u8; 8] {
    ((u64::from(bits) << 56) | prefix(fingerprint, bits)).to_be_bytes()
}

pub(super) fn find(table: &impl ReadableTable<Bytes, Bytes>, wanted: u64) -> Result<Vec<Position>> {
    let mut found = Vec::new();
    for bits in (TOP_BITS..=LAST_BITS).step_by(LEVEL_BITS as usize) {
        let Some(bucket) = table.get(&bucket_key(wanted, bits)[..])? else { break };
        let Some((&has_children, slots)) = bucket.value().split_first() else { break };
        let slots = slots.as_chunks::<16>().0.iter().filter(|slot| fingerprint_in(slot) == wanted);
        found.extend(slots.map(|slot| Position(u128::from_be_bytes(*slot) as u64)));
        if has_children == 0 {
            break;
        }
    }
    Ok(found)
}

pub(super) fn insert(
    table: &mut redb::Table<'_, Bytes, Bytes>,
    ids: &BTreeMap<u128, Position>,
) -> Result<()> {
    let slot =
        |(id, at): (&u128, &Position)| (u128::from(fingerprint(*id)) << 64) | u128::from(at.0);
    let slots: Vec<Slot> = ids.iter().map(slot).map(u128::to_be_bytes).collect();
    distribute(table, TOP_BITS, &slots)
}

/// Adds sorted slots to the buckets of one level. A bucket is a byte that says whether it has ever
/// spilled, then its slots.
fn distribute(table: &mut redb::Table<'_, Bytes, Bytes>, bits: u32, slots: &[Slot]) -> Result<()> {
    let prefix_in = |slot: &Slot| prefix(fingerprint_in(slot), bits);
    for group in slots.chunk_by(|a, b| prefix_in(a) == prefix_in(b)) {
        let key = bucket_key(fingerprint_in(&group[0]), bits);
        let old = table.get(&key[..])?;
        let old_bytes = old.as_ref().map(|old| old.value()).filter(|bytes| !bytes.is_empty());
        let mut bucket = [old_bytes.unwrap_or(&[0]), group.as_flattened()].concat();
        drop(old);
        let held = bucket[1..].as_chunks_mut::<16>().0;
        // Buckets fill at one pace. Unequal limits keep them from all spilling in the same write.
        if held.len() >= MIN_SPILL + prefix_in(&group[0]) as usize % MIN_SPILL && bits < LAST_BITS {
            held.sort_unstable_by_key(fingerprint_in);
            distribute(table, bits + LEVEL_BITS, held)?;
            bucket = vec![1];
        }
        table.insert(&key[..], &bucket[..])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use redb::backends::InMemoryBackend;

    use super::super::definition;
    use super::*;
    use crate::Digest;

    /// Ids that share their first `shared` bits, which drives them deep into the trie.
    fn id(number: u64, shared: u32) -> u128 {
        let random = Digest::of(&number.to_be_bytes()).0;
        let fingerprint = u64::from_be_bytes(random[..8].try_into().unwrap());
        (u128::from(fingerprint.checked_shr(shared).unwrap_or(0)) << 64) | u128::from(number)
    }

    #[test]
    fn every_id_is_found_at_any_depth_and_no_other_is() {
        for shared in [0, 11, 30, 64] {
            let database =
                redb::Database::builder().create_with_backend(InMemoryBackend::new()).unwrap();
            let transaction = database.begin_write().unwrap();
            let mut table = transaction.open_table(definition("ids")).unwrap();
            let count = if shared == 64 { 3 } else { 60 };
            for write in 0..count {
                let ids = (write * 100..(write + 1) * 100).map(|n| (id(n, shared), Position(n)));
                insert(&mut table, &ids.collect()).unwrap();
            }
            for n in 0..count * 100 {
                assert!(find(&table, fingerprint(id(n, shared))).unwrap().contains(&Position(n)));
                assert_eq!(find(&table, fingerprint(id(n + 1_000_000, 0))).unwrap(), []);
            }
        }
    }
}
