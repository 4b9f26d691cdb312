//! The hash table behind databases and hashes: linear hashing over copy-on-write pages.
//!
//! It grows and shrinks one page at a time, so no write pays for a rehash. A clone shares every
//! page, and a later write copies only the page it changes. Records have a *position*, their hash
//! with its bits reversed. Each page covers one range of positions, so the order by position is the
//! same on every silo however its pages are split.

mod page;

use std::hint::black_box;
use std::marker::PhantomData;
use std::sync::Arc;

use page::Page;
use smallvec::SmallVec;

/// Longer values get an allocation of their own, so that moving a page's records stays cheap.
const MAX_INLINE: usize = 512;
/// A table stays one page, in insertion order, up to this size. Small hashes keep their order in
/// Redis too, and applications have come to expect it.
pub(crate) const ONE_PAGE: usize = 128;
/// The mean number of records a page at which a page is split.
const SPLIT_AT: usize = 16;
/// The mean number of records a page below which two pages are merged.
const MERGE_AT: usize = 4;
/// Pages shared as one unit. A clone costs a count for each segment; the first write to a shared
/// segment costs a count for each of its pages.
const SEGMENT: usize = 64;
/// The pages that one step of [`Table::relocate`] moves: about a quarter of a millisecond's work.
const RELOCATE: usize = 256;
/// How many lookups [`Table::warm`] overlaps.
pub(crate) const WARM: usize = 32;

/// Fixed-size data stored beside each key.
pub(crate) trait Meta: Copy {
    const SIZE: usize;
    fn store(self, bytes: &mut [u8]);
    fn fetch(bytes: &[u8]) -> Self;
}

impl<const N: usize> Meta for [u64; N] {
    const SIZE: usize = N * 8;

    fn store(self, bytes: &mut [u8]) {
        bytes.copy_from_slice(self.map(u64::to_le_bytes).as_flattened());
    }

    fn fetch(bytes: &[u8]) -> Self {
        std::array::from_fn(|n| u64::from_le_bytes(array(&bytes[n * 8..])))
    }
}

/// The first `N` of `bytes`.
#[inline]
pub(crate) fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut array = [0; N];
    array.copy_from_slice(&bytes[..N]);
    array
}

/// The fields of a hash.
pub(crate) type Fields = Table<[u64; 0]>;

#[derive(Clone, Copy)]
pub(crate) struct Record<'a, M> {
    pub key: &'a [u8],
    pub meta: M,
    pub value: Value<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Bytes(&'a [u8]),
    Hash(&'a Fields),
}

/// A value that lies outside its page.
#[derive(Clone)]
pub(crate) enum Boxed {
    Bytes(Arc<Vec<u8>>),
    Hash(Arc<Fields>),
}

impl Boxed {
    fn value(&self) -> Value<'_> {
        match self {
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Hash(fields) => Value::Hash(fields),
        }
    }
}

/// A value to store.
pub(crate) enum New<'a> {
    Inline(&'a [u8]),
    Boxed(Boxed),
}

impl<'a> New<'a> {
    #[inline]
    pub fn bytes(bytes: &'a [u8]) -> Self {
        if bytes.len() <= MAX_INLINE {
            Self::Inline(bytes)
        } else {
            Self::Boxed(Boxed::Bytes(Arc::new(bytes.to_vec())))
        }
    }

    #[inline]
    fn weight(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Boxed(boxed) => boxed.value().weight(),
        }
    }
}

impl Value<'_> {
    /// The memory charged for a value. It depends on the content alone, so silos agree on it.
    #[inline]
    fn weight(self) -> usize {
        const BOX: usize = 64;
        const TABLE: usize = 160;
        match self {
            Self::Bytes(bytes) if bytes.len() <= MAX_INLINE => bytes.len(),
            Self::Bytes(bytes) => BOX + bytes.len(),
            Self::Hash(fields) => TABLE + fields.weight(),
        }
    }
}

/// Where a record is. Good until the table next gains or loses a record.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    page: usize,
    at: usize,
}

