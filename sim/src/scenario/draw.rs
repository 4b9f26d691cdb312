//! Draws a scenario from a seed.
//!
//! Most wrong answers need a hot cluster and then two or three faults within one promise. So the
//! storm is a series of plots with pauses between them, and not faults spread evenly over time.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{
    Ailment, Episode, Fault, Impostor, Links, Meddling, Scenario, Target, Unsynced, Weather,
};
use crate::workload::WORKLOADS;

/// With the calm period, a run lasts at least 60 s.
const STORM_MS: u64 = 45_000;

type Plot = fn(&mut Author);

const PLOTS: &[Plot] = &[
    Author::partition,
    Author::partition,
    Author::bad_weather,
    Author::race_the_margin,
    Author::crash,
    Author::restart_behind_a_partition,
    Author::blackout,
    Author::pause,
    Author::starve,
    Author::sick_disk,
    Author::lagging_apply,
    Author::long_outage,
    Author::bad_clock,
    Author::change_policy,
    Author::meddle,
    Author::meddle,
    Author::hand_over,
    Author::impostor,
    Author::impostor,
];

impl Scenario {
    /// The scenario that `seed` stands for.
    pub fn draw(seed: u64) -> Self {
        let (workloads, episodes) = Default::default();
        let blank = Self { seed, tick_ms: 10, storm_ms: STORM_MS, workloads, episodes };
        let mut rng = blank.stream("scenario");
        // Each step costs time even when nothing happens, so most runs take long ones.
        let tick_ms = match rng.random_range(0..50) {
            0 => 1,
            1..6 => 4,
            _ => 10,
        };
        let chosen = WORKLOADS
            .iter()
            .filter(|workload| blank.stream(workload.name).random_ratio(workload.percent, 100));
        let workloads = chosen.map(|workload| workload.name.to_owned()).collect();

        // A run repeats a few plots, so that their rare mixes come up.
        let count = rng.random_range(2..=8);
        let plots: Vec<Plot> = PLOTS.sample(&mut rng, count).copied().collect();
        let now = rng.random_range(0..3000);
        let mut author = Author { rng, now, cast: ROLES, episodes: Vec::new() };
        while author.now < STORM_MS - 1000 {
            author.cast.shuffle(&mut author.rng);
            author.pick(&plots)(&mut author);
            author.now += match author.rng.random_range(0..4) {
                0 => author.rng.random_range(0..600),
                _ => author.rng.random_range(2500..9000),
            };
        }
        author.episodes.sort_by_key(|episode| episode.at_ms);
        Self { tick_ms, workloads, episodes: author.episodes, ..blank }
    }
}

const ROLES: [Target; 3] = [Target::Leader, Target::FirstFollower, Target::SecondFollower];

struct Author {
    rng: ChaCha8Rng,
    now: u64,
    /// The three silos, in the order in which the current plot uses them.
    cast: [Target; 3],
    episodes: Vec<Episode>,
}

impl Author {
    fn partition(&mut self) {
        let period = self.within(30, 900);
        let weather =
            self.pick(&[Weather::Cut, Weather::Cut, Weather::Held, Weather::Flapping(period)]);
        let (links, span) = (self.links(), self.span());
        self.add(0, span, self.cast[0], Fault::Links(links, weather));
    }

    fn bad_weather(&mut self) {
        let span = self.within(1000, 6000);
        for _ in 0..self.within(1, 3) {
            let (loss, late) = (self.within(2, 40) as u32, self.within(10, 400));
            let weather = self.pick(&[
                Weather::Loss(loss),
                Weather::Delay(late),
                Weather::Reorder(late),
                Weather::Duplicate(late * 5),
            ]);
            let (target, links) = (self.pick(&[self.cast[0], Target::All]), self.links());
            self.add(0, span, target, Fault::Links(links, weather));
        }
    }

    /// A follower with the slowest legal clock is cut off from peers with the fastest.
    fn race_the_margin(&mut self) {
        let holder = self.pick(&ROLES[1..]);
        for target in ROLES {
            self.add(0, 0, target, Fault::Drift(if target == holder { -100 } else { 100 }));
        }
        if self.rng.random() {
            // Promises that come late, while asks stay prompt.
            let delay = Weather::Delay(self.within(60, 200));
            self.add(200, 1000, holder, Fault::Links(Links::Inbound, delay));
        }
        self.add(1000, 1000, holder, Fault::Links(Links::All, Weather::Cut));
    }

