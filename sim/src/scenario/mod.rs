//! What happens in a run, as plain data. A failing scenario is saved as JSON and kept as a test.

mod draw;

use std::time::Duration;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

pub use crate::machine::{Ailment, Unsynced};
pub use crate::network::Weather;
use crate::time::ms;

/// One run: a storm of faults under load, then a calm period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// Decides all that the other fields leave open: keys, ids, lost packets, clients' choices.
    pub seed: u64,
    /// The simulator's step, and so the least time that a message takes. From 1 to 10.
    pub tick_ms: u64,
    /// When the storm ends. Every episode is over by then.
    pub storm_ms: u64,
    /// The names of the workloads that run.
    pub workloads: Vec<String>,
    /// The faults.
    pub episodes: Vec<Episode>,
}

/// One fault, from its start to its repair.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Episode {
    /// When it starts.
    pub at_ms: u64,
    /// How long it lasts.
    pub for_ms: u64,
    /// Which silos it strikes.
    pub target: Target,
    /// What it does to them.
    pub fault: Fault,
}

/// Silos, named by what they are when a fault starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// The latest silo to have been elected.
    Leader,
    /// The follower with the lower slot.
    FirstFollower,
    /// The follower with the higher slot.
    SecondFollower,
    /// All three.
    All,
}

/// Something that goes wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// Some of the silo's links are under bad weather.
    Links(Links, Weather),
    /// The silo's machine is unwell.
    Machine(Ailment),
    /// One kind of task does not run: this one, counting round the kinds that the silo has.
    Starve(usize),
    /// The process dies, and starts again when the episode ends.
    Crash(Unsynced),
    /// The same, but inside a disk job, after this many more changes to the disk.
    CrashInJob(Unsynced, u32),
    /// The process stops in good order, and starts again when the episode ends.
    Stop,
    /// From now on both clocks run this many thousandths fast. From -100 to 100.
    Drift(i32),
    /// The wall clock steps by this many milliseconds, for good.
    WallStep(i64),
    /// The silo is asked to change the policy, and to turn local reads off or on.
    Policy {
        /// Whether local reads stay on until the episode ends.
        local_reads: bool,
    },
    /// The silo gets control messages that its coordinator did not send, or not then.
    Meddle(Meddling),
    /// The silo restarts as something that its peers must refuse, until the episode ends.
    Impostor(Impostor),
    /// The silo loses its disk, and rejoins with a new one when the episode ends.
    Rejoin,
}

/// Which of a silo's links a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Links {
    /// Both directions, with both peers.
    All,
    /// From it to both peers.
    Outbound,
    /// From both peers to it.
    Inbound,
    /// Both directions, with the peer in the next slot.
    WithNext,
    /// From it to the peer in the next slot.
    ToNext,
    /// From the peer in the next slot to it.
    FromNext,
}

/// What a party that holds the cluster's secrets, or has recorded its traffic, sends to a silo.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meddling {
    /// Whole rounds from all three slots at once, beside those of the real coordinator.
    SecondCoordinator,
    /// A round, then each of its messages again.
    Replay,
    /// Messages with a wrong key, scope, origin, proof or byte.
    Forge,
    /// A round whose grants wait until the episode ends.
    LateGrant,
    /// A round whose revoke overtakes its grant at this silo, and never reaches the others.
    Revoke,
    /// A round under another policy.
    OtherPolicy,
    /// More messages than the replay window holds.
    Flood,
}

/// What is wrong with a silo that must be refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Impostor {
    /// It has another peer key.
    ForeignKey,
    /// It has another promise duration, and so another scope.
    ForeignScope,
    /// It has another incarnation.
    ForeignIncarnation,
    /// It has all the secrets and data of another cluster.
    ForeignCluster,
    /// Its data is as `init` left it.
    Wiped,
    /// Its data directory is empty.
    Empty,
    /// Its data is a backup from before its last start.
    OldCopy,
}

impl Scenario {
    /// A stream of randomness for one purpose, which no other purpose's draws disturb.
    pub(crate) fn stream(&self, purpose: &str) -> ChaCha8Rng {
        let mut key = [0; 32];
        key[..8].copy_from_slice(&self.seed.to_le_bytes());
        key[8..].iter_mut().zip(purpose.bytes()).for_each(|(byte, letter)| *byte = letter);
        ChaCha8Rng::from_seed(key)
    }

    /// Says why a scenario from a file cannot be run.
    pub fn validate(&self) -> Result<(), String> {
        // Hosts take turns within a tick, so it must be less than the margin's slack of 12 ms.
        if !(1..=10).contains(&self.tick_ms) {
            return Err(format!("tick_ms is {}, not from 1 to 10", self.tick_ms));
        }
        if let Some(name) = self.workloads.iter().find(|name| crate::workload::find(name).is_none())
        {
            return Err(format!("there is no workload named {name:?}"));
        }
        self.episodes.iter().try_for_each(|episode| match episode.fault {
            _ if episode.at_ms.saturating_add(episode.for_ms) > self.storm_ms => {
                Err(format!("the episode at {} ms outlasts the storm", episode.at_ms))
            }
            Fault::Drift(drift) if !(-100..=100).contains(&drift) => {
                Err(format!("a drift of {drift} is not from -100 to 100"))
            }
            _ => Ok(()),
        })
    }

    /// JSON with one episode a line.
    pub fn to_json(&self) -> String {
        let head = serde_json::json!(Self { episodes: Vec::new(), ..self.clone() });
        let lines = self.episodes.iter().map(|episode| serde_json::json!(episode).to_string());
        let episodes = format!("\"episodes\":[\n  {}\n]", lines.collect::<Vec<_>>().join(",\n  "));
        head.to_string().replacen("\"episodes\":[]", &episodes, 1) + "\n"
    }
}

impl Episode {
    pub(crate) fn start(&self) -> Duration {
        ms(self.at_ms)
    }

    pub(crate) fn end(&self) -> Duration {
        ms(self.at_ms + self.for_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_drawn_scenario_is_valid_and_survives_json() {
        for scenario in (0..300).map(Scenario::draw) {
            assert_eq!(scenario.validate(), Ok(()));
            assert_eq!(serde_json::from_str::<Scenario>(&scenario.to_json()).unwrap(), scenario);
        }
    }

    #[test]
    fn a_scenario_outside_the_assumptions_is_refused_with_the_cause() {
        let mut scenario = Scenario::draw(0);
        scenario.episodes[0].fault = Fault::Drift(101);
        assert!(scenario.validate().unwrap_err().contains("drift of 101"));
        scenario.tick_ms = 0;
        assert!(scenario.validate().unwrap_err().contains("tick_ms"));
    }
}
