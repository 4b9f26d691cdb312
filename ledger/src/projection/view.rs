//! A projection's state in an application's memory.

use std::collections::BTreeMap;

use super::fold::Sum;
use super::{Cells, Contract, Feed, Input, Projection, ProjectionError, Source, Uptake};
use super::{Standing, cell_key};
use crate::canonical::hash;
use crate::{Digest, StorageError};

const SNAPSHOT_FORMAT: u8 = 1;

type Memory = BTreeMap<Vec<u8>, Vec<u8>>;

impl Cells for Memory {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.insert(key, value);
    }
}

/// A projection's state and its checkpoints, which only ever change together.
pub struct View<P> {
    projection: P,
    standing: Standing,
    cells: Memory,
}

fn seal(body: &[u8]) -> Digest {
    hash("PROJECTION-SNAPSHOT", &[body])
}

impl<P: Projection> View<P> {
    /// An empty view, at the genesis of every shard.
    pub fn new(projection: P, source: Source) -> Self {
        let standing = Standing::genesis(projection.descriptor(), source);
        Self { projection, standing, cells: Memory::new() }
    }

    /// The view that [`snapshot`](Self::snapshot) saved, at exactly its checkpoints.
    pub fn restore(projection: P, snapshot: &[u8]) -> Result<Self, ProjectionError> {
        let damaged = || ProjectionError::Snapshot("it is damaged");
        let sealed = snapshot.split_last_chunk().filter(|(body, end)| seal(body).0 == **end);
        let Some((&SNAPSHOT_FORMAT, body)) = sealed.ok_or_else(damaged)?.0.split_first() else {
            return Err(ProjectionError::Snapshot("its format is not known to this version"));
        };
        let (standing, cells): (Standing, Memory) =
            postcard::from_bytes(body).map_err(|_| damaged())?;
        if standing.descriptor != projection.descriptor() {
            return Err(ProjectionError::Snapshot("another projection or version made it"));
        }
        let mut sum = Sum::default();
        cells.iter().for_each(|(key, value)| sum.change(key, value, u128::wrapping_add));
        if sum != standing.sum {
            return Err(ProjectionError::Snapshot("its state is not that of its checkpoints"));
        }
        Ok(Self { projection, standing, cells })
    }

    /// The state and the checkpoints as one value, to be stored in one write.
    pub fn snapshot(&self) -> Vec<u8> {
        let whole = postcard::to_stdvec(&(SNAPSHOT_FORMAT, &self.standing, &self.cells));
        let mut bytes = whole.expect("strings, numbers and bytes always serialize");
        bytes.extend(seal(&bytes).0);
        bytes
    }

    /// Takes an input if it is the next of its shard. Inputs may come twice, and shards in any order.
    pub fn apply(&mut self, input: &Input) -> Result<Uptake, ProjectionError> {
        self.standing.take(&self.projection, &mut self.cells, input)
    }

    /// Takes what a ledger gave for this view's [`standing`](Self::standing).
    pub fn feed(&mut self, feed: &Feed) -> Result<(), ProjectionError> {
        self.standing.take_feed(&self.projection, &mut self.cells, feed)
    }

    /// Its status, state digest and checkpoints.
    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    /// What a key holds.
    pub fn get(&self, key: &[u8]) -> Result<Option<P::Value>, ProjectionError> {
        let prefix = cell_key(key, &[]);
        let cells = self.cells.range(prefix.clone()..);
        let mut joined = None;
        for (_, value) in cells.take_while(|(cell, _)| cell.starts_with(&prefix)) {
            let next = postcard::from_bytes(value).map_err(StorageError::from)?;
            joined = Some(match (joined, self.standing.descriptor.contract) {
                (None, _) => next,
                (Some(lower), Contract::PerShard) => self.projection.reduce(lower, next),
                (Some(held), _) => self.projection.combine(held, next),
            });
        }
        Ok(joined)
    }

    /// Every key that holds a value, the shorter first.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let keys = self.cells.keys().filter_map(|cell| {
            let (length, rest) = cell.split_first_chunk()?;
            rest.get(..u32::from_be_bytes(*length) as usize)
        });
        let mut last = None;
        keys.filter(move |key| last.replace(*key) != Some(key))
    }
}
