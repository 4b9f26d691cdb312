//! The ledger's operations, as one token may use them.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use trilease_ledger::*;
use uuid::Uuid;

use super::pace::SIGNATURES_A_TURN;
use super::{Envelope, LedgerLane, MAX_REQUEST_BYTES};
use crate::proposer::DEADLINE;
use crate::{Operation, Silo, Unavailable};

/// Why a ledger operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LedgerError {
    /// The ledger refused, and nothing changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The cluster did not answer. An append may be sent again under the same idempotency key.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// This silo cannot read its copy.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<Error> for LedgerError {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal.into(),
            Error::Storage(error) => error.into(),
        }
    }
}

/// Why a view did not catch up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CatchUpError {
    /// The ledger gave no inputs.
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    /// The view did not take them.
    #[error(transparent)]
    View(#[from] ProjectionError),
}

type Result<T, E = LedgerError> = std::result::Result<T, E>;

/// An admitted record's receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appended {
    /// The receipt and the store's proof of it.
    #[serde(flatten)]
    pub signed: SignedReceipt,
    /// Whether an earlier request with the same idempotency key admitted the record.
    pub replayed: bool,
}

/// A new token. This is the only time that its secret is shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuedToken {
    /// The secret.
    pub token: Token,
    /// Its id, and whom it stands for.
    #[serde(flatten)]
    pub info: TokenInfo,
}

/// The ledger, through one silo and under one token. Every operation checks the token anew, and is
/// linearizable. Where a tenant is optional, it is the token's own.
#[derive(Clone)]
pub struct LedgerSession {
    silo: Silo,
    token: TokenDigest,
}

impl Silo {
    /// The ledger, as the bearer of `token` may use it.
    pub fn ledger(&self, token: &Token) -> LedgerSession {
        LedgerSession { silo: self.clone(), token: token.digest() }
    }
}

/// Runs a request, and unwraps the one outcome that it can have.
macro_rules! request {
    ($session:ident, $request:expr, $outcome:ident) => {
        match $session.request($request).await? {
            Outcome::$outcome(value) => value,
            other => unreachable!("{other:?} answers another request"),
        }
    };
}

impl LedgerSession {
    /// Admits one record.
    pub async fn append(&self, record: Append) -> Result<Appended> {
        Ok(self.append_all(vec![record]).await?.remove(0))
    }

    /// Admits all of the records, in any streams and shards, or none.
    pub async fn append_all(&self, records: Vec<Append>) -> Result<Vec<Appended>> {
        let admissions = request!(self, Request::Append(records), Appended);
        let mut all = Vec::with_capacity(admissions.len());
        let (lane, count) = (self.lane(), admissions.len());
        for Admission { receipt, replayed } in admissions {
            if all.len().is_multiple_of(SIGNATURES_A_TURN) {
                lane.pace.turn(SIGNATURES_A_TURN.min(count - all.len())).await;
            }
            all.push(Appended { signed: lane.keyring.sign(receipt), replayed });
        }
        Ok(all)
    }

    /// The receipt that this principal's idempotency key is bound to, if any.
    pub async fn resolve(
        &self,
        operation_family: String,
        key: String,
    ) -> Result<Option<SignedReceipt>> {
        self.read(move |reader| reader.resolve(&operation_family, &key)).await
    }

    /// The record with this id.
    pub async fn record(&self, id: Uuid) -> Result<Entry> {
        self.read(move |reader| reader.record(id)).await
    }

    /// A page of a stream's or a shard's records.
    pub async fn records(&self, query: Query) -> Result<Page<Entry>> {
        let now = self.now();
        self.read(move |reader| reader.records(&query, now)).await
    }

    /// A page of a stream's or a shard's admission events.
    pub async fn events(&self, query: Query) -> Result<Page<AdmissionEvent>> {
        let now = self.now();
        self.read(move |reader| reader.events(&query, now)).await
    }

    /// A page of an audited key's changes. Each record's content is an [`AuditContent`]. `paging`
    /// gives the order, limit and cursor.
    pub async fn history(&self, database: u8, key: &[u8], paging: Query) -> Result<Page<Entry>> {
        let (stream, now) = (key_stream(database, key), self.now());
        self.read(move |reader| reader.history(stream, paging, now)).await
    }

    /// How many changes of each kind an audited key has had.
    pub async fn key_summary(&self, database: u8, key: &[u8]) -> Result<KeySummary> {
        let stream = key_stream(database, key);
        self.read(move |reader| reader.key_summary(&stream)).await
    }

    /// Erases a record's content on every silo. Repeating it gives the first receipt.
    pub async fn erase(&self, record: Uuid, reason: String) -> Result<Erasure> {
        Ok(*request!(self, Request::Erase { record, reason }, Erased))
    }

    /// What the erasure of a record's content left.
    pub async fn erasure(&self, record: Uuid) -> Result<Erasure> {
        self.read(move |reader| reader.erasure(record)).await
    }

