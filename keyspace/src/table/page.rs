//! A handful of records packed into one shared allocation.
//!
//! ```text
//! | entry 0 | entry 1 | ...   free   ... | record 1 | record 0 |
//! entry:  hash u32, distance from the record's start to the page's end u32
//! record: (key length << 1 | boxed) u32, meta, key, the value or its box number u32
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::{Boxed, Meta, New, Record, Value};

const ENTRY: usize = 8;
const WORD: usize = 4;
/// The two counts that an `Arc` keeps in front of its bytes.
const ARC_HEADER: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Page {
    bytes: Arc<[u8]>,
    boxes: Option<Arc<Vec<Option<Boxed>>>>,
    len: usize,
}

impl Page {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn index(&self) -> &[u8] {
        &self.bytes[..self.len * ENTRY]
    }

    #[inline]
    pub(super) fn hashes(&self) -> impl Iterator<Item = u32> + Clone {
        self.index().as_chunks::<ENTRY>().0.iter().map(|entry| word(entry))
    }

    #[inline]
    pub(super) fn find<M: Meta>(&self, hash: u32, key: &[u8]) -> Option<usize> {
        self.hashes().enumerate().find_map(|(at, other)| {
            let same = other == hash && {
                let raw = self.raw(at);
                &raw[WORD + M::SIZE..][..word(raw) as usize >> 1] == key
            };
            same.then_some(at)
        })
    }

