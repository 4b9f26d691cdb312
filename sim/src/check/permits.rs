//! Follows each silo's account of its control requests, and works out apart from the product what
//! permit it may hold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use trilease_control::clock::Moment;
use trilease_wire::Slot;

use crate::journal::{self, Event};

// The specification's numbers are repeated here, so that changing the product's fails the check.
const PREPARE_AGE: Duration = Duration::from_secs(10);
const LEASE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Permits {
    /// The silos that have given a proof in each round.
    proofs: BTreeMap<String, BTreeSet<Slot>>,
    silos: [Receiver; 3],
}

/// One process's part.
#[derive(Default)]
struct Receiver {
    sequence: u64,
    /// The latest challenge's round, and when it was prepared.
    challenge: Option<(String, Moment)>,
    /// The accepted grant, and when its lease must end.
    lease: Option<(String, Moment)>,
    revoked: BTreeSet<String>,
}

impl Permits {
    /// A new process holds nothing of the last one's.
    pub(crate) fn restart(&mut self, slot: Slot) {
        self.silos[slot.index()] = Receiver::default();
    }

    /// When the silo's permit must end, by its own clock.
    pub(crate) fn end(&self, slot: Slot) -> Moment {
        self.silos[slot.index()].lease.as_ref().map_or(Moment::ZERO, |(_, end)| *end)
    }

    pub(crate) fn audit(&mut self, event: &Event) -> Result<(), &'static str> {
        let number = |name| event.field(name).parse().map_err(|_| "an event lacks a number");
        if event.message == "permit" && event.field("held") == "true" {
            let within = Moment::from_nanos(number("expires")?) <= self.end(event.slot);
            return require(within, "a permit lasts past 15 s from its prepare, or its revoke");
        }
        if event.message != "request" {
            return Ok(());
        }
        let (round, grant) = (event.field("round"), event.field("grant"));
        let (status, now) = (event.field("status"), Moment::from_nanos(number("now")?));
        let silo = &mut self.silos[event.slot.index()];
        journal::reach(&format!("status {status}"));
        match event.field("op") {
            "prepare" if status == "Ready" => {
                let previous = std::mem::replace(&mut silo.sequence, number("sequence")?);
                silo.challenge = Some((round.to_owned(), now));
                self.proofs.entry(round.to_owned()).or_default().insert(event.slot);
                require(previous < silo.sequence, "a challenge's sequence did not grow")
            }
            "grant" => {
                let proofs = self.proofs.get(round).map_or(0, BTreeSet::len);
                require(proofs == 3, "a grant was made without three proofs of one round")?;
                if !status.starts_with("Accepted") {
                    return Ok(());
                }
                require(!silo.revoked.contains(grant), "a grant was accepted after its revoke")?;
                let challenge = silo.challenge.take().filter(|(of, _)| of == round);
                let (_, prepared) = challenge.ok_or("a grant did not answer the challenge")?;
                silo.lease = Some((grant.to_owned(), prepared + LEASE));
                require(now - prepared < PREPARE_AGE, "a grant was accepted 10 s after its prepare")
            }
            "revoke" => {
                journal::reach(&format!("revoke effect {}", event.field("effect")));
                if status == "Revoked" {
                    silo.revoked.insert(grant.to_owned());
                    silo.lease.take_if(|(held, _)| held == grant);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(otherwise)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Audits lines of the form `slot message name=value ...`, after three proofs of round `r`.
    fn audit(lines: &[&str]) -> Result<(), &'static str> {
        let proofs = Slot::ALL
            .map(|slot| format!("{slot} request op=prepare status=Ready round=r sequence=1 now=0"));
        let mut permits = Permits::default();
        proofs.iter().map(String::as_str).chain(lines.iter().copied()).try_for_each(|line| {
            let mut words = line.to_owned().leak().split(' ');
            let slot = Slot::ALL[words.next().unwrap().parse::<usize>().unwrap()];
            let message = words.next().unwrap().to_owned();
            let fields = words.map(|word| word.split_once('=').unwrap());
            let fields = fields.map(|(name, value)| (name, value.to_owned())).collect();
            permits.audit(&Event { time: Duration::ZERO, slot, target: "", message, fields })
        })
    }

    const GRANT: &str = "0 request op=grant status=AcceptedActive round=r grant=g now=9999999999";
    const REVOKE: &str = "0 request op=revoke status=Revoked round=r grant=g effect=Both now=1";
    const PERMIT: &str = "0 permit held=true expires=15000000000";

    #[test]
    fn a_round_at_the_edge_of_every_bound_passes() {
        assert_eq!(audit(&[GRANT, PERMIT, REVOKE]), Ok(()));
    }

    #[test]
    fn each_broken_rule_is_named() {
        let lone = "0 request op=prepare status=Ready round=s sequence=2 now=0";
        for (lines, rule) in [
            (&[lone, &GRANT.replace("=r", "=s")][..], "three proofs"),
            (&[lone, GRANT], "the challenge"),
            (&[lone, lone], "did not grow"),
            (&[REVOKE, GRANT], "after its revoke"),
            (&[&GRANT.replace("9999999999", "10000000000")], "10 s after"),
            (&[GRANT, "0 permit held=true expires=15000000001"], "past 15 s"),
            (&[GRANT, REVOKE, PERMIT], "its revoke"),
        ] {
            assert!(audit(lines).unwrap_err().contains(rule), "{rule}");
        }
    }
}
