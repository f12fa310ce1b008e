//! Drop counting under each policy.

use loom::thread::spawn;

use crate::bus::Overflow::{self, Block, DropNewest, DropOldest};
use crate::bus::{Bus, Receiver, RecvError};
use crate::support::*;

/// Two posters run into a full reader while it makes room for one of them, or for both if it is
/// lossless. Either poster may be first.
fn two_posters(overflow: Overflow) {
    let (bus, mut events) = started(TINY);
    let mut receiver = subscribe(&bus, overflow);
    events.post(&bus, 2);
    let mut seen = Seen::receive(&mut receiver, 1);
    let posters = [(); 2].map(|()| events.post_from_thread(&bus, 1));
    seen.receive_until(&mut receiver, if overflow == Block { 3 } else { 2 });
    assert_eq!(posters.map(|poster| poster.join().unwrap()), [1, 1]);
    seen.receive_until(&mut receiver, 4);
    let swapped = seen.all()[2] == Some(3) || seen.all()[3] == Some(2);
    seen.assert_follows(if swapped {
        &[0, 1, 3, 2]
    } else {
        &[0, 1, 2, 3]
    });
    assert!(overflow != Block || seen.ids().len() == 4);
    seen.assert_accounts_for(&receiver.stats(), 4);
    drop((receiver, bus));
    events.assert_all_dropped_once();
}

pub fn block_with_two_posters() {
    two_posters(Block);
}

pub fn drop_newest_with_two_posters() {
    two_posters(DropNewest);
}

pub fn drop_oldest_with_two_posters() {
    two_posters(DropOldest);
}

fn against_stop(overflow: Overflow) {
    let (bus, mut events) = started(TINY);
    let (seen, _handle) = Seen::listen(&bus, overflow);
    events.post(&bus, 3);
    seen.assert_accounts_for(&bus.stop().listeners[0], 3);
    seen.assert_follows(&[0, 1, 2]);
    events.assert_all_dropped_once();
}

pub fn drop_newest_against_stop() {
    against_stop(DropNewest);
}

pub fn drop_oldest_against_stop() {
    against_stop(DropOldest);
}

/// A skipped reader joins the open block in its middle while a poster fills it.
pub fn rejoin_against_post() {
    let (bus, mut events) = started(TWO_SLOT_BLOCKS);
    let mut receiver = subscribe(&bus, DropNewest);
    events.post(&bus, 7);
    Seen::receive(&mut receiver, 2);
    let poster = events.post_from_thread(&bus, 2);
    let seen = Seen::receive(&mut receiver, 7);
    poster.join().unwrap();
    seen.assert_follows(&Vec::from_iter(2..9));
    assert_eq!(receiver.stats().dropped as usize, 7 - seen.ids().len());
    drop((receiver, bus));
    events.assert_all_dropped_once();
}

/// A `DropOldest` receiver that has had two of `posted` events. It has cached their block, and
/// remembers that more are ready there. The first event ends in a checkpoint, so one would not do.
pub fn about_to_resume(
    capacity: usize,
    posted: usize,
) -> (Bus<Event>, Events, Receiver<Event>, Seen) {
    let (bus, mut events) = started(capacity);
    let mut receiver = subscribe(&bus, DropOldest);
    events.post(&bus, posted);
    let seen = Seen::receive(&mut receiver, 2);
    (bus, events, receiver, seen)
}

/// The receiver is just the depth behind. Posts lap it, evict its block, and drop the events there.
pub fn resume_against_an_eviction() {
    let (bus, mut events, mut receiver, mut seen) = about_to_resume(FOUR_SLOT_BLOCKS, 12);
    events.post(&bus, 2);
    let poster = events.post_from_thread(&bus, 3);
    let was_lapped = bus.position() > 14;
    seen.note(receiver.recv());
    poster.join().unwrap();
    end_of_race();
    finish(bus, events, receiver, &mut seen);
    seen.assert_follows(&Vec::from_iter(0..17));
    assert!(!was_lapped || seen.all()[2].is_none());
    assert!(seen.ids().starts_with(&[0, 1]));
}

/// Another receiver leaves and sweeps the block, and then the bus stops. No event is lost to either.
pub fn resume_against_a_detach_and_a_stop() {
    let (bus, events, mut receiver, _) = about_to_resume(16, 4);
    let other = subscribe(&bus, Block);
    let stopper = spawn(move || {
        drop(other);
        bus.stop();
        bus
    });
    let rest = receiver.recv_many(8).unwrap();
    assert_eq!(Vec::from_iter(rest.iter().map(Event::id)), [2, 3]);
    drop(rest);
    let bus = stopper.join().unwrap();
    end_of_race();
    assert_eq!(receiver.recv().err(), Some(RecvError::Stopped));
    drop((receiver, bus));
    events.assert_all_dropped_once();
}

/// Events without a destructor lie in blocks of two segments here. A `DropNewest` receiver loses and
/// rejoins in the middle of blocks, while slices are stamped across segments and blocks are reused.
pub fn segments_shorter_than_blocks() {
    const POSTED: u64 = 7;
    let bus = Bus::builder().capacity(TINY).build().unwrap();
    bus.start().unwrap();
    let mut receiver = bus.listener("").overflow(DropNewest).subscribe().unwrap();
    bus.post_slice(&[0u64, 1, 2]).unwrap();
    let handle = bus.handle();
    let poster = spawn(move || handle.post_slice(&[3, 4, 5, 6]).unwrap());
    let (mut next, mut seen) = (0, Vec::new());
    while next < POSTED {
        match receiver.recv_many(2) {
            Ok(events) => {
                assert_eq!(*events, [next], "a run is one segment");
                seen.push(next);
                next += 1;
            }
            Err(RecvError::Gap(missed)) => next += missed,
            Err(RecvError::Stopped) => unreachable!("nobody stops the bus"),
        }
    }
    poster.join().unwrap();
    end_of_race();
    // Wherever it has stopped in a block, it has room for its depth and no more.
    bus.post_slice(&[7, 8, 9]).unwrap();
    assert!(seen.starts_with(&[0, 1]) && !seen.contains(&2), "{seen:?}");
    let (stats, delivered) = (receiver.stats(), seen.len() as u64);
    assert_eq!(
        (next, stats.delivered, stats.dropped + stats.lag),
        (POSTED, delivered, POSTED + 3 - delivered)
    );
    assert!(stats.lag <= 2);
}
