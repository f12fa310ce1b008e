//! The models, one race each. Every one also checks that each payload is dropped exactly once, and
//! never read afterwards.

mod blocks;
mod dropping;
mod handover;
mod lifecycle;
mod waking;

use crate::Model;

macro_rules! models {
    ($($module:ident :: $name:ident: $preemptions:literal,)*) => {
        pub const ALL: &[Model] = &[$(Model {
            name: concat!(stringify!($module), "::", stringify!($name)),
            preemptions: $preemptions,
            run: $module::$name,
        }),*];
    };
}

// Each with its preemption bound; the quickest come first, so that a fault shows early.
models! {
    handover::a_reused_block_to_another_poster: 2,
    handover::a_checked_block_to_the_next_reader: 2,
    handover::a_read_block_to_its_last_holder: 2,
    handover::a_read_event_to_a_sweeper: 2,
    handover::a_flush_to_a_receiver_with_more_to_read: 2,
    waking::poster: 3,
    waking::poster_by_stop: 3,
    blocks::sweep_against_a_reader: 3,
    blocks::flush_against_the_last_holder: 3,
    lifecycle::attach_against_post: 3,
    lifecycle::attach_against_stop: 2,
    lifecycle::stop_against_flush: 1,
    waking::two_listeners: 2,
    lifecycle::stop_that_gives_up_against_delivery: 2,
    waking::task_after_a_cancelled_receive: 2,
    lifecycle::start_against_post: 2,
    lifecycle::stop_against_batch: 2,
    waking::listener_with_two_posters: 2,
    lifecycle::start_against_start: 2,
    waking::listener: 2,
    lifecycle::receiver_drop_against_post: 2,
    dropping::drop_oldest_with_two_posters: 3,
    waking::task_beside_a_cancelled_post: 3,
    waking::flusher_by_receiver: 3,
    blocks::reuse_by_two_posters: 3,
    lifecycle::detach_against_post: 2,
    dropping::rejoin_against_post: 2,
    lifecycle::detach_against_an_unheard_post: 2,
    waking::flusher_by_listener: 2,
    blocks::flush_against_a_block_left_to_posters: 1,
    lifecycle::stop_against_post: 2,
    waking::two_flushers: 1,
    blocks::reuse_beside_a_stuck_drop_newest: 2,
    blocks::reuse_beside_a_stuck_drop_oldest: 2,
    lifecycle::stop_against_stop: 2,
    lifecycle::stop_inside_a_callback: 2,
    dropping::block_with_two_posters: 2,
    dropping::drop_newest_with_two_posters: 3,
    dropping::drop_newest_against_stop: 1,
    dropping::drop_oldest_against_stop: 1,
}
