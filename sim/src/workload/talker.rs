//! A client for workloads that judge a pipeline by its last reply.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use trilease_wire::Slot;

use crate::journal;
use crate::resp::{Connection, Reply};
use crate::time::ms;
use crate::world::World;

/// A pipeline can wait 5 s for each of a barrier, a sweep and a reveal.
const PATIENCE: Duration = Duration::from_secs(20);

/// Why a pipeline has no replies to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// Its last command had no effect.
    Refused,
    Unknown,
}

pub(super) struct Talker {
    world: Arc<World>,
    slot: Slot,
    connection: Option<Connection>,
}

impl Talker {
    pub(super) fn new(world: &Arc<World>, slot: Slot) -> Self {
        Self { world: Arc::clone(world), slot, connection: None }
    }

    /// Sends commands, separated by `; `, and gives the last one's reply. A failure ends the connection.
    pub(super) async fn ask(&mut self, commands: &str) -> Result<Reply, Failure> {
        let outcome = self.exchange(commands).await;
        if outcome.is_err() {
            self.connection = None;
            sleep(ms(20)).await;
        }
        outcome
    }

    async fn exchange(&mut self, pipeline: &str) -> Result<Reply, Failure> {
        if self.connection.is_none() {
            self.connection = self.world.connect(self.slot);
        }
        let connection = self.connection.as_mut().ok_or(Failure::Refused)?;
        let commands: Vec<_> = pipeline.split("; ").map(str::to_owned).collect();
        let talk = async {
            connection.send(&commands).await?;
            for _ in 1..commands.len() {
                connection.receive().await?;
            }
            connection.receive().await
        };
        match timeout(PATIENCE, talk).await {
            Ok(Ok(Reply::Error(text))) if text.starts_with("CLUSTERDOWN") => Err(Failure::Refused),
            Ok(Ok(Reply::Error(text))) => {
                if !text.starts_with("UNKNOWN") {
                    journal::fail(format_args!("`{pipeline}` got the error {text}"));
                }
                Err(Failure::Unknown)
            }
            Ok(Ok(reply)) => Ok(reply),
            _ => Err(Failure::Unknown),
        }
    }
}
