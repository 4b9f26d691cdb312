//! Leases, commands and dispositions. Fields under a digest stand in JCS order: see [`Canonical`](crate::Canonical).
#![allow(missing_docs, reason = "the fields are the specification's")]

use serde::{Deserialize, Serialize};

use super::{Anchor, Reason};
use crate::signed::statement;
use crate::{Count, Digest};

/// `AuthorityClockRef`: the clock of one boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClockRef {
    pub anti_rollback_state_digest: Digest,
    pub arbiter_boot_id: String,
    pub arbiter_id: String,
    pub authority_epoch: Count,
    pub clock_id: String,
    /// Ticks a second.
    pub tick_rate: Count,
}

impl ClockRef {
    pub(super) fn new(arbiter_id: &str, boot_id: &str, tick_rate: Count, anchor: Anchor) -> Self {
        Self {
            anti_rollback_state_digest: anchor.digest,
            arbiter_boot_id: boot_id.into(),
            arbiter_id: arbiter_id.into(),
            authority_epoch: anchor.epoch,
            clock_id: "ticks".into(),
            tick_rate,
        }
    }
}

/// What a function does about a gap in its controller's sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SequencePolicy {
    /// The command is rejected.
    StrictContiguous,
    /// The command is admitted, and those that it skips never will be. Fit only for a setpoint
    /// whose meaning depends on no earlier command.
    MonotonicSuperseding,
}

/// A controller's right to send one command, at one place in its sequence, until a tick.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Lease {
    pub authority_clock_ref: ClockRef,
    pub command_id: String,
    pub command_sequence: Count,
    pub controller_boot_id: String,
    pub controller_id: String,
    pub expires_tick: Count,
    pub issued_tick: Count,
    pub lease_id: String,
}

impl Lease {
    /// The command under this lease. It lasts as long as the lease, and names no frame or envelope.
    pub fn command(
        &self,
        function: &str,
        policy: SequencePolicy,
        target: &str,
        action: &str,
    ) -> CommandBody {
        let lease = self.clone();
        CommandBody {
            authority_epoch: lease.authority_clock_ref.authority_epoch,
            authority_clock_ref: lease.authority_clock_ref,
            command_id: lease.command_id,
            command_sequence: lease.command_sequence,
            controller_boot_id: lease.controller_boot_id,
            controller_id: lease.controller_id,
            envelope_ref: String::new(),
            expires_tick: lease.expires_tick,
            frame_ref: String::new(),
            function_id: function.into(),
            issued_tick: lease.issued_tick,
            lease_id: lease.lease_id,
            profile: Command::PROFILE.into(),
            sequence_policy: policy,
            setpoint_or_action: action.into(),
            target_selector: target.into(),
        }
    }

    pub(super) fn covers(&self, command: &CommandBody) -> bool {
        self.lease_id == command.lease_id
            && self.controller_boot_id == command.controller_boot_id
            && self.command_sequence == command.command_sequence
            && self.authority_clock_ref == command.authority_clock_ref
            && self.authority_clock_ref.authority_epoch == command.authority_epoch
            && self.issued_tick <= command.issued_tick
            && command.expires_tick <= self.expires_tick
    }
}

statement! {
    /// `ControlCommandV1_4`.
    Command { CommandBody, command_digest, controller_proof_ref } in SignedCommand.command,
    domain "CONTROL-COMMAND", profile "ControlCommandV1_4", known by command_id
}

/// What `commandDigest` covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandBody {
    pub authority_clock_ref: ClockRef,
    pub authority_epoch: Count,
    pub command_id: String,
    pub command_sequence: Count,
    pub controller_boot_id: String,
    pub controller_id: String,
    pub envelope_ref: String,
    pub expires_tick: Count,
    pub frame_ref: String,
    pub function_id: String,
    pub issued_tick: Count,
    pub lease_id: String,
    pub profile: String,
    pub sequence_policy: SequencePolicy,
    pub setpoint_or_action: String,
    pub target_selector: String,
}

statement! {
    /// `CommandDispositionV1_4`: whether a command was admitted and, apart from that, what came of it.
    Disposition { DispositionBody, disposition_digest, arbiter_proof_ref }
    in SignedDisposition.disposition,
    domain "COMMAND-DISPOSITION", profile "CommandDispositionV1_4", known by command_id
}

/// What `dispositionDigest` covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DispositionBody {
    pub admission_reason_codes: Vec<Reason>,
    pub admission_result: AdmissionResult,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admitted_at_tick: Option<Count>,
    pub command_digest: Digest,
    pub command_id: String,
    pub execution_evidence_refs: Vec<String>,
    pub execution_state: ExecutionState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub final_at_tick: Option<Count>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum AdmissionResult {
    Admitted,
    Rejected,
}

/// What came of a command. This is stored, so variants only get added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ExecutionState {
    /// It was rejected.
    NotExecuted,
    /// It was admitted, and has not ended. Every other state is final.
    Executing,
    Completed,
    Failed,
    Superseded,
}
