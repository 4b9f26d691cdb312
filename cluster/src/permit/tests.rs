//! Three sets of actors, joined by function calls, under tokio's paused clock.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use trilease_wire::{Message, SiloAddress, Slot, policy_hash, scope_hash};
use uuid::Uuid;

use super::*;
use crate::host::{Clock, Entropy, Moment};

const LEADER: Slot = Slot::ALL[0];
const FOLLOWER: Slot = Slot::ALL[1];

/// One silo's surroundings, with switches for its faults.
struct Rig {
    born: Instant,
    wall_step_ms: AtomicU64,
    entropy: Arc<dyn Entropy>,
    entropy_panics: AtomicBool,
    publish_panics: AtomicBool,
    silent: watch::Sender<bool>,
    situation: watch::Sender<Situation>,
    published: Mutex<Vec<PermitState>>,
    requests: Mutex<Vec<Vec<u8>>>,
    permits: Mutex<Weak<Permits>>,
}

impl Clock for Rig {
    fn now(&self) -> Moment {
        Moment::ZERO + self.born.elapsed()
    }

    fn wall(&self) -> Duration {
        self.born.elapsed() + Duration::from_millis(self.wall_step_ms.load(SeqCst))
    }
}

impl Entropy for Rig {
    fn fill(&self, out: &mut [u8]) {
        assert!(!self.entropy_panics.swap(false, SeqCst), "a fault that the test injected");
        self.entropy.fill(out);
    }
}

struct Link([Arc<Rig>; 3], Slot);

impl ControlLink for Link {
    fn call(&self, to: Slot, request: Vec<u8>) -> BoxFuture<'static, io::Result<Vec<u8>>> {
        let (rig, origin) = (Arc::clone(&self.0[to.index()]), self.1);
        Box::pin(async move {
            rig.requests.lock().push(request.clone());
            rig.silent.subscribe().wait_for(|silent| !silent).await.unwrap();
            let permits = rig.permits.lock().upgrade().ok_or(io::ErrorKind::NotConnected)?;
            Ok(permits.handle(origin, &request).await.unwrap())
        })
    }
}

fn binding(slot: Slot) -> Binding {
    let id = Uuid::from_u128(1 + slot.index() as u128);
    let address = SiloAddress::new(([127, 0, 0, 1], slot.index() as u16).into(), 1).unwrap();
    Binding { slot, node_id: id, incarnation: Uuid::max(), address, runtime_id: id }
}

struct Trio {
    rigs: [Arc<Rig>; 3],
    permits: Vec<Arc<Permits>>,
}

impl Trio {
    /// Starts three silos, and lets the first round finish.
    async fn start() -> Self {
        let system = Host::system(tempfile::tempdir().unwrap().path());
        let peer = |slot| Peer { binding: binding(slot), started: true, draining: false };
        let rigs = Slot::ALL.map(|own| {
            Arc::new(Rig {
                born: Instant::now(),
                wall_step_ms: 0.into(),
                entropy: Arc::clone(&system.entropy),
                entropy_panics: false.into(),
                publish_panics: false.into(),
                silent: watch::Sender::new(false),
                situation: watch::Sender::new(Situation {
                    leader: Some(LEADER),
                    leadership: (own == LEADER).then_some(1),
                    policy_hash: policy_hash(0, false, &[""; 0], true),
                    policy_revision: 1,
                    local_reads: true,
                    started: true,
                    draining: false,
                    peers: Slot::ALL.map(|slot| (slot != own).then(|| peer(slot))),
                }),
                published: Mutex::default(),
                requests: Mutex::default(),
                permits: Mutex::default(),
            })
        });
        let mut permits = Vec::new();
        for slot in Slot::ALL.into_iter().rev() {
            let (rig, scope) = (Arc::clone(&rigs[slot.index()]), scope_hash(Uuid::max(), 500));
            let setup = Setup {
                host: Host { clock: rig.clone(), entropy: rig.clone(), ..system.clone() },
                authenticator: Authenticator::new(&[7; 32], scope).unwrap(),
                scope,
                binding: binding(slot),
                situation: rig.situation.subscribe(),
                link: Arc::new(Link(rigs.clone(), slot)),
                publish: Box::new(move |permit| {
                    assert!(
                        !rig.publish_panics.swap(false, SeqCst),
                        "a fault that the test injected"
                    );
                    rig.published.lock().push(permit);
                }),
            };
            permits.insert(0, Arc::new(Permits::start(setup).await.unwrap()));
            *rigs[slot.index()].permits.lock() = Arc::downgrade(&permits[0]);
        }
        pass(100).await;
        Self { rigs, permits }
    }

