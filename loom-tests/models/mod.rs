//! The models, one race each. Every one also checks that each payload is dropped exactly once, and
//! never read afterwards.

mod blocks;
mod dropping;
mod handover;
mod leases;
mod lifecycle;
mod listeners;
mod lock_free;
mod pinning;
mod posters;
mod retention;
mod scripted;
mod waking;

use crate::search::Search;

pub struct Model {
    pub name: &'static str,
    pub searches: &'static [Search],
    pub run: fn(),
}

/// Every schedule with one preemption.
const EVERY: Search = Search {
    preemptions: 1,
    stale_loads: 0,
    is_exhaustive: true,
    is_scripted: false,
};
/// For a model with too many threads for that.
const QUICK: Search = Search {
    is_exhaustive: false,
    ..EVERY
};
/// The schedules with two preemptions that loom takes to be different.
const DEEP: Search = Search {
    preemptions: 2,
    ..QUICK
};
/// Every schedule with two. A claim under a lease is a few steps long, so one preemption only lets a
/// rival in. It takes another to stop that rival halfway.
const TWICE: Search = Search {
    preemptions: 2,
    ..EVERY
};
/// Every schedule with three, which also stops the holder's answer halfway.
const THRICE: Search = Search {
    preemptions: 3,
    ..EVERY
};
/// For a model that is about one hand-over.
const STALE: Search = Search {
    stale_loads: 2,
    ..QUICK
};
/// For a model that suspends a thread itself.
const SUSPENDED: Search = Search {
    preemptions: 0,
    ..QUICK
};
/// For a model that says itself which thread runs when, and where loads may be stale.
const SCRIPTED: Search = Search {
    is_scripted: true,
    ..SUSPENDED
};
/// [`THRICE`] without stale loads, for a model so short that the quick search can afford it.
const SHORT: Search = Search {
    is_scripted: true,
    ..THRICE
};

macro_rules! models {
    ($($module:ident :: $name:ident: $($search:ident)+,)*) => {
        pub const ALL: &[Model] = &[$(Model {
            name: concat!(stringify!($module), "::", stringify!($name)),
            searches: &[$($search),+],
            run: $module::$name,
        }),*];
    };
}

