//! Leases on the tail, against those who revoke them. `posters` has the sole poster's.

use loom::thread::spawn;

use crate::bus::Overflow::Block;
use crate::bus::{Bus, Receiver};
use crate::support::*;

/// A bus on which this thread has posted `count` events, and holds a lease on the rest of the block.
fn leased(count: usize) -> (Bus<Event>, Events, Receiver<Event>) {
    let (bus, mut events) = started(FOUR_SLOT_BLOCKS);
    let receiver = subscribe(&bus, Block);
    lease_at_once();
    events.post(&bus, count);
    (bus, events, receiver)
}

/// Every event has arrived once, and all but the `rivals`' in their order.
fn finish_with_all(bus: Bus<Event>, events: Events, receiver: Receiver<Event>, rivals: &[u8]) {
    end_of_race();
    let (mut seen, made) = (Seen::default(), events.made());
    finish(bus, events, receiver, &mut seen);
    let own = seen.ids().into_iter().filter(|id| !rivals.contains(id));
    assert!(own.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(seen.ids().len(), made);
}

pub fn against_a_post() {
    let (bus, mut events, receiver) = leased(1);
    let rival = events.post_from_thread(&bus, 1);
    events.post(&bus, 2);
    rival.join().unwrap();
    finish_with_all(bus, events, receiver, &[1]);
}

pub fn against_two_posts() {
    let (bus, mut events, receiver) = leased(1);
    let rivals = [(); 2].map(|()| events.post_from_thread(&bus, 1));
    events.post(&bus, 1);
    assert_eq!(rivals.map(|rival| rival.join().unwrap()), [1, 1]);
    finish_with_all(bus, events, receiver, &[1, 2]);
}

/// The holder takes its next lease while a rival is still revoking the last.
pub fn the_next_against_a_late_rival() {
    let (bus, mut events, receiver) = leased(3);
    let rival = events.post_from_thread(&bus, 1);
    events.post(&bus, 3);
    rival.join().unwrap();
    finish_with_all(bus, events, receiver, &[3]);
}

/// The rival takes a lease of its own while the last holder is still claiming.
pub fn a_rivals_against_a_late_holder() {
    let (bus, mut events, receiver) = leased(2);
    let rival = events.post_from_thread(&bus, 4);
    events.post(&bus, 1);
    rival.join().unwrap();
    finish_with_all(bus, events, receiver, &[6]);
}

pub fn against_sleep() {
    let (bus, mut events, mut receiver) = leased(1);
    let listener = spawn(move || Seen::receive(&mut receiver, 3).ids());
    events.post(&bus, 2);
    assert_eq!(listener.join().unwrap(), [0, 1, 2]);
}

/// A claim that turns out not to count is never seen as the position.
pub fn against_a_look_at_the_position() {
    let (bus, mut events, _receiver) = leased(1);
    let [looking, rival] = [(); 2].map(|()| bus.handle());
    let looking = spawn(move || looking.stats().accepted);
    let rival = spawn(move || rival.sole_poster().unwrap());
    let accepted = 1 + u64::from(bus.post(events.make()).is_ok());
    let (seen, _sole) = (looking.join().unwrap(), rival.join().unwrap());
    assert!(seen <= accepted && bus.stats().accepted == accepted);
}
