//! Each rule, on both sides of each edge. The term is the default 500 ms.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use crate::clock::Moment;
use crate::promise::{Ask, Giver, Holder, Promise, Refusal, Release, Report, Term};

const P: Uuid = Uuid::from_u128(1);
const Q: Uuid = Uuid::from_u128(2);
const R: Uuid = Uuid::from_u128(3);

/// Milliseconds after the giver of [`running`] has met rule 9.
fn at(ms: u64) -> Moment {
    Moment::from_nanos((1_000 + ms) * 1_000_000)
}

fn just_before(ms: u64) -> Moment {
    Moment::from_nanos(at(ms).as_nanos() - 1)
}

fn just_after(ms: u64) -> Moment {
    at(ms) + Duration::from_nanos(1)
}

/// A giver for two holders that has applied index 10.
fn running() -> Giver {
    let mut giver = Giver::new(Term::default(), 2, Moment::ZERO);
    giver.handle_barrier(10, at(0));
    giver
}

fn ask(giver: &mut Giver, runtime: Uuid, applied: u64, now: Moment) -> Result<u64, Refusal> {
    let number = now.as_nanos();
    giver.handle_ask(Ask { runtime, applied, number }, now).map(|promise| promise.floor)
}

/// Asks as P every 100 ms of `span`, and returns when the first promise came.
fn first_promise(giver: &mut Giver, applied: u64, span: std::ops::Range<u64>) -> Option<u64> {
    span.step_by(100).find(|&ms| ask(giver, P, applied, at(ms)).is_ok())
}

fn answer(ask: Ask, floor: u64) -> Promise {
    Promise { runtime: ask.runtime, number: ask.number, floor }
}

#[test]
fn rule_2_asks_are_a_fifth_of_a_term_apart() {
    let mut holder = Holder::<2>::new(Term::default(), P);
    assert_eq!(holder.poll_ask(7, at(0)), Some(Ask { runtime: P, applied: 7, number: 1 }));
    assert_eq!(holder.poll_timeout(), at(100));
    assert_eq!(holder.poll_ask(7, just_before(100)), None);
    assert_eq!(holder.poll_ask(8, at(100)), Some(Ask { runtime: P, applied: 8, number: 2 }));
}

#[test]
fn rule_2_a_reply_counts_from_the_ask_that_it_answers() {
    let mut holder = Holder::<1>::new(Term::default(), P);
    let first = holder.poll_ask(0, at(0)).unwrap();
    for ms in [100, 200, 300, 400] {
        holder.poll_ask(0, at(ms)).unwrap();
    }
    holder.handle_promise(0, answer(first, 0));
    assert_eq!(holder.usable_until(0), at(500));
    holder.poll_ask(0, at(500)).unwrap();
    holder.handle_promise(0, answer(first, 0));
    assert_eq!(holder.usable_until(0), Moment::ZERO, "an ask that has run out is forgotten");
}

#[test]
fn rule_2_a_reply_to_another_runtime_or_no_ask_or_from_no_giver_is_dropped() {
    let mut holder = Holder::<1>::new(Term::default(), P);
    let sent = holder.poll_ask(0, at(0)).unwrap();
    holder.handle_promise(0, Promise { runtime: Q, ..answer(sent, 0) });
    holder.handle_promise(0, Promise { number: 2, ..answer(sent, 0) });
    holder.handle_promise(1, answer(sent, 0));
    assert_eq!(holder.usable_until(0), Moment::ZERO);
}

#[test]
fn rule_3_a_binding_lasts_a_term_and_a_quarter() {
    let mut giver = running();
    assert_eq!(ask(&mut giver, P, 10, at(0)), Ok(10));
    assert_eq!((giver.poll_timeout(), giver.bound()), (Some(at(625)), 1));
    giver.handle_applied(11, just_before(625));
    assert_eq!(giver.stable(), Some(10));
    giver.handle_timeout(at(625));
    assert_eq!((giver.stable(), giver.bound()), (Some(11), 0));
}

#[test]
fn rule_3_a_binding_on_a_fast_clock_outlasts_a_promise_on_a_slow_one() {
    let term = Term::default();
    assert!(term.binding().div_f64(1.1) > term.duration().div_f64(0.9));
}

#[test]
fn rule_3_a_time_sampled_out_of_order_does_not_shorten_a_binding() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(100)).unwrap();
    ask(&mut giver, P, 10, at(50)).unwrap();
    giver.handle_applied(11, just_before(725));
    assert_eq!(giver.stable(), Some(10));
}

#[test]
fn rule_3_a_new_runtime_does_not_end_the_binding_to_the_old_one() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(0)).unwrap();
    giver.handle_applied(11, at(1));
    assert_eq!(ask(&mut giver, Q, 11, at(2)), Ok(10));
    assert_eq!(giver.stable(), Some(10));
}