    fn crash(&mut self) {
        let down = if self.rng.random() { 0 } else { self.span() };
        let crash = self.some_crash();
        self.add(0, down, self.cast[0], crash);
        if self.rng.random_ratio(1, 3) {
            let (after, target) = (down + self.within(20, 1500), self.pick(&ROLES));
            let crash = self.some_crash();
            self.add(after, 0, target, crash);
        }
    }

    /// A silo forgets its promises while their holder cannot hear of it.
    fn restart_behind_a_partition(&mut self) {
        let (span, after, unsynced) = (self.within(800, 2000), self.within(0, 40), self.unsynced());
        self.add(0, span, self.cast[0], Fault::Links(Links::All, Weather::Cut));
        self.add(after, 0, self.cast[1], Fault::Crash(unsynced));
    }

    /// All three die. One comes back first, and is alone for a while.
    fn blackout(&mut self) {
        let alone = self.span();
        for (target, down) in self.cast.into_iter().zip([0, alone, alone + self.within(0, 2000)]) {
            let crash = self.some_crash();
            self.add(0, down, target, crash);
        }
    }

    fn pause(&mut self) {
        let (span, most) = (self.span(), self.within(5, 800));
        let ailment = [Ailment::Paused, Ailment::Stutter(most)][self.within(0, 1) as usize].clone();
        self.add(0, span, self.cast[0], Fault::Machine(ailment));
    }

    /// Some tasks stop while readers go on, with or without a partition.
    fn starve(&mut self) {
        let span = self.within(700, 4000);
        for _ in 0..self.within(1, 3) {
            let kind = self.within(0, 999) as usize;
            self.add(0, span, self.cast[0], Fault::Starve(kind));
        }
        if self.rng.random() {
            self.add(0, span, self.cast[0], Fault::Links(Links::All, Weather::Cut));
        }
    }

    fn sick_disk(&mut self) {
        let ailments = [
            Ailment::SlowDisk(self.within(5, 400)),
            Ailment::StuckDisk,
            Ailment::FailingDisk,
            Ailment::FailingSync,
            Ailment::FullDisk,
        ];
        let (ailment, span) = (ailments[self.within(0, 4) as usize].clone(), self.span());
        let target = self.pick(&[self.cast[0], self.cast[0], self.cast[0], Target::All]);
        self.add(0, span, target, Fault::Machine(ailment));
        if self.rng.random_ratio(1, 3) {
            let (after, unsynced) = (span + self.within(0, 1500), self.unsynced());
            self.add(after, 0, Target::All, Fault::Crash(unsynced));
        }
    }

    /// A follower hears its peers' promises long before it holds the leader's entries.
    fn lagging_apply(&mut self) {
        let (target, span) = (self.pick(&ROLES[1..]), self.within(2000, 5000));
        let ailment = match self.within(0, 2) {
            0 => Ailment::SlowDisk(self.within(50, 500)),
            1 => Ailment::Stutter(self.within(20, 120)),
            _ => Ailment::Starved("raft".into()),
        };
        self.add(0, span, target, Fault::Machine(ailment));
    }

    /// One silo is out for long enough to lose its permit and to need a snapshot.
    fn long_outage(&mut self) {
        let faults = [
            Fault::Crash(self.unsynced()),
            Fault::Links(Links::All, Weather::Cut),
            Fault::Machine(Ailment::Paused),
            Fault::Machine(Ailment::StuckDisk),
        ];
        let (fault, span) = (faults[self.within(0, 3) as usize].clone(), self.within(5000, 17_000));
        self.add(0, span, self.cast[0], fault);
        self.now += span;
        if self.rng.random() {
            let (after, changes) = (self.within(0, 300), self.within(0, 12) as u32);
            self.add(after, 0, self.cast[0], Fault::CrashInJob(Unsynced::Torn, changes));
        }
    }