#[derive(Clone)]
pub(crate) struct Table<M> {
    /// Page 0, kept here so that a small hash needs no segment.
    first: Page,
    segments: Vec<Arc<[Page; SEGMENT]>>,
    pages: usize,
    len: usize,
    /// The weights of all keys and values.
    content: usize,
    meta: PhantomData<M>,
}

impl<M> Default for Table<M> {
    fn default() -> Self {
        let (first, segments) = Default::default();
        Self { first, segments, pages: 1, len: 0, content: 0, meta: PhantomData }
    }
}

impl<M: Meta> Table<M> {
    /// A table that takes `len` records without a split.
    pub fn with_capacity(len: usize) -> Self {
        let pages = if len <= ONE_PAGE { 1 } else { len.div_ceil(SPLIT_AT) };
        let segments = (0..(pages - 1).div_ceil(SEGMENT)).map(|_| empty_segment()).collect();
        Self { segments, pages, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The memory charged for the table: its content, and each record's share of its page.
    #[inline]
    pub fn weight(&self) -> usize {
        const RECORD: usize = 28;
        self.content + self.len * (RECORD + M::SIZE)
    }

    #[inline]
    pub fn find(&self, hash: u32, key: &[u8]) -> Option<Spot> {
        let page = self.page_of(hash);
        self.page(page).find::<M>(hash, key).map(|at| Spot { page, at })
    }

    #[inline]
    pub fn get(&self, hash: u32, key: &[u8]) -> Option<Record<'_, M>> {
        let page = self.page(self.page_of(hash));
        page.find::<M>(hash, key).map(|at| page.record(at))
    }

    #[inline]
    pub fn record(&self, spot: Spot) -> Record<'_, M> {
        self.page(spot.page).record(spot.at)
    }

    /// Every record with this hash.
    pub fn with_hash(&self, hash: u32) -> impl Iterator<Item = Spot> {
        let page = self.page_of(hash);
        let hashes = self.page(page).hashes().enumerate();
        hashes.filter(move |&(_, other)| other == hash).map(move |(at, _)| Spot { page, at })
    }

    /// Stores a record, over the one at `spot` if [`Self::find`] found one.
    #[inline]
    pub fn put(&mut self, spot: Option<Spot>, hash: u32, key: &[u8], meta: M, value: New<'_>) {
        self.content += value.weight();
        if let Some(spot) = spot {
            self.content -= self.record(spot).value.weight();
            return self.page_mut(spot.page).replace(spot.at, key, meta, value);
        }
        self.page_mut(self.page_of(hash)).push(hash, key, meta, value);
        self.content += key.len();
        self.len += 1;
        while self.len > ONE_PAGE.max(self.pages * SPLIT_AT) {
            self.split();
        }
    }

    pub fn set_meta(&mut self, spot: Spot, meta: M) {
        self.page_mut(spot.page).set_meta(spot.at, meta);
    }

    /// Changes a boxed value where it lies. `None` if the value is inline.
    pub fn edit<T>(&mut self, spot: Spot, edit: impl FnOnce(&mut Boxed) -> T) -> Option<T> {
        let boxed = self.page_mut(spot.page).boxed_mut(spot.at)?;
        let before = boxed.value().weight();
        let result = edit(boxed);
        let after = boxed.value().weight();
        self.content = self.content - before + after;
        Some(result)
    }

    pub fn remove(&mut self, spot: Spot) {
        let record = self.record(spot);
        self.content -= record.key.len() + record.value.weight();
        self.page_mut(spot.page).remove(spot.at);
        self.len -= 1;
        while self.pages > 1 && self.len < self.pages * MERGE_AT {
            self.merge();
        }
    }

