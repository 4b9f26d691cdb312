//! A second coordinator that holds the cluster's secrets and keeps to no schedule. Its messages
//! enter a silo where the mesh's do, and the permit audit judges what the silo makes of them.

use std::time::Duration;

use futures_util::future::join_all;
use trilease_cluster::Eviction;
use trilease_cluster::host::Host;
use trilease_wire::{
    Authenticator, Body, Cohort, Digest, GrantRequest, Message, PrepareOutcome, PrepareRequest,
    Request, RevokeRequest, Round, Serial, Signed, SiloAddress, Slot, Stamp, Status, Terms,
    policy_hash,
};
use uuid::Uuid;

use crate::journal;
use crate::network;
use crate::scenario::Meddling;
use crate::time;
use crate::world::World;

/// More than the replay window holds.
const FLOOD: usize = 136;

pub(super) async fn meddle(world: &World, victim: Slot, meddling: Meddling, end: Duration) {
    let Some(meddler) = Meddler::new(world, victim) else { return };
    // A step fails when a silo is down or refuses, which other faults can always bring about.
    let _: Option<()> = match meddling {
        Meddling::SecondCoordinator => meddler.two_rounds_at_once().await,
        Meddling::Replay => meddler.replay().await,
        Meddling::Forge => meddler.forge().await,
        Meddling::LateGrant => meddler.late_grant(end).await,
        Meddling::Revoke => meddler.revoke().await,
        Meddling::OtherPolicy => meddler.other_policy().await,
        Meddling::Flood => meddler.flood().await,
    };
}

struct Meddler<'a> {
    world: &'a World,
    victim: Slot,
    /// The victim's machine, for ids and for a wall clock that it agrees with.
    host: Host,
    authenticator: Authenticator,
    terms: Terms,
}

/// A round that has its three proofs.
#[derive(Clone, Copy)]
struct Prepared {
    cohort: Cohort,
    grant: Uuid,
}

impl<'a> Meddler<'a> {
    fn new(world: &'a World, victim: Slot) -> Option<Self> {
        let host = world.running(victim)?.silo.host().clone();
        let config = world.seat(victim).config.clone()?;
        let policy = world.status(victim)?.policy;
        let evict = policy.eviction == Eviction::Lru;
        let terms = Terms {
            scope: config.scope(),
            policy: policy_hash(policy.memory_limit, evict, &policy.audited, policy.local_reads),
            revision: Serial::new(policy.revision)?,
        };
        let authenticator = Authenticator::new(&*config.peer_key, terms.scope).ok()?;
        Some(Self { world, victim, host, authenticator, terms })
    }

    async fn two_rounds_at_once(&self) -> Option<()> {
        let round = |origin| async move { self.grant_all(self.prepare(origin).await?).await };
        join_all(Slot::ALL.map(round)).await.into_iter().flatten().next()
    }

    async fn replay(&self) -> Option<()> {
        let prepared = self.prepare(self.victim).await?;
        let prepare = self.sign(self.prepare_request(self.round(self.victim), self.victim)?)?;
        let grant = self.sign(self.grant_request(prepared, self.victim))?;
        let accepted = self.ask(self.victim, &grant).await?.status() == Status::AcceptedActive;
        let ready = self.ask(self.victim, &prepare).await?.status() == Status::Ready;
        let again = [
            self.ask(self.victim, &grant).await?.status(),
            self.ask(self.victim, &prepare).await?.status(),
        ];
        // A restart forgets the window, but the old messages then name another generation.
        if (accepted && again[0] == Status::AcceptedActive) || (ready && again[1] == Status::Ready)
        {
            journal::fail(format_args!("silo {} obeyed a replayed message", self.victim));
        }
        let mut old = self.prepare_request(self.round(self.victim), self.victim)?;
        old.stamp.sent_unix_ms -= 3_600_000 * 24;
        if self.ask(self.victim, &self.sign(old)?).await?.status() == Status::Ready {
            journal::fail(format_args!("silo {} obeyed a day-old message", self.victim));
        }
        Some(())
    }

    async fn forge(&self) -> Option<()> {
        let (victim, prepared) = (self.victim, self.prepare(self.victim).await?);
        let grant = self.sign(self.grant_request(prepared, victim))?.encode();
        let prepare = self.prepare_request(self.round(victim), victim)?;
        let mut elsewhere = prepare;
        elsewhere.round.terms.scope = Digest::from_bytes(self.host.random());
        let key = self.world.seat(victim).config.clone()?.peer_key;
        let other_key = Authenticator::new(&self.host.random::<32>(), self.terms.scope).ok()?;
        let other_scope = Authenticator::new(&*key, elsewhere.round.terms.scope).ok()?;
        let mut forgeries = vec![
            (victim, other_key.sign(prepare).ok()?.encode()),
            (victim, other_scope.sign(elsewhere).ok()?.encode()),
            (victim.peers()[0], grant.clone()),
            (victim, grant[..grant.len() - 1].to_vec()),
        ];
        for _ in 0..4 {
            let mut bytes = grant.clone();
            bytes[usize::from(u16::from_le_bytes(self.host.random())) % grant.len()] ^= 1;
            forgeries.push((victim, bytes));
        }
        for (origin, bytes) in forgeries {
            let Some(reply) = self.deliver(origin, victim, bytes).await else { continue };
            match Message::decode(&reply) {
                Ok(Message::Flat(_)) => journal::reach("flat rejection"),
                other => journal::fail(format_args!("silo {victim} told a forger {other:?}")),
            }
        }
        self.grant_all(prepared).await
    }