models! {
    scripted::a_detach_through_the_lossless_set: SCRIPTED,
    scripted::a_detach_through_the_floor: SCRIPTED,
    scripted::a_detach_through_a_sweep_to_a_budget: SCRIPTED,
    scripted::a_detach_through_a_sweep_to_the_window: SCRIPTED,
    scripted::a_detach_through_the_oldest_block: SCRIPTED,
    scripted::an_eviction_through_the_table: SCRIPTED,
    scripted::an_eviction_through_the_references: SCRIPTED,
    scripted::a_loss_to_the_reporter: SCRIPTED,
    scripted::a_new_cursor_to_a_search_for_room: SCRIPTED,
    scripted::a_request_for_room_in_a_long_block: SCRIPTED,
    scripted::a_flush_through_a_claim_on_the_fast_path: SCRIPTED,
    scripted::a_flush_through_a_new_lease: SCRIPTED,
    scripted::a_block_that_returns_to_its_entry: SCRIPTED,
    scripted::an_unfinished_block_to_its_next_user: SCRIPTED,
    scripted::returning_garbage_to_a_post: SCRIPTED,
    scripted::returning_garbage_to_a_flush: SCRIPTED,
    scripted::a_freed_block_to_a_flush: SCRIPTED,
    scripted::an_inbox_to_the_holder_of_the_lock: SCRIPTED,
    scripted::a_new_slab_to_another_poster: SCRIPTED,
    handover::a_reused_block_to_another_poster: EVERY STALE,
    handover::a_checked_block_to_the_next_reader: EVERY STALE,
    handover::a_read_block_to_its_last_holder: EVERY STALE,
    handover::a_read_event_to_a_sweeper: EVERY STALE,
    handover::a_flush_to_a_receiver_with_more_to_read: EVERY STALE,
    handover::an_early_listener_through_the_start: EVERY STALE,
    handover::an_early_listener_through_the_stop: EVERY STALE,
    handover::a_detach_to_a_reader_whose_block_is_gone: EVERY,
    handover::an_evicted_block_to_a_flush: EVERY STALE,
    handover::the_position_from_a_sole_poster_to_the_next: EVERY STALE,
    lock_free::post_beside_block: SUSPENDED,
    lock_free::post_beside_drop_newest: SUSPENDED,
    lock_free::post_beside_drop_oldest: SUSPENDED,
    lock_free::receive_with_block: SUSPENDED,
    lock_free::receive_with_drop_newest: SUSPENDED,
    lock_free::receive_with_drop_oldest: SUSPENDED,
    lock_free::posts_under_a_lease: SUSPENDED,
    lock_free::revocation: SUSPENDED,
    lock_free::stats: SUSPENDED,
    lock_free::attach_and_leave: SUSPENDED,
    lock_free::vital_post: SUSPENDED,
    lock_free::post_within_a_budget: SUSPENDED,
    lock_free::attach_a_lossless_listener: SUSPENDED,
    lock_free::flush: SUSPENDED,
    lock_free::listener_and_detach: SUSPENDED,
    lock_free::waiting_post: SUSPENDED,
    pinning::a_cached_reference_to_a_post: SCRIPTED,
    pinning::a_late_event_to_a_flush: SCRIPTED,
    pinning::a_read_block_to_its_next_user: SCRIPTED,
    pinning::a_suspended_post: SUSPENDED,
    pinning::a_receiver_that_stalls: SCRIPTED,
    pinning::a_receiver_that_misses_the_eviction: SCRIPTED,
    pinning::a_suspended_revocation: SCRIPTED,
    pinning::an_eviction_by_two_posts: EVERY DEEP,
    pinning::a_revocation_against_the_next_receiver: EVERY,
    waking::listener: EVERY DEEP,
    waking::listener_with_two_posters: EVERY DEEP,
    waking::two_listeners: EVERY DEEP,
    waking::poster: EVERY DEEP,
    waking::poster_by_stop: EVERY DEEP,
    waking::flusher_by_listener: EVERY DEEP,
    waking::flusher_by_receiver: EVERY DEEP,
    waking::two_flushers: EVERY DEEP,
    waking::task_after_a_cancelled_receive: EVERY DEEP,
    waking::task_beside_a_cancelled_post: EVERY DEEP,
    waking::posters_in_their_order: EVERY DEEP,
    waking::poster_whose_room_is_taken: EVERY DEEP,
    waking::poster_against_attach: EVERY DEEP,
    blocks::reuse_beside_a_stuck_drop_newest: EVERY DEEP,
    blocks::reuse_beside_a_stuck_drop_oldest: EVERY DEEP,
    blocks::reuse_by_two_posters: EVERY DEEP,
    blocks::sweep_against_a_reader: EVERY DEEP,
    blocks::flush_against_the_last_holder: EVERY DEEP,
    blocks::flush_against_a_block_left_to_posters: EVERY DEEP,
    posters::sole_poster_against_sleep: EVERY DEEP,
    posters::sole_poster_against_stop: EVERY DEEP,
    posters::sole_poster_against_attach: EVERY DEEP,
    posters::sole_poster_against_detach: EVERY DEEP,
    posters::sole_poster_against_a_post: EVERY DEEP,
    posters::two_slices: EVERY DEEP,
    leases::a_claim_to_a_look: SCRIPTED,
    leases::a_claim_to_a_revocation: SCRIPTED,
    leases::a_claim_through_the_holders_proposal: SHORT,
    leases::a_revocation_to_the_holder: SCRIPTED,
    leases::a_revocation_to_a_look: SCRIPTED,
    leases::the_next_to_a_late_look: SCRIPTED,
    leases::to_the_next_owner_of_a_number: SCRIPTED,
    leases::inherited_while_taking_one: SCRIPTED,
    leases::against_a_post: THRICE STALE,
    leases::against_two_posts: TWICE STALE,
    leases::the_next_against_a_late_rival: TWICE STALE,
    leases::a_rivals_against_a_late_holder: TWICE STALE,
    leases::against_sleep: TWICE STALE,
    leases::against_stop: THRICE STALE,
    leases::against_a_look_at_the_position: TWICE STALE,
    lifecycle::start_against_post: EVERY DEEP,
    lifecycle::start_against_start: EVERY DEEP,
    lifecycle::stop_against_post: EVERY DEEP,
    lifecycle::stop_against_batch: EVERY DEEP,
    lifecycle::stop_against_stop: EVERY DEEP,
    lifecycle::stop_against_flush: EVERY DEEP,
    lifecycle::stop_inside_a_callback: EVERY DEEP,
    lifecycle::stop_that_gives_up_against_delivery: EVERY DEEP,
    lifecycle::attach_against_post: EVERY DEEP,
    lifecycle::attach_against_stop: EVERY DEEP,
    lifecycle::detach_against_post: EVERY DEEP,
    lifecycle::detach_against_an_unheard_post: EVERY DEEP,
    lifecycle::receiver_drop_against_post: EVERY DEEP,
    retention::history_with_block: EVERY DEEP,
    retention::history_with_drop_newest: EVERY DEEP,
    retention::history_with_drop_oldest: EVERY DEEP,
    retention::vital_with_drop_newest: EVERY DEEP,
    retention::vital_with_drop_oldest: EVERY DEEP,
    retention::vital_post_that_waits: EVERY DEEP,
    retention::budget_with_block: EVERY DEEP,
    retention::budget_with_drop_newest: EVERY DEEP,
    retention::budget_with_drop_oldest: EVERY DEEP,
    retention::budget_with_a_locked_backlog: EVERY DEEP STALE,
    retention::budget_with_a_receiver_that_leaves: EVERY DEEP,
    retention::topic_that_grows: EVERY,
    dropping::block_with_two_posters: EVERY DEEP,
    dropping::drop_newest_with_two_posters: EVERY DEEP,
    dropping::drop_oldest_with_two_posters: EVERY DEEP,
    dropping::drop_newest_against_stop: EVERY DEEP,
    dropping::drop_oldest_against_stop: EVERY DEEP,
    dropping::rejoin_against_post: EVERY DEEP,
    dropping::resume_against_an_eviction: EVERY DEEP,
    dropping::resume_against_a_detach_and_a_stop: EVERY DEEP,
    dropping::segments_shorter_than_blocks: EVERY DEEP,
    listeners::after_another: EVERY DEEP,
    listeners::after_one_that_fails: EVERY DEEP,
    listeners::shared_pool: QUICK,
    listeners::keyed_pool: EVERY,
    listeners::pool_against_stop: EVERY DEEP,
    listeners::batch_against_sweep_and_flush: EVERY DEEP,
    listeners::batch_in_the_way_of_a_budget: EVERY DEEP,
    listeners::task_against_post_and_flush: EVERY DEEP,
}
