//! The read path: admit, take the data, reveal.

use std::sync::atomic::Ordering::Relaxed;

use trilease_cluster::Unavailable;
use trilease_keyspace::limits::MAX_REMOVALS;
use trilease_keyspace::{Batch, Kind, Reader, Reply};

use super::inbox::Inbox;
use super::limits::{READ_RUN, SEND_AT};
use super::session::{Flow, Session};
use super::uses;

/// So many keys of the longest kind still fit in one log entry.
const SWEEP: usize = MAX_REMOVALS / 4;

impl Session<'_> {
    /// Runs the reads at the front of the inbox, all at one index.
    pub async fn run_reads(&mut self, inbox: &mut Inbox) -> Flow {
        let tracked = self.tracks_next();
        // An opt-in or opt-out covers one command.
        let most = if self.end_command() { 1 } else { READ_RUN };
        let requests = inbox.requests().iter().take(most);
        let count = requests
            .take_while(|request| request.command.is_some_and(|c| c.kind() == Kind::Read))
            .count();
        let (requests, impatient) = (&inbox.requests()[..count], self.turns.has_given_up());
        let (server, id, protocol) = (self.server, self.settings.id, self.settings.protocol);
        let outcome = self
            .read(|reader, out| {
                let (start, mut done) = (out.len(), 0);
                for (request, command) in
                    requests.iter().filter_map(|request| Some((request, request.command?)))
                {
                    if done % Reader::WARM == 0 && count > 1 {
                        reader.warm(
                            requests[done..].iter().filter_map(|later| inbox.args(later).get(0)),
                        );
                    }
                    let args = inbox.args(request);
                    let blocks = command.issues_tickets()
                        && !(impatient && done == 0)
                        && super::fills::blocks(reader, args);
                    if blocks || out.len() - start >= SEND_AT {
                        break;
                    }
                    reader.run(command, args, &mut Reply::new(out, protocol));
                    done += 1;
                }
                if tracked {
                    let keys = |request: &'_ super::inbox::Parsed| {
                        Some(request.command?.keys(inbox.args(request)))
                    };
                    server.listener.track(id, requests[..done].iter().filter_map(keys).flatten());
                }
                (done, done)
            })
            .await;
        let done = match outcome {
            Ok(0) => return Box::pin(self.take_turn(inbox)).await,
            Ok(done) => done,
            Err(cause) => {
                self.fail(count, cause);
                count
            }
        };
        self.turns.stop_waiting();
        inbox.consume(done);
        Flow::Continue
    }

    /// Runs `read` under the rules for reads. It gives its result and how many commands it answered.
    ///
    /// If it meets keys that seem to be past their deadline, the log decides on those and it runs
    /// once more. On failure nothing that it wrote is kept.
    #[inline]
    pub async fn read<T>(
        &mut self,
        mut read: impl FnMut(&mut Reader<'_>, &mut Vec<u8>) -> (T, usize),
    ) -> Result<T, Unavailable> {
        if self.down {
            return Err(Unavailable::ClusterDown);
        }
        let (silo, start) = (&self.server.silo, self.out.len());
        let pass = match self.pass.take() {
            Some(pass) => pass,
            None => silo.admit().await?,
        };
        let mut swept = false;
        let (result, count) = loop {
            self.findings.clear();
            let result = {
                let view = silo.view(&pass);
                read(
                    &mut view.keyspace().reader(
                        self.settings.db,
                        view.log_time(),
                        &mut self.findings,
                    ),
                    &mut self.out,
                )
            };
            if swept || self.findings.due.is_empty() {
                break result;
            }
            self.out.truncate(start);
            Box::pin(self.sweep()).await?;
            swept = true;
        };
        if let Err(cause) = silo.reveal(self.findings.depends_on).await {
            self.out.truncate(start);
            return Err(cause);
        }
        silo.count_reads(&pass, count as u64);
        self.pass = Some(pass);
        let counters = &self.server.counters;
        for (counter, more) in
            [(&counters.hits, self.findings.hits), (&counters.misses, self.findings.misses)]
        {
            if more > 0 {
                counter.fetch_add(more, Relaxed);
            }
        }
        if !self.findings.uses.is_empty() {
            uses::report(self.server, &self.findings.uses);
        }
        Ok(result)
    }

    async fn sweep(&mut self) -> Result<(), Unavailable> {
        let mut due = std::mem::take(&mut self.findings.due);
        due.sort_unstable();
        due.dedup();
        for keys in due.chunks(SWEEP) {
            let mut batch = Batch::new(self.origin());
            batch.sweep(keys);
            // Whatever became of the sweep, the read itself had no effect.
            self.server.write(batch).await.map_err(|_| Unavailable::ClusterDown)?;
        }
        Ok(())
    }
}