    #[inline]
    pub(super) fn record<M: Meta>(&self, at: usize) -> Record<'_, M> {
        let raw = self.raw(at);
        let (meta, rest) = raw[WORD..].split_at(M::SIZE);
        let (key, inline) = rest.split_at(word(raw) as usize >> 1);
        let value = self.boxed(raw).map_or(Value::Bytes(inline), Boxed::value);
        Record { key, meta: M::fetch(meta), value }
    }

    #[inline]
    pub(super) fn raw(&self, at: usize) -> &[u8] {
        &self.bytes[self.range(at)]
    }

    #[inline]
    pub(super) fn has_boxes(&self) -> bool {
        self.boxes.is_some()
    }

    /// The first page of the hash that a [`raw`](Self::raw) record holds. Otherwise no bytes.
    #[inline]
    pub(super) fn fields_of(&self, raw: &[u8]) -> &[u8] {
        match Some(raw).filter(|raw| !raw.is_empty()).and_then(|raw| self.boxed(raw)) {
            Some(Boxed::Hash(fields)) => &fields.first.bytes,
            _ => &[],
        }
    }

    pub(super) fn push<M: Meta>(&mut self, hash: u32, key: &[u8], meta: M, value: New<'_>) {
        self.append(hash, record_size::<M>(key, &value));
        self.write(self.len - 1, key, meta, value);
    }

    #[inline]
    pub(super) fn replace<M: Meta>(&mut self, at: usize, key: &[u8], meta: M, value: New<'_>) {
        self.take_box(at);
        self.resize(at, record_size::<M>(key, &value));
        self.write(at, key, meta, value);
    }

    pub(super) fn set_meta<M: Meta>(&mut self, at: usize, meta: M) {
        meta.store(&mut self.raw_mut(at)[WORD..][..M::SIZE]);
    }

    pub(super) fn boxed_mut(&mut self, at: usize) -> Option<&mut Boxed> {
        self.box_slot(at)?.as_mut()
    }

    pub(super) fn remove(&mut self, at: usize) {
        self.take_box(at);
        self.resize(at, 0);
        let index = (at + 1) * ENTRY..self.len * ENTRY;
        Arc::make_mut(&mut self.bytes).copy_within(index, at * ENTRY);
        self.len -= 1;
        if self.len == 0 {
            *self = Self::default();
        }
    }

    /// Moves the page to a new allocation, of the least size that holds it.
    pub(super) fn relocate(&mut self) {
        if self.len > 0 {
            self.reallocate(self.used());
        }
    }

    /// A page with those records of `pages` whose hash passes `keep`.
    pub(super) fn gather(pages: &[Self], keep: impl Fn(u32) -> bool) -> Self {
        let kept = || {
            let all = pages
                .iter()
                .flat_map(|page| page.hashes().enumerate().map(move |(at, hash)| (page, at, hash)));
            all.filter(|&(_, _, hash)| keep(hash))
        };
        let mut gathered = Self::default();
        gathered.reallocate(kept().map(|(page, at, _)| ENTRY + page.range(at).len()).sum());
        for (page, at, hash) in kept() {
            let raw = page.raw(at);
            let number = page.boxed(raw).map(|boxed| gathered.put_box(boxed.clone()));
            gathered.append(hash, raw.len());
            let copy = gathered.raw_mut(gathered.len - 1);
            copy.copy_from_slice(raw);
            if let Some(number) = number {
                set_word(&mut copy[raw.len() - WORD..], number);
            }
        }
        gathered
    }

    /// The bytes that the first `count` records take.
    #[inline]
    fn reach(&self, count: usize) -> usize {
        if count == 0 { 0 } else { word(&self.bytes[count * ENTRY - WORD..]) as usize }
    }

    #[inline]
    fn range(&self, at: usize) -> Range<usize> {
        self.bytes.len() - self.reach(at + 1)..self.bytes.len() - self.reach(at)
    }

    fn used(&self) -> usize {
        self.len * ENTRY + self.reach(self.len)
    }

    #[inline]
    fn raw_mut(&mut self, at: usize) -> &mut [u8] {
        let range = self.range(at);
        &mut Arc::make_mut(&mut self.bytes)[range]
    }

    #[inline]
    fn write<M: Meta>(&mut self, at: usize, key: &[u8], meta: M, value: New<'_>) {
        let number;
        let (boxed, tail) = match value {
            New::Inline(bytes) => (0, bytes),
            New::Boxed(boxed) => {
                number = (self.put_box(boxed) as u32).to_le_bytes();
                (1, &number[..])
            }
        };
        let raw = self.raw_mut(at);
        set_word(raw, key.len() << 1 | boxed);
        let (head, rest) = raw[WORD..].split_at_mut(M::SIZE);
        meta.store(head);
        rest[..key.len()].copy_from_slice(key);
        rest[key.len()..].copy_from_slice(tail);
    }

    /// Adds a record of `size` bytes, which the caller fills.
    fn append(&mut self, hash: u32, size: usize) {
        let needed = self.used() + ENTRY + size;
        if needed > self.bytes.len() {
            self.reallocate(needed);
        }
        let reach = self.reach(self.len) + size;
        let entry = &mut Arc::make_mut(&mut self.bytes)[self.len * ENTRY..];
        set_word(entry, hash as usize);
        set_word(&mut entry[WORD..], reach);
        self.len += 1;
    }

    /// Gives a record `size` bytes, which the caller fills. Later records move, and keep their order.
    #[inline]
    fn resize(&mut self, at: usize, size: usize) {
        let old = self.range(at).len();
        if size == old {
            return;
        }
        let needed = self.used() - old + size;
        if needed > self.bytes.len() {
            self.reallocate(needed);
        }
        let later = self.bytes.len() - self.reach(self.len)..self.range(at).start;
        let bytes = Arc::make_mut(&mut self.bytes);
        bytes.copy_within(later.clone(), later.start + old - size);
        for entry in bytes[at * ENTRY..self.len * ENTRY].chunks_exact_mut(ENTRY) {
            let reach = word(&entry[WORD..]) as usize + size - old;
            set_word(&mut entry[WORD..], reach);
        }
        if (needed + ARC_HEADER) * 2 < self.bytes.len() {
            self.reallocate(needed);
        }
    }

    fn reallocate(&mut self, needed: usize) {
        // Allocators round up to four sizes a doubling, so that much room is free.
        let total = needed + ARC_HEADER;
        let step = (total.next_power_of_two() / 8).max(16);
        let capacity = total.next_multiple_of(step) - ARC_HEADER;
        let mut fresh: Arc<[u8]> = std::iter::repeat_n(0, capacity).collect();
        let bytes = Arc::make_mut(&mut fresh);
        let reach = self.reach(self.len);
        bytes[..self.len * ENTRY].copy_from_slice(self.index());
        bytes[capacity - reach..].copy_from_slice(&self.bytes[self.bytes.len() - reach..]);
        self.bytes = fresh;
    }

    #[inline]
    fn boxed(&self, raw: &[u8]) -> Option<&Boxed> {
        let number = box_number(raw)?;
        self.boxes.as_ref()?[number].as_ref()
    }

    #[inline]
    fn box_slot(&mut self, at: usize) -> Option<&mut Option<Boxed>> {
        let number = box_number(self.raw(at))?;
        Some(&mut Arc::make_mut(self.boxes.as_mut()?)[number])
    }

    #[inline]
    fn take_box(&mut self, at: usize) {
        if let Some(slot) = self.box_slot(at) {
            *slot = None;
        }
    }

    fn put_box(&mut self, boxed: Boxed) -> usize {
        let boxes = Arc::make_mut(self.boxes.get_or_insert_default());
        let number = boxes.iter().position(Option::is_none).unwrap_or_else(|| {
            boxes.push(None);
            boxes.len() - 1
        });
        boxes[number] = Some(boxed);
        number
    }
}

#[inline]
fn record_size<M: Meta>(key: &[u8], value: &New<'_>) -> usize {
    let tail = match value {
        New::Inline(bytes) => bytes.len(),
        New::Boxed(_) => WORD,
    };
    WORD + M::SIZE + key.len() + tail
}

#[inline]
fn box_number(raw: &[u8]) -> Option<usize> {
    (word(raw) & 1 == 1).then(|| word(&raw[raw.len() - WORD..]) as usize)
}

#[inline]
fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(super::array(bytes))
}

#[inline]
fn set_word(bytes: &mut [u8], value: usize) {
    bytes[..WORD].copy_from_slice(&(value as u32).to_le_bytes());
}
