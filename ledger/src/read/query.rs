//! Paged queries over a stream or a shard.

use serde::{Deserialize, Serialize};

use super::cursor::{Binding, Span};
use super::history::Changes;
use super::{Entry, Reader};
use crate::canonical::{hash, jcs_digest};
use crate::command::check_name;
use crate::directory::Tenant;
use crate::limits::{CURSOR_LIFE_MS, MAX_PAGE, PAGE_BYTES};
use crate::refusal::require;
use crate::row::{Position, Row, Stream};
use crate::store::Table;
use crate::{AUDIT_TENANT, AdmissionEvent, Error, KeyHistory, StorageError, Time};

/// Items in a page, unless the query asks for another number.
const DEFAULT_PAGE: usize = 100;

/// Which records to list. Later pages repeat the query and add the cursor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    /// The caller's own, if absent.
    pub tenant: Option<String>,
    /// Lists this stream.
    pub stream: Option<String>,
    /// Without a stream, lists this shard, or shard 0.
    pub shard: Option<u16>,
    /// Which end to begin at.
    pub order: Order,
    /// Why the caller reads. A cursor serves one purpose only.
    pub purpose: Option<String>,
    /// The most items to return. It may differ from page to page.
    pub limit: Option<usize>,
    /// From the previous page.
    pub cursor: Option<String>,
}

/// The order of a listing, in commit sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// From the first record.
    #[default]
    Oldest,
    /// From the last record.
    Newest,
}

/// Part of a listing. All pages of one listing show the ledger as it stood at the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// Present if there is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

/// What a query walks: a stream or a key's changes by their numbers, or a shard by its positions.
enum Source<'a> {
    History(Box<Changes<'a>>),
    Stream(Stream),
    Shard(u16),
}

