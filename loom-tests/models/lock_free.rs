//! `try_post` returns wherever another thread is suspended, and is refused only if a lossless listener
//! is full.

use std::task::{Context, Waker};
use std::time::Duration;

use crate::bus::Overflow::{self, Block, DropNewest, DropOldest};
use crate::bus::{Bus, BusHandle, PostErrorKind};
use crate::support::*;
use crate::suspend;

/// More than the table holds, so that the posts lap the suspended thread.
const POSTS: usize = 36;

/// Suspends `call`, and posts meanwhile. `lossless` says how many events a lossless listener has
/// certainly finished, if there is one. Returns what `call` does.
fn post_during<T: 'static>(
    bus: &Bus<Event>,
    events: &mut Events,
    lossless: Option<usize>,
    call: impl FnOnce(BusHandle<Event>) -> T + 'static,
) -> T {
    let (handle, made_before) = (bus.handle(), events.made());
    let posts = || {
        for earlier in made_before..made_before + POSTS {
            if let Err(refused) = bus.try_post(events.make()) {
                assert_eq!(refused.kind(), PostErrorKind::Full);
                let finished = lossless.expect("only a lossless listener refuses a post");
                assert!(earlier - finished >= bus.capacity(), "it was not full");
                break;
            }
        }
        end_of_race();
    };
    suspend::during(|| call(handle), posts).join().unwrap()
}

fn if_lossless(overflow: Overflow, finished: usize) -> Option<usize> {
    (overflow == Block).then_some(finished)
}

/// The suspended post opens a block, and takes an old one out of the table.
fn post(overflow: Overflow) {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let (mut receiver, mut seen) = (subscribe(&bus, overflow), Seen::default());
    for count in 1..=8 {
        events.post(&bus, 1);
        if overflow == Block {
            seen.receive_until(&mut receiver, count);
        }
    }
    let event = events.make();
    post_during(&bus, &mut events, if_lossless(overflow, 8), |bus| {
        drop(bus.try_post(event))
    });
    finish(bus, events, receiver, &mut seen);
}

pub fn post_beside_block() {
    post(Block);
}

pub fn post_beside_drop_newest() {
    post(DropNewest);
}

pub fn post_beside_drop_oldest() {
    post(DropOldest);
}

/// The suspended thread takes a lease, uses it up, and takes the next.
pub fn posts_under_a_lease() {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let (receiver, own) = (subscribe(&bus, DropOldest), [(); 3].map(|()| events.make()));
    lease_at_once();
    post_during(&bus, &mut events, None, |bus| {
        own.into_iter().for_each(|event| bus.post(event).unwrap())
    });
    finish(bus, events, receiver, &mut Seen::default());
}

/// The suspended thread revokes a lease whose holder does not answer.
pub fn revocation() {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let receiver = subscribe(&bus, DropOldest);
    lease_at_once();
    events.post(&bus, 1);
    let event = events.make();
    post_during(&bus, &mut events, None, |bus| bus.post(event).unwrap());
    finish(bus, events, receiver, &mut Seen::default());
}

/// The suspended receiver crosses the end of a block, finds nothing more, and prepares to sleep.
fn receive(overflow: Overflow) {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let mut receiver = subscribe(&bus, overflow);
    events.post(&bus, 3);
    let (receiver, mut seen) = post_during(&bus, &mut events, if_lossless(overflow, 0), |_| {
        let mut seen = Seen::receive(&mut receiver, 3);
        if let Some(next) = cancel(receiver.recv_async()) {
            seen.note(next);
        }
        (receiver, seen)
    });
    finish(bus, events, receiver, &mut seen);
}

pub fn receive_with_block() {
    receive(Block);
}

pub fn receive_with_drop_newest() {
    receive(DropNewest);
}

pub fn receive_with_drop_oldest() {
    receive(DropOldest);
}

/// With a stuck `DropOldest` receiver, which has lost some events already.
fn beside_a_stuck_receiver(bus: Bus<Event>, call: impl FnOnce(BusHandle<Event>) + 'static) {
    let (receiver, mut events) = (subscribe(&bus, DropOldest), Events::default());
    events.post(&bus, 7);
    post_during(&bus, &mut events, None, call);
    finish(bus, events, receiver, &mut Seen::default());
}

pub fn stats() {
    beside_a_stuck_receiver(started(TWO_SLOT_BLOCKS).0, |bus| drop(bus.stats()));
}

pub fn attach_and_leave() {
    beside_a_stuck_receiver(with_history(TWO_SLOT_BLOCKS, 2).0, |bus| {
        let late = bus.listener("").overflow(DropNewest).from_history();
        drop(late.subscribe());
    });
}

pub fn vital_post() {
    let mut vital = Events::default();
    let event = vital.make();
    beside_a_stuck_receiver(started(TWO_SLOT_BLOCKS).0, |bus| {
        bus.post_vital(event).unwrap()
    });
    vital.assert_all_dropped_once();
}

pub fn post_within_a_budget() {
    let mut other = Events::default();
    let event = other.make();
    beside_a_stuck_receiver(with_budget(TWO_SLOT_BLOCKS, 2).0, |bus| {
        bus.try_post(event).unwrap()
    });
    other.assert_all_dropped_once();
}

/// A lossless listener refuses posts only for events that it then gets.
pub fn attach_a_lossless_listener() {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let (handle, mut was_refused) = (bus.handle(), false);
    let attacher = suspend::during(
        move || subscribe(&handle, Block),
        || {
            was_refused = (0..POSTS).any(|_| bus.try_post(events.make()).is_err());
            end_of_race();
        },
    );
    let mut receiver = attacher.join().unwrap();
    bus.stop();
    let seen = Seen::receive(&mut receiver, usize::MAX);
    assert_eq!(seen.ids().len(), seen.all().len());
    assert!(!was_refused || seen.ids().len() >= TWO_SLOT_BLOCKS);
    events.assert_all_dropped_once();
}

pub fn flush() {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let mut receiver = subscribe(&bus, DropOldest);
    events.post(&bus, 3);
    let mut seen = Seen::receive(&mut receiver, 3);
    post_during(&bus, &mut events, None, |bus| {
        drop(bus.flush(Duration::ZERO))
    });
    finish(bus, events, receiver, &mut seen);
}

/// A listener handles three events, and is then detached.
pub fn listener_and_detach() {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let listener = bus.listener("").overflow(DropNewest);
    let handle_event = async |event: &Event| assert!(event.id() < u8::MAX);
    let mut task = Box::pin(listener.run_async(handle_event).unwrap());
    events.post(&bus, 3);
    post_during(&bus, &mut events, None, move |_| {
        let context = &mut Context::from_waker(Waker::noop());
        assert!(task.as_mut().poll(context).is_pending());
        cancel(task.handle().detach_async());
        while task.as_mut().poll(context).is_pending() {}
    });
    drop(bus);
    events.assert_all_dropped_once();
}

/// A post that waits holds the semaphore's lock for a while, and has room set aside for it.
pub fn waiting_post() {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let receiver = subscribe(&bus, Block);
    events.post(&bus, 6);
    let event = events.make();
    post_during(&bus, &mut events, Some(0), |bus| {
        assert!(cancel(bus.post_async(event)).is_none())
    });
    finish(bus, events, receiver, &mut Seen::default());
}