    /// Where a projection that the silos keep stands.
    pub async fn projection(&self, id: String) -> Result<ProjectionState> {
        self.read(move |reader| reader.projection(&id)).await
    }

    /// Takes one step in building `generation` of that projection from genesis. Repeat it, through
    /// any silo, until the answer is of that generation. The one before answers queries till then.
    pub async fn rebuild(&self, projection: String, generation: Count) -> Result<ProjectionState> {
        Ok(*request!(self, Request::Rebuild { projection, generation }, Projection))
    }

    /// What a new [`View`] of a tenant begins with.
    pub async fn source(&self, tenant: Option<String>) -> Result<Source> {
        self.read(move |reader| Ok(reader.source(tenant.as_deref())?)).await
    }

    /// The next inputs of the view that has this standing.
    pub async fn feed(&self, view: Standing) -> Result<Feed> {
        self.read(move |reader| reader.feed(&view)).await
    }

    /// Feeds a view until it holds all that was admitted, and knows of all that was erased, before
    /// this call. If it fails, the view keeps what it has taken.
    pub async fn catch_up(&self, view: &mut View<impl Projection>) -> Result<(), CatchUpError> {
        loop {
            let feed = self.feed(view.standing().clone()).await?;
            view.feed(&feed)?;
            if feed.is_complete() {
                return Ok(());
            }
        }
    }

    /// Where a stream stands.
    pub async fn stream(&self, tenant: Option<String>, stream: String) -> Result<StreamHead> {
        self.read(move |reader| reader.stream(tenant.as_deref(), &stream)).await
    }

    /// A checkpoint over all that the shard holds now.
    pub async fn checkpoint(&self, shard: ShardName) -> Result<SignedCheckpoint> {
        let checkpoint = request!(self, Request::Checkpoint(shard), Checkpoint);
        let signer = self.lane().keyring.store_key(checkpoint.signer_key_epoch.0);
        Ok(checkpoint.sign(&signer))
    }

    /// The shard's latest checkpoint.
    pub async fn latest_checkpoint(&self, shard: ShardName) -> Result<SignedCheckpoint> {
        self.read(move |reader| reader.checkpoint(&shard)).await
    }

    /// See [`Reader::inclusion`].
    pub async fn inclusion(&self, record: Uuid, checkpoint: Option<u64>) -> Result<Inclusion> {
        self.read(move |reader| reader.inclusion(record, checkpoint)).await
    }

    /// See [`Reader::consistency`].
    pub async fn consistency(
        &self,
        shard: ShardName,
        epoch: Option<u64>,
        from: u64,
        to: Option<u64>,
    ) -> Result<Consistency> {
        self.read(move |reader| reader.consistency(&shard, epoch, from, to)).await
    }

    /// The shard up to its latest checkpoint, as pieces of JSON Lines for [`verify`].
    pub async fn export(
        &self,
        shard: ShardName,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let export = self.read(move |reader| reader.export(&shard)).await?;
        Ok(stream::try_unfold((self.clone(), export), |(session, mut export)| async move {
            if export.is_finished() {
                return Ok(None);
            }
            let next = session.read(move |reader| Ok((reader.export_piece(&mut export)?, export)));
            let (piece, export) = next.await?;
            Ok(Some((piece, (session, export))))
        }))
    }

    /// This silo's word, under its own key, that it holds the shard up to its head.
    pub async fn custody(&self, shard: ShardName) -> Result<SignedCustody> {
        let (lane, now) = (Arc::clone(self.lane()), self.now());
        self.read(move |reader| Ok(reader.custody(&shard, &lane.custodian, now)?)).await
    }

    /// The ledger's id and public keys, and whom the token stands for.
    pub async fn info(&self) -> Result<LedgerInfo> {
        self.read(|reader| Ok(reader.info())).await
    }

    /// The tenants that the token may read.
    pub async fn tenants(&self) -> Result<Vec<TenantInfo>> {
        self.read(|reader| Ok(reader.tenants())).await
    }

    /// A tenant's settings, shard heads and writer keys.
    pub async fn tenant(&self, tenant: Option<String>) -> Result<TenantState> {
        self.read(move |reader| Ok(reader.tenant(tenant.as_deref())?)).await
    }

    /// Creates a tenant, or replaces its settings.
    pub async fn set_tenant(&self, tenant: String, settings: TenantSettings) -> Result<TenantInfo> {
        Ok(request!(self, Request::SetTenant { tenant, settings }, Tenant))
    }

    /// Every live token, without its secret.
    pub async fn tokens(&self) -> Result<Vec<TokenInfo>> {
        self.read(|reader| Ok(reader.tokens()?)).await
    }

    /// Makes a new token.
    pub async fn issue_token(&self, grant: Grant) -> Result<IssuedToken> {
        let token = Token::from_random(&zeroize::Zeroizing::new(self.silo.host().random()));
        let info = request!(self, Request::IssueToken { grant, digest: token.digest() }, Token);
        Ok(IssuedToken { token, info })
    }