impl Reader<'_> {
    /// A page of records with their receipts.
    pub fn records(&self, query: &Query, now: Time) -> Result<Page<Entry>, Error> {
        self.page("records", query, now, |at, row| self.entry(at, row))
    }

    /// A page of the changes of the key with this [`key_stream`](crate::key_stream). `paging` gives
    /// the order, limit and cursor.
    pub fn history(&self, stream: String, paging: Query, now: Time) -> Result<Page<Entry>, Error> {
        let query = Query { tenant: Some(AUDIT_TENANT.into()), stream: Some(stream), ..paging };
        self.page(KeyHistory::ID, &query, now, |at, row| self.entry(at, row))
    }

    /// A page of admission events. A shard's, oldest first, are its outbox.
    pub fn events(&self, query: &Query, now: Time) -> Result<Page<AdmissionEvent>, Error> {
        self.page("events", query, now, |at, row| self.event(at, row))
    }

    pub(super) fn event(&self, at: Position, row: Row) -> Result<AdmissionEvent, StorageError> {
        let (_, receipt) = self.state.rebuild(at, &row)?;
        Ok(AdmissionEvent::of(receipt, row.append.correlation_id, row.append.causation_id))
    }

    /// Up to `most` of a shard's records that follow `after`, and the position to go on from.
    pub(crate) fn following(
        &self,
        after: Position,
        most: usize,
    ) -> Result<(Vec<Position>, Position), StorageError> {
        let (source, head) = (Source::Shard(after.shard()), self.state.shard(after.shard()).head());
        let (mut span, mut found) = (Span { after: after.0, through: head.0 }, Vec::new());
        while found.len() < most
            && let Some(at) = self.take(&source, &mut span, Order::Oldest)?
        {
            found.push(at);
        }
        Ok((found, Position(span.after)))
    }

    fn page<T>(
        &self,
        projection: &str,
        query: &Query,
        now: Time,
        item: impl Fn(Position, Row) -> Result<T, StorageError>,
    ) -> Result<Page<T>, Error> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE);
        require!((1..=MAX_PAGE).contains(&limit), Invalid, "limit must be from 1 to {MAX_PAGE}");
        require!(
            query.stream.is_none() || query.shard.is_none(),
            Invalid,
            "give a stream or a shard, not both"
        );
        query.purpose.iter().try_for_each(|purpose| check_name("purpose", purpose))?;
        let tenant = self.tenant_named(query.tenant.as_deref())?;
        let mut projection = projection.to_owned();
        let (source, whole) = match &query.stream {
            Some(name) if projection == KeyHistory::ID => {
                let changes = self.changes(name)?;
                projection = format!("{projection}/{}", changes.view.generation);
                let whole = Span { after: 0, through: changes.count() };
                (Source::History(Box::new(changes)), whole)
            }
            Some(name) => {
                let stream = self.stream_in(tenant, name)?;
                (Source::Stream(stream), Span { after: 0, through: stream.sequence })
            }
            None => {
                let shard = tenant.shard(query.shard.unwrap_or(0))?;
                let (start, head) = (Position::new(shard, 1, 0), self.state.shard(shard).head());
                (Source::Shard(shard), Span { after: start.0, through: head.0 })
            }
        };
        let mut binding = self.binding(&projection, query, tenant, whole, now);
        if let Some(cursor) = &query.cursor {
            binding.resume(cursor, &self.state.keyring, now)?;
        }
        let (mut items, mut bytes) = (Vec::new(), 0);
        let mut left = binding.sort_position;
        while let Some(at) = self.take(&source, &mut left, query.order)? {
            if items.len() == limit || bytes >= PAGE_BYTES {
                return Ok(Page { items, cursor: Some(binding.seal(&self.state.keyring)?) });
            }
            binding.sort_position = left;
            let row = self.state.row(at)?;
            bytes += row.append.content.0.len();
            items.push(item(at, row)?);
        }
        Ok(Page { items, cursor: None })
    }

    /// Removes one record from an end of `span`.
    fn take(
        &self,
        source: &Source<'_>,
        span: &mut Span,
        order: Order,
    ) -> Result<Option<Position>, StorageError> {
        if let Source::Shard(shard) = *source {
            // Steps over the gap between the end of one epoch and the start of the next.
            while span.after < span.through {
                let (after, through) = (Position(span.after), Position(span.through));
                if order == Order::Oldest && after.sequence() == self.state.epoch_length(after)? {
                    span.after = Position::new(shard, after.epoch() + 1, 0).0;
                } else if order == Order::Newest && through.sequence() == 0 {
                    let earlier = Position::new(shard, through.epoch() - 1, 0);
                    span.through = earlier.at(self.state.epoch_length(earlier)?).0;
                } else {
                    break;
                }
            }
        }
        if span.after >= span.through {
            return Ok(None);
        }
        let taken = match order {
            Order::Oldest => {
                span.after += 1;
                span.after
            }
            Order::Newest => {
                span.through -= 1;
                span.through + 1
            }
        };
        match source {
            Source::Stream(stream) => {
                self.state.store.expect(Table::Members, &stream.member_key(taken)).map(Some)
            }
            Source::History(changes) => self.change(changes, taken).map(Some),
            Source::Shard(_) => Ok(Some(Position(taken))),
        }
    }

    fn binding(
        &self,
        projection: &str,
        query: &Query,
        tenant: &Tenant,
        whole: Span,
        now: Time,
    ) -> Binding {
        let asked = (tenant.id(), &query.stream, query.shard.unwrap_or(0).to_string(), query.order);
        Binding {
            cursor_profile: "CursorBindingV1_4".into(),
            query_digest: jcs_digest("QUERY", &asked),
            requesting_principal_id: (
                self.caller.tenant_id.clone(),
                self.caller.principal_id.clone(),
            ),
            audience_class: self.caller.role,
            purpose: query.purpose.clone(),
            checkpoint_vector: (tenant.info.shard_map_version.0, whole.through),
            projection_descriptor_digest: hash("PROJECTION-DESCRIPTOR", &[projection.as_bytes()]),
            code_digest: hash("CODE", &[env!("CARGO_PKG_VERSION").as_bytes()]),
            registry_checkpoint: tenant.registry_digest,
            policy_bundle_digest: tenant.policy_digest(),
            sort_position: whole,
            expires_at: Time(now.0.saturating_add(CURSOR_LIFE_MS)),
            key_epoch: self.state.catalog.key_epoch(),
        }
    }
}