    /// Every record, in an order that depends on this table's history.
    pub fn iter(&self) -> impl Iterator<Item = Record<'_, M>> {
        let pages = (0..self.pages).map(|page| self.page(page));
        pages.flat_map(|page| (0..page.len()).map(|at| page.record(at)))
    }

    /// The records from position `from` on, with their positions, in an order that depends on the
    /// content alone.
    pub fn ordered(&self, from: u32) -> impl Iterator<Item = (u32, Spot)> {
        let starts = std::iter::successors(Some(from), |&position| self.next_page(position));
        starts.flat_map(move |start| {
            let number = self.page_of(start.reverse_bits());
            let page = self.page(number);
            let positions = page.hashes().map(u32::reverse_bits).zip(0..);
            let mut order: SmallVec<[(u32, u32); 64]> =
                positions.filter(|&(position, _)| position >= start).collect();
            let key = |at: u32| page.record::<M>(at as usize).key;
            order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a.1).cmp(key(b.1))));
            let spot = move |at: u32| Spot { page: number, at: at as usize };
            order.into_iter().map(move |(position, at)| (position, spot(at)))
        })
    }

    /// Moves some pages from `first` on to new allocations. Gives the next page, if there is one.
    /// While a clone shares them, nothing moves.
    pub fn relocate(&mut self, first: usize) -> Option<usize> {
        if self.segments.get(first / SEGMENT).is_some_and(|pages| Arc::strong_count(pages) > 1) {
            return Some(first);
        }
        let end = self.pages.min(first + RELOCATE);
        (first..end).for_each(|page| self.page_mut(page).relocate());
        (end < self.pages).then_some(end)
    }

    /// Pulls the records with these hashes into the CPU cache. Each loop's loads are independent,
    /// so their misses overlap, where one lookup after another would wait for each in turn.
    pub fn warm(&self, hashes: &[u32]) {
        let hashes = &hashes[..hashes.len().min(WARM)];
        let mut pages = [&self.first; WARM];
        let mut lines: [&[u8]; WARM] = [&[]; WARM];
        for ((&hash, page), index) in hashes.iter().zip(&mut pages).zip(&mut lines) {
            *page = self.page(self.page_of(hash));
            *index = page.index();
        }
        load(&lines[..hashes.len()]);
        for ((&hash, page), record) in hashes.iter().zip(pages).zip(&mut lines) {
            *record = page.hashes().position(|other| other == hash).map_or(&[], |at| page.raw(at));
        }
        load(&lines[..hashes.len()]);
        if pages[..hashes.len()].iter().any(|page| page.has_boxes()) {
            for (page, record) in pages.iter().zip(&mut lines) {
                *record = page.fields_of(record);
            }
            load(&lines[..hashes.len()]);
        }
    }

    #[inline]
    fn page_of(&self, hash: u32) -> usize {
        let mask = self.pages.next_power_of_two() - 1;
        let page = hash as usize & mask;
        std::hint::select_unpredictable(page < self.pages, page, page & (mask >> 1))
    }

    /// The first position of the page after the one that covers `position`.
    fn next_page(&self, position: u32) -> Option<u32> {
        let width = self.pages.next_power_of_two();
        let page = self.page_of(position.reverse_bits());
        let unsplit = page | (width / 2) >= self.pages;
        let depth = width.trailing_zeros() - u32::from(unsplit);
        (position | (u32::MAX >> depth)).checked_add(1)
    }

    #[inline]
    fn page(&self, page: usize) -> &Page {
        match page.checked_sub(1) {
            None => &self.first,
            Some(page) => &self.segments[page / SEGMENT][page % SEGMENT],
        }
    }

    #[inline]
    fn page_mut(&mut self, page: usize) -> &mut Page {
        match page.checked_sub(1) {
            None => &mut self.first,
            Some(page) => &mut Arc::make_mut(&mut self.segments[page / SEGMENT])[page % SEGMENT],
        }
    }

    fn split(&mut self) {
        let high = self.pages;
        let bit = 1 << high.ilog2();
        if (high - 1).is_multiple_of(SEGMENT) {
            self.segments.push(empty_segment());
        }
        let whole = [std::mem::take(self.page_mut(high - bit))];
        *self.page_mut(high - bit) = Page::gather(&whole, |hash| hash as usize & bit == 0);
        *self.page_mut(high) = Page::gather(&whole, |hash| hash as usize & bit != 0);
        self.pages += 1;
    }

    fn merge(&mut self) {
        self.pages -= 1;
        let high = self.pages;
        let low = high - (1 << high.ilog2());
        let halves = [low, high].map(|page| std::mem::take(self.page_mut(page)));
        *self.page_mut(low) = Page::gather(&halves, |_| true);
        self.segments.truncate((self.pages - 1).div_ceil(SEGMENT));
    }
}

