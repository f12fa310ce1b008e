//! Drop counting under each policy.

use crate::bus::Overflow::{self, Block, DropNewest, DropOldest};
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
