//! An attachment against three scripted silos, on a paused clock.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::{Instant, sleep};
use tokio_util::codec::Framed;
use trilease_cache::link::protocol::{Codec, Reply, Request, Welcome};
use trilease_cache::link::{Action, Change, Platform, Stream};
use trilease_cache::{Attach, Attached, Cache, Error};
use trilease_control::clock::{Clock, Moment};
use trilease_control::promise::{Promise, Term};
use trilease_wire::Slot;
use uuid::Uuid;

use crate::direct::fill;

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Sound,
    Down,
    Frozen,
    /// Answers asks, and drops what its follower should get.
    LosesChanges,
    /// Leaves out the next change for its follower.
    SkipsAChange,
    /// Answers asks, but has no quorum.
    Isolated,
    Foreign,
}

#[derive(Default)]
struct Script {
    modes: [Mode; 3],
    log: Vec<Change>,
    feeder: Option<usize>,
    dials: Vec<Instant>,
    releases: usize,
    draws: u128,
}

#[derive(Clone)]
struct Silos(Arc<Mutex<Script>>, Instant);

impl Clock for Silos {
    fn now(&self) -> Moment {
        Moment::ZERO + self.1.elapsed()
    }

    fn wall(&self) -> Duration {
        Duration::ZERO
    }
}

impl Platform for Silos {
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (silos, at) = (self.clone(), address.parse::<usize>().unwrap());
        Box::pin(async move {
            silos.0.lock().dials.push(Instant::now());
            if silos.0.lock().modes[at] == Mode::Down {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let (near, far) = tokio::io::duplex(4096);
            tokio::spawn(silos.serve(at, BufReader::new(far)));
            Ok(Box::new(near) as Box<dyn Stream>)
        })
    }

    fn clock(&self) -> Arc<dyn Clock> {
        Arc::new(self.clone())
    }

    fn random(&self) -> u128 {
        let draws = &mut self.0.lock().draws;
        *draws += 1;
        draws.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
    }
}

impl Silos {
    fn new() -> Self {
        Self(Arc::default(), Instant::now())
    }

    fn attach(&self) -> Attach {
        Attach::to([0, 1, 2]).password("open sesame").platform(self.clone())
    }

    /// A hot cache that holds 7 under key 1, and the silo that feeds it.
    async fn hot(&self) -> (Attached, Cache<u32, u32>, usize) {
        let attached = self.attach().connect().await.unwrap();
        let cache = attached.cache("test").build();
        sleep(Duration::from_millis(150)).await;
        fill(&cache, 1, 7).await;
        assert!(cache.is_hot());
        (attached, cache, self.0.lock().feeder.unwrap())
    }

    fn invalidate_elsewhere(&self, key: &str) {
        self.0.lock().log.push(Change { cache: "test".into(), action: Action::Key(key.into()) });
    }

    async fn serve(self, at: usize, mut stream: BufReader<DuplexStream>) -> io::Result<()> {
        for (lines, last_line, refusal) in
            [(5, "open sesame\r\n", "-WRONGPASS no\r\n"), (7, "1\r\n", "-ERR\r\n")]
        {
            let mut command = String::new();
            for _ in 0..lines {
                stream.read_line(&mut command).await?;
            }
            let reply = if command.ends_with(last_line) { "+OK\r\n" } else { refusal };
            stream.write_all(reply.as_bytes()).await?;
        }
        let mut frames = Framed::new(stream, Codec::for_silo());
        let cluster = Uuid::from_u128((self.0.lock().modes[at] == Mode::Foreign).into());
        let welcome = Welcome { cluster, slot: Slot::ALL[at], term: Term::default() };
        frames.send(Reply::Welcome(welcome)).await?;
        let mut sent = None;
        while let Some(request) = frames.next().await {
            if self.0.lock().modes[at] == Mode::Down {
                break;
            }
            let replies = self.0.lock().answer(at, request?, &mut sent);
            for reply in replies {
                frames.send(reply).await?;
            }
        }
        Ok(())
    }
}