    fn rig(&self, slot: Slot) -> &Rig {
        &self.rigs[slot.index()]
    }

    fn permits(&self, slot: Slot) -> &Permits {
        &self.permits[slot.index()]
    }

    fn permit(&self, slot: Slot) -> PermitState {
        *self.rig(slot).published.lock().last().unwrap()
    }

    fn revisions(&self) -> [Option<u64>; 3] {
        Slot::ALL.map(|slot| match self.permit(slot) {
            PermitState::Held { revision, .. } => Some(revision),
            PermitState::Absent(_) => None,
        })
    }

    fn change_policy(&self, slot: Slot) {
        self.rig(slot).situation.send_modify(|situation| situation.policy_revision += 1);
    }

    /// Sends the follower the first prepare again, and gives the status of the reply.
    async fn repeat_first_prepare(&self, origin: Slot) -> String {
        let request = self.rig(FOLLOWER).requests.lock()[0].clone();
        let reply = self.permits(FOLLOWER).handle(origin, &request).await.unwrap();
        match Message::decode(&reply).unwrap() {
            Message::Flat(_) => "flat".into(),
            reply => serde_json::to_value(reply).unwrap()["status"].as_str().unwrap().into(),
        }
    }
}

async fn pass(ms: u64) {
    sleep(Duration::from_millis(ms)).await;
}

