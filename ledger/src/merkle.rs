//! Merkle trees over receipts (O10). With the odd node promoted, a tree has the shape of RFC 9162's,
//! whose inclusion and consistency algorithms these are.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::canonical::hash;
use crate::refusal::require;
use crate::{Checkpoint, Digest, MerkleProfile, PublicKey, Refusal};
use crate::{SignedCheckpoint, SignedReceipt};

pub(crate) fn leaf(commit_sequence: u64, receipt: Digest) -> Digest {
    hash("MERKLE-LEAF", &[&commit_sequence.to_be_bytes(), &receipt.0])
}

fn node(left: Digest, right: Digest) -> Digest {
    hash("MERKLE-NODE", &[&left.0, &right.0])
}

impl MerkleProfile {
    /// The profile of a tree with so many leaves.
    pub fn of(leaves: u64) -> Self {
        let widths = std::iter::successors(Some(leaves), |&n| (n > 1).then(|| n.div_ceil(2)));
        let levels = (0u64..).zip(widths).flat_map(|(level, width)| [level, width]);
        let shape: Vec<u8> = levels.flat_map(u64::to_be_bytes).collect();
        Self { name: "promote-odd-v1".into(), shape_digest: hash("MERKLE-SHAPE", &[&shape]) }
    }
}

/// A growing tree, held as the roots of its full subtrees: at most one for each bit of its size.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Frontier {
    leaves: u64,
    peaks: Vec<Digest>,
}

impl Frontier {
    /// Adds the next receipt. Returns the nodes that this completes, from level 1 upwards.
    pub fn push(&mut self, receipt: Digest) -> Vec<Digest> {
        self.leaves += 1;
        let mut top = leaf(self.leaves, receipt);
        let kept = self.peaks.len() - self.leaves.trailing_zeros() as usize;
        let merged = self.peaks.drain(kept..).rev().map(|left| {
            top = node(left, top);
            top
        });
        let completed = merged.collect();
        self.peaks.push(top);
        completed
    }

    /// How many receipts the tree holds.
    pub fn leaves(&self) -> u64 {
        self.leaves
    }

    /// The root, unless the tree is empty.
    pub fn root(&self) -> Option<Digest> {
        self.peaks.iter().copied().rev().reduce(|right, left| node(left, right))
    }
}

/// A tree whose full subtrees can be looked up.
pub(crate) trait Subtrees {
    type Error;

    /// The root of the `2^level` leaves that end with leaf number `last`, counted from 1.
    fn full(&self, level: u32, last: u64) -> Result<Digest, Self::Error>;

    fn root(&self, leaves: Range<u64>) -> Result<Digest, Self::Error> {
        let width = leaves.end - leaves.start;
        if width.is_power_of_two() {
            return self.full(width.ilog2(), leaves.end);
        }
        let middle = split(&leaves);
        Ok(node(self.root(leaves.start..middle)?, self.root(middle..leaves.end)?))
    }

    /// The siblings of leaf number `sequence` in the first `size` leaves, from the bottom.
    fn inclusion(&self, sequence: u64, size: u64) -> Result<Vec<Digest>, Self::Error> {
        let (siblings, _) = descend(sequence, size, |span| span.end - span.start == 1);
        siblings.into_iter().map(|span| self.root(span)).collect()
    }

    /// Shows that the first `old` leaves are a prefix of the first `new`.
    fn consistency(&self, old: u64, new: u64) -> Result<Vec<Digest>, Self::Error> {
        let (siblings, shared) = descend(old, new, |span| span.end == old);
        let shared = (shared.start > 0).then_some(shared);
        shared.into_iter().chain(siblings).map(|span| self.root(span)).collect()
    }
}

/// Where a span of two or more leaves divides: after the largest power of two below its width.
fn split(span: &Range<u64>) -> u64 {
    span.start + (1 << (span.end - span.start - 1).ilog2())
}

/// Walks from the root towards leaf number `sequence` until `arrived`. Returns the spans passed by,
/// from the bottom, and the span reached. Needs `1 <= sequence <= size`.
fn descend(
    sequence: u64,
    size: u64,
    arrived: impl Fn(&Range<u64>) -> bool,
) -> (Vec<Range<u64>>, Range<u64>) {
    let (mut siblings, mut span) = (Vec::new(), 0..size);
    while !arrived(&span) {
        let (left, right) = (span.start..split(&span), split(&span)..span.end);
        let (taken, passed) = if sequence <= left.end { (left, right) } else { (right, left) };
        siblings.push(passed);
        span = taken;
    }
    siblings.reverse();
    (siblings, span)
}

fn includes(sequence: u64, receipt: Digest, path: &[Digest], size: u64, root: Digest) -> bool {
    if !(1..=size).contains(&sequence) {
        return false;
    }
    let (siblings, _) = descend(sequence, size, |span| span.end - span.start == 1);
    let climbed =
        siblings.iter().zip(path).fold(leaf(sequence, receipt), |below, (span, &other)| {
            if span.end < sequence { node(other, below) } else { node(below, other) }
        });
    siblings.len() == path.len() && climbed == root
}

fn extends(old: (u64, Digest), new: (u64, Digest), path: &[Digest]) -> bool {
    if !(1..=new.0).contains(&old.0) {
        return false;
    }
    let (siblings, shared) = descend(old.0, new.0, |span| span.end == old.0);
    let (start, path) = match path.split_first() {
        _ if shared.start == 0 => (old.1, path),
        Some((first, rest)) => (*first, rest),
        None => return false,
    };
    let roots =
        siblings.iter().zip(path).fold((start, start), |(before, after), (span, &other)| {
            if span.end < old.0 {
                (node(other, before), node(other, after))
            } else {
                (before, node(after, other))
            }
        });
    siblings.len() == path.len() && roots == (old.1, new.1)
}

