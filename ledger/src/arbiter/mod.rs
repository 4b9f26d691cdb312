//! The arbiter (O8): it lets each command act at most once, in order, and only under a live lease.
//!
//! [`Arbiter`] has no I/O and no clock. Its driver stores it, tells it how many ticks have passed,
//! authenticates controllers, and carries out what it admits.
//!
//! ```
//! use trilease_ledger::arbiter::*;
//!
//! let mut arbiter = Arbiter::new(1000);
//! let anchor = arbiter.boot("gate", "boot-1", None);
//! // Store the arbiter durably, and the anchor somewhere that cannot roll back with it. Then:
//! arbiter.persisted(anchor);
//!
//! let lease = arbiter.lease("night-shift", "open-1", Retention::Long)?;
//! let policy = SequencePolicy::StrictContiguous;
//! let command = Command::seal(lease.command("door", policy, "north", "open"));
//! let Verdict::Admitted(execution) = arbiter.submit(&command, policy) else { unreachable!() };
//! // Store the arbiter again, open the door, and then:
//! let done = arbiter.finish(execution, Ending::Completed, vec!["sensor:open".into()]);
//!
//! assert_eq!(arbiter.submit(&command, policy), Verdict::Duplicate(done));
//! # Ok::<(), Reason>(())
//! ```

mod authority;
mod controllers;
mod object;
mod reason;

use serde::{Deserialize, Serialize};

use self::authority::Authority;
pub use self::authority::{Anchor, Mode};
use self::controllers::{Controllers, Decision};
pub use self::controllers::{MAX_COMMANDS, Retention};
pub use self::object::{AdmissionResult, ClockRef, ExecutionState, Lease, SequencePolicy};
pub use self::object::{Command, CommandBody, SignedCommand};
pub use self::object::{Disposition, DispositionBody, SignedDisposition};
pub use self::reason::Reason;
use crate::Count;
use crate::canonical::{Canonical, derive_id};

/// How long a lease lasts: many times a failover, and too short to outlive its purpose.
pub const LEASE_SECONDS: u64 = 30;

/// Decides which commands may act. Its serialized form is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arbiter {
    authority: Authority,
    tick: u64,
    leases_given: u64,
    controllers: Controllers,
}

/// What becomes of a command.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// Carry it out, once the arbiter's new state is as durable as the effect will be.
    Admitted(Execution),
    /// It was decided before. Do nothing.
    Duplicate(Disposition),
    /// It has no effect, now or later.
    Rejected(Disposition),
}

/// The right to carry out one command. Give it back to [`Arbiter::finish`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Execution {
    controller: String,
    command: String,
    decision: Decision,
}

impl Execution {
    /// The controller that sent the command.
    pub fn controller_id(&self) -> &str {
        &self.controller
    }

    /// The command's disposition while it executes.
    pub fn disposition(&self) -> Disposition {
        self.decision.disposition(&self.command)
    }
}

/// How an execution ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It had its effect.
    Completed,
    /// It could not be carried out.
    Failed,
    /// A later command took its place before it was complete.
    Superseded,
}

impl Arbiter {
    /// An arbiter that has never booted, whose clock has `tick_rate` ticks a second.
    pub fn new(tick_rate: u64) -> Self {
        let (authority, controllers) = (Authority::new(tick_rate), Controllers::default());
        Self { authority, tick: 0, leases_given: 0, controllers }
    }

    /// Begins a new authority epoch, which voids every lease. It admits nothing before
    /// [`persisted`](Self::persisted). `witness` is the last anchor that was kept elsewhere: a state
    /// that has not come as far was rolled back, and latches [`Mode::Safe`].
    pub fn boot(&mut self, arbiter_id: &str, boot_id: &str, witness: Option<Anchor>) -> Anchor {
        self.authority.boot(arbiter_id, boot_id, witness)
    }

    /// Says that the state with this anchor is durable. That arms it, unless it is SAFE or has
    /// booted again since.
    pub fn persisted(&mut self, anchor: Anchor) {
        self.authority.persisted(anchor);
    }

    /// Latches [`Mode::Safe`], for a driver that knows of a rollback by its own means.
    pub fn latch_safe(&mut self) {
        self.authority.latch(self.anchor().epoch);
    }

    /// An operator's word that the rollback has been looked into. A boot must follow.
    pub fn release_safe(&mut self) {
        self.authority.release();
    }

    /// Lets time pass.
    pub fn advance(&mut self, ticks: u64) {
        self.tick = self.tick.saturating_add(ticks);
    }

    /// Whether it admits commands.
    pub fn mode(&self) -> Mode {
        self.authority.mode
    }

    /// The clock of this boot.
    pub fn clock(&self) -> &ClockRef {
        &self.authority.clock
    }

    /// How far it has come. It moves with each boot and each admission.
    pub fn anchor(&self) -> Anchor {
        self.authority.anchor
    }