#[tokio::test(start_paused = true)]
async fn permits_come_at_once_and_are_renewed_without_a_gap() {
    let trio = Trio::start().await;
    assert_eq!(trio.revisions(), [Some(1); 3]);
    pass(120_000).await;
    for slot in Slot::ALL {
        let published = trio.rig(slot).published.lock().clone();
        assert_eq!(published[0], PermitState::Absent(Absence::NoGrantYet));
        assert!((22..=25).contains(&(published.len() - 1)), "one round every 5 to 5.5 s");
        let renewal = |it: &PermitState| matches!(it, PermitState::Held { continuous: true, .. });
        assert!(published[2..].iter().all(renewal));
        assert_eq!(trio.permits(slot).tenure().unwrap().since, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_receiver_that_panics_turns_cold_and_keeps_its_sequence_nonces_and_baseline() {
    let trio = Trio::start().await;
    trio.rig(FOLLOWER).wall_step_ms.store(200, SeqCst);
    trio.rig(FOLLOWER).publish_panics.store(true, SeqCst);
    pass(5_500).await;
    assert_eq!(trio.permit(FOLLOWER), PermitState::Absent(Absence::Restarting));
    assert_eq!(trio.permits(FOLLOWER).tenure(), None);
    assert_eq!(trio.repeat_first_prepare(LEADER).await, "NotReady");

    pass(6_000).await;
    assert_eq!(trio.revisions(), [Some(3); 3]);
    assert_eq!(trio.permits(FOLLOWER).report().actor_failures, 1);
    assert_eq!(trio.repeat_first_prepare(LEADER).await, "Replay");

    trio.rig(FOLLOWER).wall_step_ms.store(400, SeqCst);
    pass(300).await;
    assert_eq!(trio.permit(FOLLOWER), PermitState::Absent(Absence::ClockGuardClosed));
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_panics_turns_its_silo_cold_and_is_replaced() {
    let trio = Trio::start().await;
    trio.rig(LEADER).entropy_panics.store(true, SeqCst);
    pass(5_500).await;
    assert_eq!(trio.permit(LEADER), PermitState::Absent(Absence::Restarting));
    pass(2_100).await;
    assert_eq!(trio.revisions(), [Some(2); 3]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_peer_ties_up_one_task_and_the_permits_run_out() {
    let trio = Trio::start().await;
    trio.rig(FOLLOWER).silent.send_replace(true);
    pass(60_000).await;
    assert_eq!(trio.rig(FOLLOWER).requests.lock().len(), 3, "the first round, and one prepare");
    assert_eq!(trio.permits(LEADER).report().rpc_tasks, 1);
    assert_eq!(trio.permit(LEADER), PermitState::Absent(Absence::Expired));

    trio.rig(FOLLOWER).silent.send_replace(false);
    pass(100).await;
    assert!(trio.revisions().iter().all(Option::is_some));
    let rounds = [(RoundEnd::Granted, 2), (RoundEnd::PrepareFailed, 1)];
    assert_eq!(trio.permits(LEADER).report().rounds, rounds.into());
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_applies_a_policy_late_does_not_fail_the_round() {
    let trio = Trio::start().await;
    pass(3_000).await;
    trio.change_policy(LEADER);
    pass(500).await;
    assert_eq!(trio.permit(LEADER), PermitState::Absent(Absence::PolicyChanged));
    assert_eq!(trio.permit(FOLLOWER), PermitState::Absent(Absence::Revoked));
    LEADER.peers().into_iter().for_each(|slot| trio.change_policy(slot));
    pass(10).await;
    assert_eq!(trio.revisions(), [Some(2); 3]);
    assert_eq!(trio.permits(FOLLOWER).tenure().unwrap().policy_revision, 2);
}

#[tokio::test(start_paused = true)]
async fn requests_past_the_admission_limit_are_refused_at_once() {
    let trio = Trio::start().await;
    // Makes each request wait, as for a link that is about to come up.
    trio.rig(FOLLOWER).situation.send_modify(|situation| situation.peers[2] = None);
    let statuses = join_all((0..6).map(|_| trio.repeat_first_prepare(LEADER))).await;
    assert_eq!(statuses, ["Replay", "Replay", "Replay", "Replay", "Busy", "Busy"]);
    assert_eq!(trio.permits(FOLLOWER).report().admitted, [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_request_over_another_silos_link_gets_the_flat_rejection() {
    let trio = Trio::start().await;
    let before = trio.permits(FOLLOWER).report();
    assert_eq!(trio.repeat_first_prepare(Slot::ALL[2]).await, "flat");
    assert_eq!(trio.permits(FOLLOWER).handle(LEADER, b"no alias").await, None);
    assert_eq!(trio.permits(FOLLOWER).report(), before);
}

#[tokio::test(start_paused = true)]
async fn stop_withdraws_first_then_revokes_and_leaves_no_task() {
    let trio = Trio::start().await;
    trio.rig(FOLLOWER).silent.send_replace(true);
    let mut stop = std::pin::pin!(trio.permits(LEADER).stop());
    assert!(futures_util::FutureExt::now_or_never(&mut stop).is_none());
    assert_eq!(trio.permit(LEADER), PermitState::Absent(Absence::Stopped));

    let began = Instant::now();
    stop.await;
    assert_eq!(began.elapsed().as_secs(), 1, "the silent peer's revoke is waited for");
    assert_eq!(trio.permit(Slot::ALL[2]), PermitState::Absent(Absence::Revoked));

    let published = trio.rig(LEADER).published.lock().len();
    trio.rig(FOLLOWER).silent.send_replace(false);
    pass(20_000).await;
    assert_eq!(trio.rig(LEADER).published.lock().len(), published);
    assert_eq!(Arc::strong_count(&trio.permits(LEADER).shared), 1);
}

#[tokio::test(start_paused = true)]
async fn a_follower_stays_until_the_leader_has_heard_of_its_drain() {
    let trio = Trio::start().await;
    let began = Instant::now();
    tokio::join!(trio.permits(FOLLOWER).stop(), async {
        pass(300).await;
        trio.rig(LEADER).situation.send_modify(|it| it.peers[1].as_mut().unwrap().draining = true);
    });
    assert_eq!(began.elapsed().as_millis(), 300);
    pass(1).await;
    assert_eq!(trio.permit(Slot::ALL[2]), PermitState::Absent(Absence::Revoked));
}