    async fn late_grant(&self, at: Duration) -> Option<()> {
        let prepared = self.prepare(self.victim).await?;
        time::until(at).await;
        self.grant_all(prepared).await
    }

    async fn revoke(&self) -> Option<()> {
        let first = self.prepare(self.victim).await?;
        // The revoke overtakes the grant here. The other two never get it, and accept theirs.
        self.revoke_at_victim(first.cohort.round(), first).await?;
        self.grant_all(first).await?;
        for with_challenge in [false, true] {
            let granted = self.prepare(self.victim).await?;
            self.grant_all(granted).await?;
            let named = if with_challenge { self.prepare(self.victim).await? } else { granted };
            self.revoke_at_victim(named.cohort.round(), granted).await?;
            self.revoke_at_victim(named.cohort.round(), granted).await?;
            self.grant_all(granted).await?;
        }
        Some(())
    }

    async fn other_policy(&self) -> Option<()> {
        let mut round = self.round(self.victim);
        round.terms.policy = Digest::from_bytes(self.host.random());
        let prepare = self.sign(self.prepare_request(round, self.victim)?)?;
        if self.ask(self.victim, &prepare).await?.status() == Status::Ready {
            journal::fail(format_args!(
                "silo {} is ready under a policy that it lacks",
                self.victim
            ));
        }
        Some(())
    }

    async fn flood(&self) -> Option<()> {
        let request = || async {
            let prepare = self.prepare_request(self.round(self.victim), self.victim)?;
            self.ask(self.victim, &self.sign(prepare)?).await
        };
        // The first wave is wider than a silo admits.
        for width in [8].into_iter().chain([4; FLOOD / 4]) {
            if time::now() < self.world.storm_end() {
                join_all((0..width).map(|_| request())).await;
            }
        }
        // A full window stays shut for 61 s, which is longer than the calm period.
        super::stop(self.world, self.victim);
        Some(())
    }

    async fn prepare(&self, origin: Slot) -> Option<Prepared> {
        let round = self.round(origin);
        let proof = |target| async move {
            match self.ask(target, &self.sign(self.prepare_request(round, target)?)?).await? {
                PrepareOutcome::Ready(proof) => Some(proof),
                PrepareOutcome::Refused(_) => None,
            }
        };
        let proofs: Option<Vec<_>> = join_all(Slot::ALL.map(proof)).await.into_iter().collect();
        let cohort = Cohort::new(proofs?.try_into().ok()?).ok()?;
        Some(Prepared { cohort, grant: self.host.new_id() })
    }

    async fn grant_all(&self, prepared: Prepared) -> Option<()> {
        let grant = |target| async move {
            self.ask(target, &self.sign(self.grant_request(prepared, target))?).await
        };
        join_all(Slot::ALL.map(grant)).await.into_iter().flatten().next().map(drop)
    }

    async fn revoke_at_victim(
        &self,
        round: Round,
        Prepared { cohort, grant }: Prepared,
    ) -> Option<()> {
        let target = cohort.proof(self.victim).binding;
        let revoke = self.sign(RevokeRequest { round, target, grant, stamp: self.stamp() })?;
        self.ask(self.victim, &revoke).await.map(drop)
    }

    fn round(&self, origin: Slot) -> Round {
        Round { terms: self.terms, origin, session: self.host.new_id(), nonce: self.host.new_id() }
    }

    fn prepare_request(&self, round: Round, target: Slot) -> Option<PrepareRequest> {
        let generation = self.world.status(target)?.generation;
        let address = SiloAddress::new(network::address(target), generation).ok()?;
        Some(PrepareRequest { round, target, address, stamp: self.stamp() })
    }

    fn grant_request(&self, Prepared { cohort, grant }: Prepared, target: Slot) -> GrantRequest {
        GrantRequest { cohort, target, grant, stamp: self.stamp() }
    }

    fn stamp(&self) -> Stamp {
        let wall = self.world.machine(self.victim).clocks.wall(time::now());
        Stamp { nonce: self.host.new_id(), sent_unix_ms: wall.as_millis() as i64 }
    }

    fn sign<T: Body>(&self, body: T) -> Option<Signed<T>> {
        self.authenticator.sign(body).ok().map(|signed| *signed)
    }

    async fn ask<Q: Request>(&self, target: Slot, request: &Signed<Q>) -> Option<Q::Outcome> {
        let reply = self.deliver(request.origin(), target, request.encode()).await?;
        self.authenticator.outcome(request, &reply)
    }

    async fn deliver(&self, origin: Slot, target: Slot, bytes: Vec<u8>) -> Option<Vec<u8>> {
        let running =
            self.world.running(target).filter(|_| time::now() <= self.world.storm_end())?;
        running
            .run("meddler", |silo| async move { silo.handle_control(origin, &bytes).await })
            .await?
    }
}