impl Script {
    fn answer(&mut self, at: usize, request: Request, sent: &mut Option<u64>) -> Vec<Reply> {
        let (mode, head) = (self.modes[at], self.log.len() as u64);
        let mut replies = Vec::new();
        match request {
            _ if mode == Mode::Frozen => return replies,
            Request::Ask(ask) => {
                let promise = Promise { runtime: ask.runtime, number: ask.number, floor: head };
                replies.push(Reply::Answer { promise: Some(promise), head });
            }
            Request::Report(_) => {}
            Request::Release(_) => self.releases += 1,
            Request::Follow(after) => {
                *sent = after;
                self.feeder = after.map(|_| at).or(self.feeder);
            }
            _ if mode == Mode::Isolated => {}
            Request::Barrier { id } => replies.push(Reply::Done { id, outcome: Ok(head) }),
            Request::Commit { id, change } => {
                self.log.push(change);
                replies.push(Reply::Done { id, outcome: Ok(head + 1) });
            }
        }
        if let Some(sent) = sent.as_mut().filter(|sent| **sent < self.log.len() as u64) {
            if mode == Mode::SkipsAChange {
                (*sent, self.modes[at]) = (*sent + 1, Mode::Sound);
            }
            let changes = self.log[*sent as usize..].iter().map(|c| (Slot::ALL[at], c.clone()));
            if mode != Mode::LosesChanges {
                replies.insert(0, Reply::Changes { first: *sent + 1, changes: changes.collect() });
            }
            *sent = self.log.len() as u64;
        }
        replies
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_invalidation_followed_by_silence_is_fetched_from_another_silo() {
    for mode in [Mode::LosesChanges, Mode::SkipsAChange, Mode::Frozen, Mode::Down] {
        let silos = Silos::new();
        let (_attached, cache, feeder) = silos.hot().await;
        fill(&cache, 3, 7).await;
        silos.0.lock().modes[feeder] = mode;
        silos.invalidate_elsewhere("1");
        silos.invalidate_elsewhere("2");
        // By now a silo may have acknowledged both.
        sleep(Term::default().duration()).await;
        assert_eq!((cache.get(&1).await, cache.get(&3).await), (Ok(None), Ok(Some(7))));
        assert_ne!(silos.0.lock().feeder, Some(feeder));
    }
}

#[tokio::test(start_paused = true)]
async fn promises_do_not_keep_it_hot_while_no_silo_delivers_an_invalidation() {
    let silos = Silos::new();
    let (_attached, cache, _) = silos.hot().await;
    silos.0.lock().modes = [Mode::LosesChanges; 3];
    silos.invalidate_elsewhere("1");
    sleep(Term::default().duration()).await;
    assert!(!cache.is_hot());
    assert!(cache.get(&1).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_moves_on_from_a_silo_that_cannot_commit_it() {
    for mode in [Mode::Isolated, Mode::Frozen, Mode::Down] {
        let silos = Silos::new();
        let (_attached, cache, feeder) = silos.hot().await;
        silos.0.lock().modes[feeder] = mode;
        assert_eq!(cache.invalidate(&1).await, Ok(()));
        assert_eq!(cache.get(&1).await, Ok(None));
    }
}

#[tokio::test(start_paused = true)]
async fn cut_off_from_all_it_fails_at_once_backs_off_and_comes_back_with_its_values() {
    let silos = Silos::new();
    let (_attached, cache, _) = silos.hot().await;
    silos.0.lock().modes = [Mode::Down; 3];
    sleep(Duration::from_secs(20)).await;
    let began = Instant::now();
    let Err(Error::Unavailable(cause)) = cache.get(&1).await else { panic!("it answered") };
    assert_eq!(cause, "0: connection refused; 1: connection refused; 2: connection refused");
    assert_eq!((fill(&cache, 1, 8).await, began.elapsed()), (8, Duration::ZERO));
    let mut dials = silos.0.lock().dials.split_off(3);
    assert!((3 * 14..=3 * 26).contains(&dials.len()), "{} dials", dials.len());
    let count = dials.len();
    dials.dedup();
    assert!(dials.len() > count * 3 / 4, "the links redial in step");

    silos.0.lock().modes = [Mode::Sound; 3];
    sleep(Duration::from_millis(2200)).await;
    assert_eq!((cache.is_hot(), cache.get(&1).await), (true, Ok(Some(7))));
}

#[tokio::test(start_paused = true)]
async fn two_silos_are_enough_to_attach_but_not_to_be_hot() {
    let silos = Silos::new();
    silos.0.lock().modes[0] = Mode::Down;
    let cache = silos.attach().connect().await.unwrap().cache("test").build();
    sleep(Duration::from_secs(1)).await;
    assert_eq!([fill(&cache, 1, 7).await, fill(&cache, 1, 8).await], [7, 7]);
    assert!(!cache.is_hot());
}

#[tokio::test(start_paused = true)]
async fn a_wrong_setting_fails_at_once_and_says_which() {
    let (silos, mixed) = (Silos::new(), Silos::new());
    mixed.0.lock().modes[1] = Mode::Foreign;
    let twice = Attach::to([0, 1, 1]).password("open sesame").platform(silos.clone());
    for (attach, cause) in [
        (silos.attach().password("guess"), "WRONGPASS"),
        (twice, "two of the addresses lead to silo 1"),
        (mixed.attach(), "another cluster"),
    ] {
        let error = attach.connect().await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("guess"), "{error}");
        assert_eq!(silos.1.elapsed(), Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_or_dropping_the_last_handle_releases_every_silo() {
    let silos = Silos::new();
    let (attached, cache, _) = silos.hot().await;
    attached.close().await;
    assert_eq!(silos.0.lock().releases, 3);
    assert!(cache.get(&1).await.is_err() && cache.invalidate(&1).await.is_err());

    let (attached, cache, _) = silos.hot().await;
    drop(attached);
    sleep(Duration::from_secs(1)).await;
    assert!(cache.is_hot());
    drop(cache);
    sleep(Duration::from_millis(1)).await;
    assert_eq!(silos.0.lock().releases, 6);
}