    /// Ends a token. Once this returns, no silo accepts it.
    pub async fn revoke_token(&self, id: String) -> Result<TokenInfo> {
        Ok(request!(self, Request::RevokeToken { id }, Token))
    }

    /// Registers this principal's next key for detached proofs, and retires the one before.
    pub async fn set_writer_key(&self, key: PublicKey) -> Result<WriterKey> {
        Ok(request!(self, Request::SetWriterKey(key), WriterKey))
    }

    /// Moves to the store's next key, and every chain to its next epoch. Returns that epoch.
    pub async fn rotate_store_key(&self) -> Result<u64> {
        Ok(request!(self, Request::RotateStoreKey, Rotated))
    }

    /// Refuses an unknown token cheaply, before a front end reads a request's body. One that was
    /// revoked a moment ago may pass here, and is then refused by the operation itself.
    pub async fn screen(&self) -> Result<()> {
        if self.directory().authenticate(&self.token).is_ok() {
            return Ok(());
        }
        self.read(|_| Ok(())).await
    }

    pub(super) fn lane(&self) -> &Arc<LedgerLane> {
        &self.silo.replica().ledger
    }

    fn directory(&self) -> Arc<Directory> {
        Arc::clone(&self.lane().progress.lock().directory)
    }

    fn now(&self) -> Time {
        Time(self.silo.host().wall_ms().unsigned_abs())
    }

    /// Rules 7 and 6: admit, take the data, reveal.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T> {
        let token = self.token;
        let steps = async {
            let pass = self.silo.admit().await?;
            let answer = self.silo.read_ledger(move |ledger| ledger.read(&token, read)).await;
            if !matches!(answer, Err(LedgerError::Unavailable(_))) {
                self.silo.count_reads(&pass, 1);
            }
            answer
        };
        timeout_at(Instant::now() + DEADLINE, steps).await.map_err(|_| Unavailable::ClusterDown)?
    }

    pub(super) async fn request(&self, request: Request) -> Result<Outcome> {
        let deadline = Instant::now() + DEADLINE;
        // These refusals keep a request out of the log. The entry checks all of it again.
        if self.directory().authorize(&self.token, &request).is_err() {
            self.read(|_| Ok(())).await?;
            self.directory().authorize(&self.token, &request)?;
        }
        request.check()?;
        let command = Command::Request { token: self.token, received_at: self.now(), request };
        self.silo.submit_ledger_by(command, deadline).await
    }
}

impl Silo {
    /// Takes an answer from this silo's ledger, and waits until it may be revealed.
    pub(crate) async fn read_ledger<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Ledger) -> (u64, Result<T, Error>) + Send + 'static,
    ) -> Result<T> {
        let lane = &self.replica().ledger;
        // The job holds the turn, since it stays queued even if its caller gives up.
        let turn = Arc::clone(&lane.reads).acquire_owned().await;
        let taken = lane.queue(move |_, ledger| Ok((read(ledger), turn).0)).await;
        let (index, answer) = taken.map_err(|_: io::Error| Unavailable::ClusterDown)?;
        self.reveal(index).await?;
        Ok(answer?)
    }

    /// Passes a command through the log, and gives its result once that may be revealed.
    pub(crate) async fn submit_ledger(&self, command: Command) -> Result<Outcome> {
        self.submit_ledger_by(command, Instant::now() + DEADLINE).await
    }

    async fn submit_ledger_by(&self, command: Command, deadline: Instant) -> Result<Outcome> {
        let lane = &self.replica().ledger;
        let (ticket, result) = Ticket::take(lane);
        let bytes = Envelope { ticket: ticket.number, command }.encode();
        let weight = bytes.len().min(MAX_REQUEST_BYTES) as u32;
        let mut proposed = false;
        let steps = async {
            let _room = lane.requests.acquire_many(weight).await;
            let pending = self.propose(Operation::Ledger(bytes)).await?;
            proposed = true;
            // This resolves once the entry may be revealed, and the ledger's result follows.
            pending.await?;
            Ok(result.await.map_err(|_| Unavailable::Unknown)??)
        };
        let late =
            |proposed| if proposed { Unavailable::Unknown } else { Unavailable::ClusterDown };
        timeout_at(deadline, steps).await.unwrap_or_else(|_| Err(late(proposed).into()))
    }
}

/// A place among the requests that wait for their results, given up when dropped.
struct Ticket<'a> {
    lane: &'a LedgerLane,
    number: u64,
}

impl<'a> Ticket<'a> {
    fn take(lane: &'a LedgerLane) -> (Self, oneshot::Receiver<Result<Outcome, Refusal>>) {
        let (answer, result) = oneshot::channel();
        let mut waiting = lane.waiting.lock();
        waiting.last_ticket += 1;
        let number = waiting.last_ticket;
        waiting.answers.insert(number, answer);
        (Self { lane, number }, result)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.lane.waiting.lock().answers.remove(&self.number);
    }
}