#[test]
fn rule_4_a_promise_is_usable_from_its_floor_until_a_term_after_the_ask() {
    let mut holder = Holder::<1>::new(Term::default(), P);
    let sent = holder.poll_ask(4, at(0)).unwrap();
    holder.handle_promise(0, answer(sent, 5));
    assert_eq!(holder.usable_until(4), Moment::ZERO);
    assert_eq!(holder.usable_until(5), at(500));
}

#[test]
fn rule_4_an_older_promise_serves_until_the_newer_floor_is_applied() {
    let mut holder = Holder::<1>::new(Term::default(), P);
    let older = holder.poll_ask(5, at(0)).unwrap();
    let newer = holder.poll_ask(5, at(100)).unwrap();
    holder.handle_promise(0, answer(newer, 9));
    holder.handle_promise(0, answer(older, 5));
    assert_eq!([holder.usable_until(8), holder.usable_until(9)], [at(500), at(600)]);
}

#[test]
fn rule_4_every_giver_must_have_promised() {
    let mut holder = Holder::<3>::new(Term::default(), P);
    let older = holder.poll_ask(0, at(0)).unwrap();
    let newer = holder.poll_ask(0, at(100)).unwrap();
    holder.handle_promise(0, answer(newer, 0));
    holder.handle_promise(2, answer(newer, 0));
    assert_eq!(holder.usable_until(0), Moment::ZERO);
    holder.handle_promise(1, answer(older, 0));
    assert_eq!(holder.usable_until(0), at(500));
}

#[test]
fn rule_5_stable_is_the_least_of_applied_and_the_bound_reports() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(0)).unwrap();
    ask(&mut giver, Q, 10, at(0)).unwrap();
    giver.handle_applied(15, at(1));
    giver.handle_report(Report { runtime: P, applied: 20 }, at(2));
    assert_eq!(giver.stable(), Some(10));
    giver.handle_report(Report { runtime: Q, applied: 12 }, at(3));
    assert_eq!(giver.stable(), Some(12));
    giver.handle_report(Report { runtime: Q, applied: 20 }, at(4));
    assert_eq!(giver.stable(), Some(15));
    giver.handle_report(Report { runtime: Q, applied: 11 }, at(5));
    giver.handle_applied(18, at(6));
    assert_eq!(giver.stable(), Some(18), "a late report takes nothing back");
}

#[test]
fn rule_5_an_ask_from_behind_gets_a_floor_and_does_not_move_stable_back() {
    let mut giver = running();
    giver.handle_applied(20, at(0));
    assert_eq!(ask(&mut giver, P, 12, at(1)), Ok(20));
    ask(&mut giver, Q, 20, at(1)).unwrap();
    giver.handle_release(Release { runtime: Q, number: u64::MAX }, at(2));
    giver.handle_applied(21, at(2));
    assert_eq!(ask(&mut giver, P, 13, at(3)), Ok(20));
    assert_eq!(giver.stable(), Some(20));
}

#[test]
fn rule_8_an_index_unreported_for_over_half_a_term_stops_promises() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(0)).unwrap();
    giver.handle_applied(11, at(50));
    ask(&mut giver, P, 10, at(200)).unwrap();
    assert_eq!(ask(&mut giver.clone(), P, 10, just_after(300)), Err(Refusal::Lagging));
    assert_eq!(ask(&mut giver, P, 10, at(300)), Ok(10));
    assert_eq!(first_promise(&mut giver, 10, 400..1000), None);
    giver.handle_timeout(at(925));
    assert_eq!(giver.stable(), Some(11), "a stuck holder costs 1.5 D + margin");
}

#[test]
fn rule_8_a_lag_that_ends_between_asks_costs_four_terms_from_its_end() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(0)).unwrap();
    giver.handle_applied(11, at(50));
    ask(&mut giver, P, 10, at(200)).unwrap();
    giver.handle_report(Report { runtime: P, applied: 11 }, at(350));
    assert_eq!(first_promise(&mut giver, 11, 400..2350), None);
    assert_eq!(ask(&mut giver, P, 11, just_before(2350)), Err(Refusal::Probation));
    assert_eq!(ask(&mut giver, P, 11, at(2350)), Ok(11));
}

#[test]
fn rule_8_silence_of_over_half_a_term_costs_four_terms() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(0)).unwrap();
    assert_eq!(ask(&mut giver.clone(), P, 10, just_after(250)), Err(Refusal::Probation));
    assert_eq!(ask(&mut giver, P, 10, at(250)), Ok(10));
    assert_eq!(first_promise(&mut giver, 10, 600..9000), Some(2600));
}

#[test]
fn rule_8_trouble_during_a_probation_starts_it_again() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(0)).unwrap();
    assert_eq!(first_promise(&mut giver, 10, 300..1000), None);
    assert_eq!(first_promise(&mut giver, 10, 1500..9000), Some(3500));
}

