//! A poster or a `DropOldest` receiver that stops anywhere keeps no block of events alive.

use std::time::Duration;

use loom::thread::spawn;

use super::dropping::about_to_resume;
use crate::bus::Overflow::DropOldest;
use crate::support::*;
use crate::suspend;

/// How far behind a listener may be in a ring with blocks of four slots.
const DEPTH: usize = 12;

/// The suspended post opens a block, evicts another and drops its events.
pub fn a_suspended_post() {
    let (bus, mut events) = started(FOUR_SLOT_BLOCKS);
    let receiver = subscribe(&bus, DropOldest);
    events.post(&bus, DEPTH + 4);
    let (handle, event) = (bus.handle(), events.make());
    let poster = suspend::during(
        move || handle.post(event).unwrap(),
        || {
            events.post(&bus, DEPTH + 4);
            let alive = [(); 4].map(|()| (events.post(&bus, 1), events.alive()).1);
            // Just after an eviction the table has one event beyond the depth, and the poster has one.
            assert!(alive.iter().any(|&alive| alive <= DEPTH + 2), "{alive:?}");
            end_of_race();
        },
    );
    poster.join().unwrap();
    finish(bus, events, receiver, &mut Seen::default());
}

/// Two posts may each finish the other's eviction.
pub fn an_eviction_by_two_posts() {
    let (bus, mut events) = started(TINY);
    let receiver = subscribe(&bus, DropOldest);
    events.post(&bus, 2);
    let posters = [(); 2].map(|()| events.post_from_thread(&bus, 2));
    assert_eq!(posters.map(|poster| poster.join().unwrap()), [2, 2]);
    end_of_race();
    drop(receiver);
    bus.flush(Duration::ZERO).unwrap();
    events.assert_all_dropped_once();
}

/// Posts evict the block at each step of a receive, after which the receiver stalls. It pins nothing
/// once `blocks` more have been posted.
fn stall_after_an_eviction(stale_loads: usize, blocks: usize) {
    let (bus, mut events, mut receiver, mut seen) = about_to_resume(FOUR_SLOT_BLOCKS, 4);
    let receive = move || {
        seen.note(receiver.recv());
        (receiver, seen)
    };
    let reader = suspend::during(receive, || {
        events.post(&bus, DEPTH + 1);
        allow_stale_loads(stale_loads);
    });
    let (receiver, mut seen) = reader.join().unwrap();
    forbid_stale_loads();
    end_of_race();
    events.post(&bus, 4 * blocks);
    assert_eq!(events.alive(), DEPTH + 1);
    finish(bus, events, receiver, &mut seen);
}

pub fn a_receiver_that_stalls() {
    stall_after_an_eviction(0, 1);
}

/// The eviction and the receiver can each miss the other's write.
pub fn a_receiver_that_misses_the_eviction() {
    stall_after_an_eviction(1, 32);
}

/// A post is suspended at each step of a revocation, while the receiver goes on to later blocks.
pub fn a_suspended_revocation() {
    let (bus, mut events, mut receiver, mut seen) = about_to_resume(FOUR_SLOT_BLOCKS, 4);
    events.post(&bus, DEPTH);
    let (handle, event) = (bus.handle(), events.make());
    let poster = suspend::during(
        move || handle.post(event).unwrap(),
        || (0..4).for_each(|_| _ = seen.note(receiver.recv())),
    );
    poster.join().unwrap();
    end_of_race();
    events.post(&bus, DEPTH);
    assert_eq!(events.alive(), DEPTH + 1);
    finish(bus, events, receiver, &mut seen);
}

/// Only the cached reference tells the post that the receiver has finished reading.
pub fn a_cached_reference_to_a_post() {
    let (bus, mut events) = started(FOUR_SLOT_BLOCKS);
    let mut receiver = subscribe(&bus, DropOldest);
    events.post(&bus, 4);
    let reader = aside(move || (Seen::receive(&mut receiver, 2), receiver));
    events.post(&bus, DEPTH + 1);
    events.assert_dropped(4);
    let (mut seen, receiver) = reader.join().unwrap();
    finish(bus, events, receiver, &mut seen);
}

/// A receiver leaves while its reference is being revoked, and the next one gets its cursor.
pub fn a_revocation_against_the_next_receiver() {
    let (bus, mut events, receiver, _) = about_to_resume(FOUR_SLOT_BLOCKS, 4);
    events.post(&bus, DEPTH);
    let (handle, event) = (bus.handle(), events.make());
    let poster = spawn(move || handle.post(event).unwrap());
    drop(receiver);
    let mut next = subscribe(&bus, DropOldest);
    events.post(&bus, 3);
    Seen::receive(&mut next, 2);
    poster.join().unwrap();
    end_of_race();
    events.post(&bus, DEPTH + 5);
    assert_eq!(events.alive(), DEPTH + 1);
    drop((next, bus));
    events.assert_all_dropped_once();
}