    fn bad_clock(&mut self) {
        let sign = self.pick(&[-1, 1]);
        match self.within(0, 3) {
            0 => {
                for target in ROLES {
                    let drift = self.rng.random_range(-100..=100);
                    self.add(0, 0, target, Fault::Drift(drift));
                }
            }
            1 => {
                let span = self.within(500, 7000);
                self.add(0, span, self.cast[0], Fault::Machine(Ailment::WideSamples));
            }
            _ => {
                let step = sign * self.pick(&[40, 200, 300, 2000, 25_000, 45_000, 3_600_000]);
                self.add(0, 0, self.cast[0], Fault::WallStep(step));
                if self.rng.random_ratio(3, 4) {
                    // The operator restarts the silo, whose guard has closed.
                    let after = self.within(2000, 8000);
                    self.add(after, 0, self.cast[0], Fault::Stop);
                }
            }
        }
    }

    /// The policy changes, while one silo cannot apply the change or another coordinator is at work.
    fn change_policy(&mut self) {
        let (local_reads, span) = (self.rng.random(), self.span());
        self.add(100, span, self.cast[0], Fault::Policy { local_reads });
        match self.within(0, 2) {
            0 => self.add(0, span, self.cast[1], Fault::Machine(Ailment::StuckDisk)),
            1 => self.add(0, span, self.cast[1], Fault::Links(Links::Inbound, Weather::Cut)),
            _ => self.add(400, 0, self.cast[1], Fault::Meddle(Meddling::SecondCoordinator)),
        }
    }

    fn meddle(&mut self) {
        use Meddling::*;
        let meddling =
            self.pick(&[SecondCoordinator, Replay, Forge, LateGrant, Revoke, OtherPolicy, Flood]);
        let span = if meddling == LateGrant { self.pick(&[500, 4000, 11_500]) } else { 0 };
        self.add(0, span, self.cast[0], Fault::Meddle(meddling));
    }

    /// A silo stops in good order, perhaps when its successor cannot be reached.
    fn hand_over(&mut self) {
        let (target, span) = (self.pick(&[Target::Leader, self.cast[0]]), self.span());
        self.add(50, span, target, Fault::Stop);
        if self.rng.random() {
            let heir = self.pick(&ROLES[1..]);
            self.add(0, span, heir, Fault::Links(Links::All, Weather::Cut));
        }
    }

    fn impostor(&mut self) {
        use Impostor::*;
        let kinds =
            [ForeignKey, ForeignScope, ForeignIncarnation, ForeignCluster, Wiped, Empty, OldCopy];
        let (fault, span) = match self.within(0, 3) {
            0 => (Fault::Rejoin, self.span()),
            _ => (Fault::Impostor(self.pick(&kinds)), self.pick(&[3000, 9000, STORM_MS])),
        };
        // Once a run: three copies can outlive the loss of one disk, but not of two.
        let lost = |episode: &Episode| matches!(episode.fault, Fault::Impostor(_) | Fault::Rejoin);
        if !self.episodes.iter().any(lost) {
            self.add(0, span, self.cast[0], fault);
        }
    }

    fn add(&mut self, after: u64, span: u64, target: Target, fault: Fault) {
        let at_ms = self.now + after;
        if at_ms < STORM_MS {
            let for_ms = span.min(STORM_MS - at_ms);
            self.episodes.push(Episode { at_ms, for_ms, target, fault });
        }
    }

    /// Shorter than a promise, about as long, or much longer.
    fn span(&mut self) -> u64 {
        let (least, most) = self.pick(&[(50, 500), (500, 1500), (500, 1500), (1500, 7000)]);
        self.within(least, most)
    }

    fn some_crash(&mut self) -> Fault {
        let (unsynced, changes) = (self.unsynced(), self.within(0, 5) as u32);
        if self.rng.random() {
            Fault::Crash(unsynced)
        } else {
            Fault::CrashInJob(unsynced, changes)
        }
    }

    fn unsynced(&mut self) -> Unsynced {
        self.pick(&[Unsynced::Cached, Unsynced::Lost, Unsynced::Torn])
    }

    fn links(&mut self) -> Links {
        use Links::*;
        self.pick(&[All, All, Outbound, Inbound, WithNext, ToNext, FromNext])
    }

    fn within(&mut self, least: u64, most: u64) -> u64 {
        self.rng.random_range(least..=most)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }
}
