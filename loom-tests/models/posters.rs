//! The sole poster, whose races are settled by fences, and slices.

use loom::thread::{JoinHandle, spawn};

use crate::bus::Overflow::Block;
use crate::bus::{Bus, Listener, PostErrorKind};
use crate::support::*;

/// Posts one event as the sole poster, and then `count` from a new thread, which returns how many of
/// all were accepted.
fn post_alone(bus: &Bus<Event>, events: &mut Events, count: usize) -> JoinHandle<usize> {
    let mut sole = bus.sole_poster().unwrap();
    sole.post(events.make()).unwrap();
    let events = Vec::from_iter((0..count).map(|_| events.make()));
    spawn(move || {
        let accepted = events.into_iter().filter_map(|event| sole.post(event).ok());
        1 + accepted.count()
    })
}

pub fn sole_poster_against_sleep() {
    let (bus, mut events) = started(FOUR_SLOT_BLOCKS);
    let mut receiver = subscribe(&bus, Block);
    let poster = post_alone(&bus, &mut events, 2);
    assert_eq!(Seen::receive(&mut receiver, 3).ids(), [0, 1, 2]);
    poster.join().unwrap();
}

pub fn sole_poster_against_stop() {
    let (bus, mut events) = started(FOUR_SLOT_BLOCKS);
    let mut receiver = subscribe(&bus, Block);
    let poster = post_alone(&bus, &mut events, 2);
    let report = bus.stop();
    let seen = Seen::receive(&mut receiver, usize::MAX);
    seen.assert_accounts_for(&receiver.stats(), report.accepted);
    assert_eq!(seen.ids(), [0, 1, 2][..poster.join().unwrap()]);
    events.assert_all_dropped_once();
}

/// Until the listener comes, the sole poster drops its events and leaves their slots empty.
pub fn sole_poster_against_attach() {
    let (bus, mut events) = started(FOUR_SLOT_BLOCKS);
    let poster = post_alone(&bus, &mut events, 2);
    let mut receiver = subscribe(&bus, Block);
    poster.join().unwrap();
    end_of_race();
    bus.stop();
    let seen = Seen::receive(&mut receiver, usize::MAX);
    assert!([Some(1), Some(2)].ends_with(&seen.all()));
    events.assert_all_dropped_once();
}

pub fn sole_poster_against_detach() {
    let (bus, mut events) = started(FOUR_SLOT_BLOCKS);
    let seen = Seen::default();
    let mut record = seen.clone();
    let callback = async move |event: &Event| record.on_event(event);
    let task = bus.listener("").run_async(callback).unwrap();
    let (listener, poster) = (task.handle(), post_alone(&bus, &mut events, 1));
    cancel(listener.detach_async());
    block_on(task);
    poster.join().unwrap();
    end_of_race();
    assert!([Some(0), Some(1)].starts_with(&seen.all()) && !seen.all().is_empty());
    seen.assert_accounts_for(&listener.stats(), seen.ids().len() as u64);
    drop((listener, bus));
    events.assert_all_dropped_once();
}

/// An ordinary post falls before the sole poster, or after it, or is handed back.
pub fn sole_poster_against_a_post() {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let receiver = subscribe(&bus, Block);
    events.post(&bus, 1);
    let (handle, event) = (bus.handle(), events.make());
    let other = spawn(move || handle.post(event).map_err(|refused| refused.kind()));
    let mut sole = bus.sole_poster().unwrap();
    sole.post_batch([events.make(), events.make()]).unwrap();
    drop(sole);
    let other = other.join().unwrap();
    end_of_race();
    let mut seen = Seen::default();
    finish(bus, events, receiver, &mut seen);
    match other {
        Ok(()) => assert!(seen.ids() == [0, 1, 2, 3] || seen.ids() == [0, 2, 3, 1]),
        Err(kind) => assert_eq!(
            (kind, seen.ids()),
            (PostErrorKind::SolePoster, vec![0, 2, 3])
        ),
    }
}

/// Two slices cross the ends of blocks. Each keeps its order, and the second has to wait for room.
pub fn two_slices() {
    let bus = Bus::builder().capacity(TWO_SLOT_BLOCKS).build().unwrap();
    bus.start().unwrap();
    let mut receiver = bus.listener("").subscribe().unwrap();
    let posters = [&[1u8, 2, 3][..], &[4, 5, 6, 7]].map(|slice| {
        let bus = bus.handle();
        spawn(move || bus.post_slice(slice).unwrap())
    });
    let mut seen = Vec::new();
    while seen.len() < 7 {
        seen.extend_from_slice(&receiver.recv_many(7).unwrap());
    }
    seen.sort_by_key(|&event| event > 3);
    assert_eq!(seen, [1, 2, 3, 4, 5, 6, 7]);
    posters
        .into_iter()
        .for_each(|poster| poster.join().unwrap());
}