/// Shows that a checkpoint covers a receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inclusion {
    /// The receipt.
    pub receipt: SignedReceipt,
    /// The leaf's siblings, from the bottom.
    pub path: Vec<Digest>,
    /// The checkpoint.
    pub checkpoint: SignedCheckpoint,
}

impl Inclusion {
    /// Checks both signatures against the key of their epoch, and the path between them.
    pub fn verify(&self, key: &PublicKey) -> Result<(), Refusal> {
        self.receipt.verify(key)?;
        self.checkpoint.verify(key)?;
        let (receipt, checkpoint) = (&self.receipt.receipt, &self.checkpoint.checkpoint);
        let (size, root) = tree_of(checkpoint)?;
        require!(
            receipt.chain() == checkpoint.chain()
                && includes(
                    receipt.commit_sequence.0,
                    receipt.receipt_digest,
                    &self.path,
                    size,
                    root
                ),
            ProofInvalid,
            "the path does not lead from the receipt to the checkpoint's root"
        );
        Ok(())
    }
}

/// Shows that a later checkpoint only adds to an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consistency {
    /// The earlier checkpoint.
    pub from: SignedCheckpoint,
    /// The nodes that lead to both roots.
    pub path: Vec<Digest>,
    /// The later checkpoint.
    pub to: SignedCheckpoint,
}

impl Consistency {
    /// Checks both signatures against the key of their epoch, and the path between them.
    pub fn verify(&self, key: &PublicKey) -> Result<(), Refusal> {
        self.from.verify(key)?;
        self.to.verify(key)?;
        let (from, to) = (&self.from.checkpoint, &self.to.checkpoint);
        require!(
            from.chain() == to.chain() && extends(tree_of(from)?, tree_of(to)?, &self.path),
            ProofInvalid,
            "the later checkpoint does not extend the earlier one"
        );
        Ok(())
    }
}

/// The size and root of a checkpoint's tree, if its fields agree on one.
pub(crate) fn tree_of(checkpoint: &Checkpoint) -> Result<(u64, Digest), Refusal> {
    let size = checkpoint.leaf_count.0;
    require!(
        checkpoint.first_commit_sequence.0 == 1 && checkpoint.last_commit_sequence.0 == size,
        Invalid,
        "the checkpoint's sequences and leafCount do not cover its epoch from 1"
    );
    require!(
        checkpoint.merkle_construction_profile == MerkleProfile::of(size),
        Invalid,
        "merkleConstructionProfile is not promote-odd-v1 over {size} leaves"
    );
    Ok((size, checkpoint.merkle_root))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::convert::Infallible;

    use super::*;

    fn receipt(sequence: u64) -> Digest {
        Digest::of(&sequence.to_be_bytes())
    }

    /// The rule as the specification words it: level by level, promoting the odd node.
    fn root_by_levels(leaves: Range<u64>) -> Digest {
        let mut level: Vec<_> = leaves.map(|at| leaf(at + 1, receipt(at + 1))).collect();
        while level.len() > 1 {
            level = level.chunks(2).filter_map(|pair| pair.iter().copied().reduce(node)).collect();
        }
        level[0]
    }

    struct Whole;

    impl Subtrees for Whole {
        type Error = Infallible;

        fn full(&self, level: u32, last: u64) -> Result<Digest, Infallible> {
            Ok(root_by_levels(last - (1 << level)..last))
        }
    }

    /// Every way to change a path by one node.
    fn damaged(path: &[Digest]) -> Vec<Vec<Digest>> {
        let mut paths = vec![[path, &[receipt(0)]].concat()];
        for at in 0..path.len() {
            paths.push([&path[..at], &path[at + 1..]].concat());
            paths.push([&path[..at], &[receipt(0)], &path[at + 1..]].concat());
        }
        paths
    }

    #[test]
    fn every_proof_in_small_trees_holds_and_no_damaged_one_does() {
        let mut frontier = Frontier::default();
        for size in 1..=33 {
            frontier.push(receipt(size));
            let root = root_by_levels(0..size);
            assert_eq!(frontier.root(), Some(root));
            for at in 1..=size {
                let Ok(path) = Whole.inclusion(at, size);
                assert!(includes(at, receipt(at), &path, size, root));
                assert!(!includes(at, receipt(0), &path, size, root));
                assert!(!includes(at + 1, receipt(at), &path, size, root));
                assert!(damaged(&path).iter().all(|p| !includes(at, receipt(at), p, size, root)));

                let (old, new) = ((at, root_by_levels(0..at)), (size, root));
                let Ok(path) = Whole.consistency(at, size);
                assert!(extends(old, new, &path));
                assert!(!extends((at, receipt(0)), new, &path));
                assert!(damaged(&path).iter().all(|path| !extends(old, new, path)));
            }
        }
    }

    #[test]
    fn a_proof_looks_up_logarithmically_many_nodes() {
        struct Counting(Cell<u32>);
        impl Subtrees for Counting {
            type Error = Infallible;

            fn full(&self, _: u32, last: u64) -> Result<Digest, Infallible> {
                self.0.set(self.0.get() + 1);
                Ok(receipt(last))
            }
        }
        let size = (1 << 40) - 1;
        for at in [1, 12_345_678_901, size] {
            let tree = Counting(Cell::new(0));
            let (Ok(_), Ok(_)) = (tree.inclusion(at, size), tree.consistency(at, size));
            assert!(tree.0.get() <= 4 * 40, "{} look-ups", tree.0.get());
        }
    }
}
