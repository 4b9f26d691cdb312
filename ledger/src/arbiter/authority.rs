//! The arbiter's boots and epochs, and the evidence that its state has not gone back.

use serde::{Deserialize, Serialize};

use super::{ClockRef, Reason};
use crate::canonical::hash;
use crate::{Count, Digest};

/// Whether an arbiter admits commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Mode {
    /// It has yet to boot, or to hear that its epoch is durable.
    Unarmed,
    /// It admits commands.
    Armed,
    /// Its state was rolled back, so it may have forgotten commands. No boot ends this.
    Safe,
}

/// How far an arbiter has come. A copy kept elsewhere exposes a rollback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    /// The authority epoch.
    pub epoch: Count,
    /// The commands admitted in that epoch.
    pub admitted: Count,
    /// A hash chain over every boot and admission.
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Authority {
    pub mode: Mode,
    pub clock: ClockRef,
    pub anchor: Anchor,
    /// The highest epoch that a witness has shown, which the next boot must pass.
    witnessed: Count,
    /// Whether a boot awaits the word that it is durable.
    booting: bool,
}

impl Authority {
    pub fn new(tick_rate: u64) -> Self {
        let anchor = Anchor { epoch: Count(0), admitted: Count(0), digest: Digest([0; 32]) };
        let clock = ClockRef::new("", "", Count(tick_rate), anchor);
        Self { mode: Mode::Unarmed, clock, anchor, witnessed: Count(0), booting: false }
    }

    pub fn boot(&mut self, arbiter_id: &str, boot_id: &str, witness: Option<Anchor>) -> Anchor {
        let place = |anchor: Anchor| (anchor.epoch, anchor.admitted);
        if let Some(witness) =
            witness.filter(|it| place(*it) >= place(self.anchor) && *it != self.anchor)
        {
            self.latch(witness.epoch);
        }
        let epoch = self.anchor.epoch.max(self.witnessed).0.saturating_add(1);
        let parts = [&self.anchor.digest.0[..], &epoch.to_be_bytes(), boot_id.as_bytes()];
        let digest = hash("ARBITER-BOOT", &parts);
        self.anchor = Anchor { epoch: Count(epoch), admitted: Count(0), digest };
        self.clock = ClockRef::new(arbiter_id, boot_id, self.clock.tick_rate, self.anchor);
        self.booting = self.mode != Mode::Safe;
        if self.booting {
            self.mode = Mode::Unarmed;
        }
        self.anchor
    }

    pub fn persisted(&mut self, anchor: Anchor) {
        if self.booting && anchor == self.anchor {
            (self.mode, self.booting) = (Mode::Armed, false);
        }
    }

    /// Latches, and says so, if this clock is of a boot that the arbiter has forgotten.
    pub fn witness(&mut self, clock: &ClockRef) -> bool {
        let own = &self.clock;
        let forgotten = clock.arbiter_id == own.arbiter_id
            && clock.authority_epoch >= own.authority_epoch
            && clock.arbiter_boot_id != own.arbiter_boot_id;
        if forgotten {
            self.latch(clock.authority_epoch);
        }
        forgotten
    }

    /// Ends the latch. The epoch that was in force stays void, so only a boot can arm.
    pub fn release(&mut self) {
        if self.mode == Mode::Safe {
            self.mode = Mode::Unarmed;
        }
    }

    pub fn latch(&mut self, epoch: Count) {
        (self.mode, self.booting) = (Mode::Safe, false);
        self.witnessed = self.witnessed.max(epoch);
    }

    pub fn record(&mut self, command: Digest) {
        self.anchor.admitted.0 += 1;
        self.anchor.digest = hash("ARBITER-ADMISSION", &[&self.anchor.digest.0, &command.0]);
    }

    pub fn check_armed(&self) -> Result<(), Reason> {
        match self.mode {
            Mode::Armed => Ok(()),
            Mode::Unarmed => Err(Reason::Unarmed),
            Mode::Safe => Err(Reason::Safe),
        }
    }
}
