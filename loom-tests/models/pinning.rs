//! A poster or a `DropOldest` receiver that stops anywhere keeps no block of events alive.

use std::sync::Arc;
use std::time::Duration;

use loom::sync::Mutex;
use loom::thread::spawn;

use super::dropping::about_to_resume;
use crate::bus::Overflow::DropOldest;
use crate::bus::{Bus, BusHandle};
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
            // Just after an eviction the table has one event beyond the depth, and the poster has up to two.
            assert!(alive.iter().any(|&alive| alive <= DEPTH + 3), "{alive:?}");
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

/// An event whose destructor waits for a lock.
struct Gated {
    _event: Event,
    gate: Option<Arc<Mutex<()>>>,
}

impl Drop for Gated {
    fn drop(&mut self) {
        self.gate.iter().for_each(|gate| drop(gate.lock()));
    }
}

/// A post is lapped before its stamp, and the thread that skips its slot is then stuck in a later event's
/// destructor. A flush that covers only the late event still finishes.
pub fn a_late_event_to_a_flush() {
    let (builder, mut events) = (Bus::builder().history(1), Events::default());
    let bus = builder.capacity(FOUR_SLOT_BLOCKS).build().unwrap();
    bus.start().unwrap();
    let (gate, handles) = (Arc::new(Mutex::new(())), [(); 2].map(|()| bus.handle()));
    let closed = gate.lock().unwrap();
    let mut make = |gate| Gated {
        _event: events.make(),
        gate,
    };
    let post = |bus: &BusHandle<Gated>, event| assert!(bus.post(event).is_ok());
    post(&bus, make(None));
    let (late, [first, second]) = (make(None), handles);
    let (mut flush, mut stuck) = (Box::pin(bus.flush_async()), None);
    let mut is_done = false;
    let poster = suspend::during(
        move || post(&first, late),
        || {
            post(&bus, make(None));
            is_done = cancel(&mut flush).is_some();
            post(&bus, make(Some(Arc::clone(&gate))));
            let lap = [(); DEPTH + 4].map(|()| make(None));
            stuck = Some(aside(move || lap.map(|event| post(&second, event))));
        },
    );
    poster.join().unwrap();
    assert!(
        is_done || cancel(&mut flush).is_some(),
        "the flush waits on"
    );
    drop((closed, flush));
    stuck.unwrap().join().unwrap();
    drop(bus);
    events.assert_all_dropped_once();
}

/// Two receivers hold an evicted block of events without a destructor. The second to let go of it frees
/// it, and so has to pass the first one's reads on to the post that reuses it.
pub fn a_read_block_to_its_next_user() {
    let bus = Bus::builder().capacity(TINY).build().unwrap();
    bus.start().unwrap();
    let subscribe = |()| bus.listener("").overflow(DropOldest).subscribe().unwrap();
    // The stuck one keeps the readers' checkpoints from passing anything on.
    let (receivers, [mut holder, _stuck]) = ([(); 2].map(subscribe), [(); 2].map(subscribe));
    let post = |count| (0..count).for_each(|event: u8| bus.post(event).unwrap());
    post(1);
    let readers = receivers.map(|mut receiver| {
        aside(move || {
            let event = receiver.recv().unwrap();
            loom::thread::park();
            assert_eq!(*event, 0);
            drop(event);
            receiver
        })
    });
    post(8);
    // While a later block is held, the posts need the one that is freed.
    assert!(holder.recv().is_err());
    let _held = holder.recv().unwrap();
    for reader in &readers {
        reader.thread().unpark();
        let_others_run();
    }
    post(8);
    let _still_attached = readers.map(|reader| reader.join().unwrap());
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
