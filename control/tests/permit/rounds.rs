//! Rounds as scripts. See [`crate::scenario`] for the commands. Times are in milliseconds.

use crate::scenario::play;

macro_rules! scenarios {
    ($($rule:ident: $script:literal)+) => {$(
        #[test]
        fn $rule() {
            play($script);
        }
    )+};
}

scenarios! {
    a_renewal_comes_5_s_after_completion_plus_up_to_500_ms: "
        hold C grant
        to 300
        > 0 activation
        release C
        to 5299
        > 300 Granted
        jitter 500
        to 10800
        > 5300 renewal
        > 5300 Granted
        > 10800 renewal
        > 10800 Granted
        permits
        > 25800 25800 25800
    "

    no_round_begins_until_both_peers_are_linked_and_started: "
        peer C unlinked
        to 1000
        peer C starting
        to 2000
        peer C started
        to 2000
        > 2000 activation
        > 2000 Granted
    "

    a_proof_just_inside_2_s_counts: "
        hold C prepare
        to 1999
        > 0 activation
        permits
        > NoGrantYet NoGrantYet NoGrantYet
        release C
        to 1999
        > 1999 Granted
        permits
        > 15000 15000 16999
    "

    no_grant_is_sent_without_all_three_proofs_in_2_s: "
        hold C prepare
        to 1999
        > 0 activation
        stall 2000
        release C
        to 7000
        > 2000 PrepareFailed
        > 2000 A revoke Revoked PendingRemoved
        > 2000 B revoke Revoked PendingRemoved
        > 7000 renewal
        > 7000 Granted
    "

    a_round_may_grant_just_inside_8_s: "
        hold C prepare
        to 0
        > 0 activation
        release C
        stall 7999
        to 7999
        > 7999 Granted
    "

    a_round_grants_nothing_at_8_s: "
        hold C prepare
        to 0
        > 0 activation
        release C
        stall 8000
        to 8000
        > 8000 Abandoned
        > 8000 A revoke Revoked PendingRemoved
        > 8000 B revoke Revoked PendingRemoved
        > 8000 C revoke Revoked PendingRemoved
    "

    a_late_grant_step_still_ends_with_its_round: "
        hold C prepare
        to 0
        > 0 activation
        release C
        hold C grant
        stall 7000
        to 8000
        > 8000 GrantFailed
        > 8000 A revoke Revoked LeaseWithdrawn
        > 8000 B revoke Revoked LeaseWithdrawn
    "

    a_partial_grant_is_revoked_everywhere: "
        lose C grant
        to 0
        > 0 activation
        > 0 GrantFailed
        > 0 A revoke Revoked LeaseWithdrawn
        > 0 B revoke Revoked LeaseWithdrawn
        > 0 C revoke Revoked PendingRemoved
        permits
        > Revoked Revoked NoGrantYet
    "

    a_revoke_waits_just_under_1_s_for_a_late_grant_to_settle: "
        hold C grant
        to 2999
        > 0 activation
        > 2000 GrantFailed
        > 2000 A revoke Revoked LeaseWithdrawn
        > 2000 B revoke Revoked LeaseWithdrawn
        release C
        to 2999
        > 2999 C revoke Revoked LeaseWithdrawn
    "

    a_revoke_is_given_up_at_1_s_and_the_stray_lease_stays_finite: "
        hold C grant
        to 3000
        > 0 activation
        > 2000 GrantFailed
        > 2000 A revoke Revoked LeaseWithdrawn
        > 2000 B revoke Revoked LeaseWithdrawn
        release C
        to 3000
        permits
        > Revoked Revoked 15000
    "

    an_unsettled_call_keeps_its_place_and_holds_up_the_next_round: "
        hold C prepare
        to 30000
        > 0 activation
        > 2000 PrepareFailed
        > 2000 A revoke Revoked PendingRemoved
        > 2000 B revoke Revoked PendingRemoved
        release C
        to 30000
        > 30000 renewal
        > 30000 Granted
    "

    a_lost_prepare_leaves_the_standing_permits_unbroken: "
        to 0
        > 0 activation
        > 0 Granted
        lose C prepare
        to 9999
        > 5000 renewal
        > 5000 PrepareFailed
        > 5000 A revoke Revoked PendingRemoved
        > 5000 B revoke Revoked PendingRemoved
        permits
        > 15000 15000 15000
    "

    a_silo_that_says_it_is_out_ends_the_standing_permits: "
        to 0
        > 0 activation
        > 0 Granted
        drain C
        to 5000
        > 5000 renewal
        > 5000 C prepare Closed
        > 5000 PrepareFailed
        > 5000 A revoke Revoked Both
        > 5000 B revoke Revoked Both
    "

    a_peer_that_announces_its_drain_ends_the_standing_permits_at_once: "
        to 100
        > 0 activation
        > 0 Granted
        drain C
        peer C draining
        to 9000
        > 100 A revoke Revoked LeaseWithdrawn
        > 100 B revoke Revoked LeaseWithdrawn
        > 100 C revoke Closed None
    "

    a_policy_change_revokes_then_activates_2_s_after_the_last_round_began: "
        to 100
        > 0 activation
        > 0 Granted
        policy A B
        to 100
        > 100 A revoke PolicyMismatch None
        > 100 B revoke PolicyMismatch None
        > 100 C revoke Revoked LeaseWithdrawn
        policy C
        to 2000
        > 2000 activation
        > 2000 Granted
    "

    a_restarted_peer_is_a_new_activation: "
        to 3000
        > 0 activation
        > 0 Granted
        restart C
        permits
        > CohortChanged CohortChanged NoGrantYet
        to 3000
        > 3000 activation
        > 3000 Granted
    "

    a_deposed_leader_revokes_nothing_and_a_new_term_is_a_new_session: "
        to 0
        > 0 activation
        > 0 Granted
        term none
        hint
        > 0 NotReady
        to 9000
        permits
        > 15000 15000 15000
        term 3
        to 9000
        > 9000 activation
        > 9000 Granted
    "

    a_leader_deposed_while_preparing_grants_nothing: "
        hold C prepare
        to 0
        > 0 activation
        term none
        release C
        to 0
        > 0 Abandoned
        > 0 A revoke Revoked PendingRemoved
        > 0 B revoke Revoked PendingRemoved
        > 0 C revoke Revoked PendingRemoved
    "

    any_number_of_hints_take_the_jitter_off_one_renewal: "
        jitter 400
        to 0
        > 0 activation
        > 0 Granted
        hint
        > 0 HintAcknowledged
        hint
        > 0 HintAcknowledged
        to 10400
        > 5000 renewal
        > 5000 Granted
        > 10400 renewal
        > 10400 Granted
    "

    a_silo_hints_every_5_s_until_it_has_a_grant: "
        hints
        term none
        to 10000
        > 0 receipt NotReady
        > 5000 receipt NotReady
        > 10000 receipt NotReady
        term 2
        to 15000
        > 10000 activation
        > 10000 Granted
        > 15000 renewal
        > 15000 Granted
    "

    one_hint_is_open_at_a_time_and_its_receipt_counts_for_under_10_s: "
        hints
        term none
        hold A refresh
        to 9999
        release A
        > 9999 receipt NotReady
        hold A refresh
        to 19999
        release A
        > 19999 receipt ignored
    "

    a_stop_revokes_the_standing_grant_and_begins_no_round: "
        to 0
        > 0 activation
        > 0 Granted
        stop
        hint
        > 0 Closed
        to 9000
        > 0 A revoke Closed None
        > 0 B revoke Revoked LeaseWithdrawn
        > 0 C revoke Revoked LeaseWithdrawn
        > 0 drained
    "

    a_drain_still_revokes_just_inside_5_s_and_ends_at_5_s: "
        to 0
        > 0 activation
        > 0 Granted
        stop
        hold C revoke
        stall 4999
        to 5000
        > 4999 A revoke Closed None
        > 4999 B revoke Revoked LeaseWithdrawn
        > 5000 drained
    "
}