fn empty_segment() -> Arc<[Page; SEGMENT]> {
    Arc::new(std::array::from_fn(|_| Page::default()))
}

/// Reads the first, middle and last byte of each slice.
#[inline]
fn load(slices: &[&[u8]]) {
    let mut sum = 0;
    for slice in slices {
        if let (Some(first), Some(last)) = (slice.first(), slice.last()) {
            sum ^= first ^ slice[slice.len() / 2] ^ last;
        }
    }
    black_box(sum);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    type Model = BTreeMap<(u32, Vec<u8>), Vec<u8>>;

    fn assert_holds(table: &Table<[u64; 1]>, model: &Model, from: u32) {
        let found = table.ordered(from).map(|(position, spot)| {
            let Record { key, value: Value::Bytes(value), meta } = table.record(spot) else {
                panic!("not a string");
            };
            assert_eq!(meta, [value.len() as u64]);
            ((position, key.to_vec()), value.to_vec())
        });
        let expected = model.range((from, vec![])..).map(|(k, v)| (k.clone(), v.clone()));
        assert!(found.eq(expected));
        assert_eq!(table.iter().count(), model.len());
        let content = model.iter().map(|((_, k), v)| k.len() + Value::Bytes(v).weight());
        assert_eq!(table.content, content.sum::<usize>());
    }

    #[test]
    fn a_table_and_its_clones_match_a_map_through_growth_collisions_and_shrinking() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let (mut table, mut model) = (Table::<[u64; 1]>::default(), Model::new());
        let mut frozen = (table.clone(), model.clone());
        let mut most_pages = 0;
        for step in 0..60_000 {
            let id: u32 = rng.random_range(0..4000);
            // Every two keys share a hash.
            let (hash, key) = ((id / 2).wrapping_mul(0x9e37_79b9), id.to_string().into_bytes());
            let spot = table.find(hash, &key);
            let name = (hash.reverse_bits(), key.clone());
            assert_eq!(spot.is_some(), model.contains_key(&name));
            if step < 30_000 && rng.random_bool(0.8) {
                let value = vec![step as u8; rng.random_range(0..700)];
                table.put(spot, hash, &key, [value.len() as u64], New::bytes(&value));
                model.insert(name, value);
            } else if let Some(spot) = spot {
                table.remove(spot);
                model.remove(&name);
            }
            most_pages = most_pages.max(table.pages);
            if step % 997 == 0 {
                assert_holds(&frozen.0, &frozen.1, 0);
                assert_holds(&table, &model, rng.random());
                drop(frozen);
                let steps = std::iter::successors(Some(0), |first| table.relocate(*first)).count();
                assert_eq!(steps, table.pages.div_ceil(RELOCATE));
                frozen = (table.clone(), model.clone());
            }
        }
        assert!(most_pages > 2 * SEGMENT);
        assert_eq!((table.pages, table.segments.len()), (1, 0));
    }

    #[test]
    fn warming_reaches_the_fields_of_a_hash_and_of_nothing_else() {
        let (mut table, mut fields) = (Table::<[u64; 0]>::default(), Fields::default());
        fields.put(None, 9, b"field", [], New::bytes(b"value"));
        table.put(None, 1, b"hash", [], New::Boxed(Boxed::Hash(Arc::new(fields))));
        table.put(None, 2, b"long", [], New::bytes(&[7; 2 * MAX_INLINE]));
        table.put(None, 3, b"short", [], New::bytes(b""));
        table.warm(&[1, 2, 3, 4]);
        let page = &table.first;
        assert!(page.fields_of(page.raw(0)).ends_with(b"fieldvalue"));
        assert_eq!([page.raw(1), page.raw(2), &[]].map(|raw| page.fields_of(raw).len()), [0; 3]);
    }
}