    /// Gives a controller the sequence and the lease for a command. Asking again for the same
    /// command gives the same lease, for as long as that is live or the command stands admitted.
    pub fn lease(
        &mut self,
        controller_id: &str,
        command_id: &str,
        retention: Retention,
    ) -> Result<Lease, Reason> {
        let controller = self.controllers.get(controller_id);
        let step = controller.and_then(|controller| controller.step(command_id));
        if let Some(step) = step.filter(|step| step.is_admitted()) {
            return Ok(step.lease.clone());
        }
        self.authority.check_armed()?;
        if controller.is_some_and(|controller| controller.fenced) {
            return Err(Reason::Fenced);
        }
        let undecided = step.filter(|step| step.decision.is_none());
        if let Some(step) = undecided.filter(|step| self.check_live(&step.lease).is_ok()) {
            return Ok(step.lease.clone());
        }
        let sequence = match (controller, step) {
            (_, Some(step)) => step.lease.command_sequence,
            (Some(controller), None) => controller.next_sequence()?,
            (None, None) => Count(1),
        };
        let clock = self.clock().clone();
        let parts = [clock.arbiter_boot_id.as_bytes(), &self.leases_given.to_be_bytes()];
        let lease_id = derive_id("LEASE-ID", &parts);
        let length = clock.tick_rate.0.saturating_mul(LEASE_SECONDS);
        let lease = Lease {
            controller_id: controller_id.into(),
            controller_boot_id: controller.map_or(&lease_id, |it| &it.boot_id).clone(),
            command_id: command_id.into(),
            command_sequence: sequence,
            lease_id,
            authority_clock_ref: clock,
            issued_tick: Count(self.tick),
            expires_tick: Count(self.tick.saturating_add(length)),
        };
        self.leases_given += 1;
        self.controllers.grant(lease.clone(), self.leases_given, retention);
        Ok(lease)
    }

    /// Decides on a command. `policy` is the one that the driver has fixed for its function.
    pub fn submit(&mut self, command: &Command, policy: SequencePolicy) -> Verdict {
        let (digest, tick) = (command.command_digest, self.tick);
        let rejected = |reason| {
            let decision = Decision::rejected(digest, reason, tick);
            Verdict::Rejected(decision.disposition(&command.command_id))
        };
        if command.profile != Command::PROFILE || command.body.digest() != digest {
            return rejected(Reason::Malformed);
        }
        let controller = self.controllers.get(&command.controller_id);
        let step = controller.and_then(|controller| controller.step(&command.command_id));
        let earlier = step.and_then(|step| step.decision.as_ref());
        if let Some(earlier) = earlier.filter(|earlier| earlier.digest == digest) {
            return Verdict::Duplicate(earlier.disposition(&command.command_id));
        }
        if self.authority.witness(&command.authority_clock_ref) {
            return rejected(Reason::Safe);
        }
        // A lease that was replaced speaks for nobody, so the late first attempt of an honest retry
        // is no equivocation.
        let Some(controller) = controller.filter(|it| it.holds(&command.lease_id)) else {
            return rejected(Reason::NoLease);
        };
        if controller.has_decided_on(command) {
            self.controllers.fence(&command.controller_id);
            return rejected(Reason::Equivocation);
        }
        let Some(step) = step.filter(|step| step.lease.covers(command)) else {
            return rejected(Reason::NoLease);
        };
        let admission = (self.authority.check_armed())
            .and_then(|()| controller.check_turn(command, policy))
            .and_then(|()| self.check_live(&step.lease))
            .and_then(|()| self.check_ticks(command))
            .and_then(|()| self.controllers.check_rank(controller, command));
        // A rejection is kept too, so that a copy which is still on its way cannot act after it.
        let decision = match admission {
            Ok(()) => Decision::admitted(digest, tick),
            Err(reason) => Decision::rejected(digest, reason, tick),
        };
        self.controllers.decide(command, decision.clone());
        admission.map_or_else(rejected, |()| {
            self.authority.record(digest);
            let (controller, command) = (command.controller_id.clone(), command.command_id.clone());
            Verdict::Admitted(Execution { controller, command, decision })
        })
    }

    /// Records how an execution ended, and gives the final disposition.
    pub fn finish(
        &mut self,
        execution: Execution,
        ending: Ending,
        evidence: Vec<String>,
    ) -> Disposition {
        let Execution { controller, command, mut decision } = execution;
        let state = match ending {
            Ending::Completed => ExecutionState::Completed,
            Ending::Failed => ExecutionState::Failed,
            Ending::Superseded => ExecutionState::Superseded,
        };
        let kept = self.controllers.decision_mut(&controller, &command);
        let decision = kept.filter(|kept| kept.digest == decision.digest).unwrap_or(&mut decision);
        decision.finish(state, evidence, self.tick);
        decision.disposition(&command)
    }

    /// A command's disposition as it stands, while its controller is remembered.
    pub fn disposition(&self, controller_id: &str, command_id: &str) -> Option<Disposition> {
        let step = self.controllers.get(controller_id)?.step(command_id)?;
        Some(step.decision.as_ref()?.disposition(command_id))
    }

    fn check_live(&self, lease: &Lease) -> Result<(), Reason> {
        Reason::StaleEpoch.unless(lease.authority_clock_ref == *self.clock())?;
        Reason::Expired.unless(self.tick < lease.expires_tick.0)
    }

    fn check_ticks(&self, command: &Command) -> Result<(), Reason> {
        Reason::Malformed.unless(command.issued_tick.0 <= self.tick)?;
        Reason::Expired.unless(self.tick < command.expires_tick.0)
    }
}