#[test]
fn rule_8_a_holder_away_for_a_binding_and_a_probation_comes_back_as_a_stranger() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(0)).unwrap();
    assert_eq!(ask(&mut giver.clone(), P, 10, just_before(2625)), Err(Refusal::Probation));
    assert_eq!(ask(&mut giver, P, 10, at(2625)), Ok(10));
}

#[test]
fn rule_8_a_stranger_that_has_caught_up_serves_no_probation() {
    let mut giver = running();
    assert_eq!(ask(&mut giver, P, 3, at(5000)), Err(Refusal::Lagging));
    assert_eq!(ask(&mut giver, P, 10, at(5100)), Ok(10));
}

#[test]
fn rule_9_a_new_giver_waits_out_the_old_ones_promises() {
    let mut giver = Giver::new(Term::default(), 2, at(0));
    giver.handle_barrier(10, at(1));
    assert_eq!(giver.poll_timeout(), Some(at(625)));
    assert_eq!(ask(&mut giver, P, 10, just_before(625)), Err(Refusal::Starting));
    assert_eq!(giver.stable(), None);
    assert_eq!(ask(&mut giver, P, 10, at(625)), Ok(10));
}

#[test]
fn rule_9_a_new_giver_waits_for_a_barrier_and_starts_there() {
    let mut giver = Giver::new(Term::default(), 2, at(0));
    giver.handle_applied(4, at(1));
    assert_eq!(ask(&mut giver, P, 10, at(9000)), Err(Refusal::Starting));
    assert_eq!((giver.stable(), giver.poll_timeout()), (None, None));
    giver.handle_barrier(10, at(9001));
    assert_eq!(giver.stable(), Some(10));
}

#[test]
fn holders_past_the_limit_are_refused_until_one_is_forgotten() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(0)).unwrap();
    ask(&mut giver, Q, 10, at(0)).unwrap();
    assert_eq!(ask(&mut giver, R, 10, at(1)), Err(Refusal::Full));
    assert_eq!(ask(&mut giver, P, 10, at(100)), Ok(10));
    assert_eq!(ask(&mut giver, R, 10, at(2625)), Ok(10));
}

#[test]
fn a_release_frees_writes_at_once_and_voids_replies_still_on_their_way() {
    let (mut giver, mut holder) = (running(), Holder::<1>::new(Term::default(), P));
    let promise = giver.handle_ask(holder.poll_ask(10, at(0)).unwrap(), at(0)).unwrap();
    giver.handle_applied(11, at(1));
    let release = holder.release().unwrap();
    giver.handle_release(release, at(2));
    holder.handle_promise(0, promise);
    assert_eq!((giver.stable(), holder.usable_until(11)), (Some(11), Moment::ZERO));
    assert_eq!(holder.release(), None);

    // No probation follows, and the old release cannot end the new binding.
    giver.handle_ask(holder.poll_ask(11, at(900)).unwrap(), at(900)).unwrap();
    giver.handle_release(release, at(901));
    assert_eq!(giver.bound(), 1);
}

#[test]
fn a_release_does_not_end_a_probation() {
    let mut giver = running();
    ask(&mut giver, P, 10, at(0)).unwrap();
    assert_eq!(ask(&mut giver, P, 10, at(300)), Err(Refusal::Probation));
    giver.handle_release(Release { runtime: P, number: u64::MAX }, at(301));
    assert_eq!(first_promise(&mut giver, 10, 400..9000), Some(2300));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    /// The giver skips scans that cannot move `stable`. This recomputes it from scratch each step.
    #[test]
    fn rule_5_holds_after_any_sequence_of_events(
        events in prop::collection::vec((0..4_u8, 0..4_usize, 0..3_u64, 0..120_u64), 0..200),
    ) {
        let mut giver = Giver::new(Term::default(), 4, Moment::ZERO);
        giver.handle_barrier(0, at(0));
        let (mut ms, mut applied, mut stable) = (0, 0, 0);
        let (mut reports, mut bound_until) = ([0; 4], [0; 4]);
        for (kind, who, step, wait) in events {
            // Timers fire on time, since `stable` keeps whatever height it reaches in between.
            for now in ms..=ms + wait {
                let bound = (0..4).filter(|&who| now < bound_until[who]);
                stable = bound.map(|who| reports[who]).fold(applied, u64::min).max(stable);
            }
            ms += wait;
            let runtime = Uuid::from_u128(who as u128);
            if kind == 0 {
                applied += step;
                giver.handle_applied(applied, at(ms));
            } else {
                reports[who] += step;
                if kind == 1 {
                    giver.handle_report(Report { runtime, applied: reports[who] }, at(ms));
                } else if ask(&mut giver, runtime, reports[who], at(ms)).is_ok() {
                    bound_until[who] = ms + 625;
                }
            }
            let bound = (0..4).filter(|&who| ms < bound_until[who]);
            stable = bound.map(|who| reports[who]).fold(applied, u64::min).max(stable);
            prop_assert_eq!(giver.stable(), Some(stable));
        }
    }
}
