//! Leases on the tail, against those who revoke them. `posters` has the sole poster's.
//!
//! The searches come first. The models after them are scripted, as those of `scripted` are.

use std::sync::Arc;

use loom::thread::spawn;

use crate::bus::Overflow::Block;
use crate::bus::{Bus, BusHandle, Receiver};
use crate::support::*;
use crate::suspend;

/// A bus on which a post that opens a block takes a lease on the rest of it.
fn leasing(capacity: usize) -> (Bus<Event>, Events, Receiver<Event>) {
    let (bus, events) = started(capacity);
    let receiver = subscribe(&bus, Block);
    lease_at_once();
    (bus, events, receiver)
}

/// A bus on which this thread has posted `count` events, and holds a lease on the rest of the block.
fn leased(count: usize) -> (Bus<Event>, Events, Receiver<Event>) {
    let (bus, mut events, receiver) = leasing(FOUR_SLOT_BLOCKS);
    events.post(&bus, count);
    assert!(bus.is_leased());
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

/// The holder's post is accepted just if the stop counts it.
pub fn against_stop() {
    let (bus, mut events, mut receiver) = leased(1);
    let handle = bus.handle();
    let stopper = spawn(move || (bus.stop().accepted, bus));
    let accepted = 1 + u64::from(handle.post(events.make()).is_ok());
    let (counted, _bus) = stopper.join().unwrap();
    end_of_race();
    assert_eq!(counted, accepted);
    Seen::receive(&mut receiver, usize::MAX).assert_accounts_for(&receiver.stats(), accepted);
}

/// A claim that turns out not to count is never seen as the position.
pub fn against_a_look_at_the_position() {
    let (bus, mut events, _receiver) = leased(1);
    let [looking, rival] = [(); 2].map(|()| bus.handle());
    let looking = spawn(move || looking.position());
    let rival = spawn(move || rival.sole_poster().unwrap());
    let accepted = 1 + u64::from(bus.post(events.make()).is_ok());
    let (seen, _sole) = (looking.join().unwrap(), rival.join().unwrap());
    assert!(seen <= accepted && bus.stats().accepted == accepted);
}

/// A step that posts `count` events, and returns how many were accepted.
fn posts(bus: &Bus<Event>, events: &mut Events, count: usize) -> impl FnOnce() -> u64 + use<> {
    let (bus, own) = (
        bus.handle(),
        Vec::from_iter((0..count).map(|_| events.make())),
    );
    move || {
        let accepted = own.into_iter().filter_map(|event| bus.post(event).ok());
        accepted.count() as u64
    }
}

/// A step that gets the position from `find`. If that is past the second event, it reads `written`.
///
/// The ring rests on this promise of the tail's: whoever sees a claim also sees all that came before it.
fn read_after_claim(
    bus: &Bus<Event>,
    written: &Arc<Plain>,
    find: fn(&BusHandle<Event>) -> u64,
) -> impl FnOnce() + use<> {
    let (bus, written) = (bus.handle(), Arc::clone(written));
    move || assert!(find(&bus) < 2 || written.get() == 1)
}

/// The holder takes a lease, writes something, claims, and gives the lease up. `find` comes at each step.
fn a_claim_to(find: fn(&BusHandle<Event>) -> u64) {
    let ((bus, mut events, receiver), written) = (leasing(FOUR_SLOT_BLOCKS), Arc::default());
    let (read, handle) = (read_after_claim(&bus, &written, find), bus.handle());
    let [first, second] = [(); 2].map(|()| posts(&bus, &mut events, 1));
    let hold = move || {
        first();
        written.add_one();
        second();
        handle.write_tail();
    };
    let mut reader = None;
    let holder = suspend::during(hold, || {
        allow_stale_loads(1);
        reader = Some(aside(read));
    });
    holder.join().unwrap();
    reader.unwrap().join().unwrap();
    finish_with_all(bus, events, receiver, &[]);
}

pub fn a_claim_to_a_look() {
    a_claim_to(BusHandle::position);
}

pub fn a_claim_to_a_revocation() {
    a_claim_to(BusHandle::write_tail);
}

/// A rival reads the position before the claim, but the holder's proposal stands. The rival then puts
/// that end back in the word, and knows of the claim only through it.
pub fn a_claim_through_the_holders_proposal() {
    let ((bus, mut events, _receiver), written) = (leased(1), Arc::default());
    let rival = spawn(read_after_claim(&bus, &written, BusHandle::write_tail));
    written.add_one();
    events.post(&bus, 1);
    rival.join().unwrap();
    end_of_race();
}

/// Only the fences keep a holder from seeing its old word, and from taking the slot that a rival has.
pub fn a_revocation_to_the_holder() {
    let (bus, mut events, receiver) = leasing(FOUR_SLOT_BLOCKS);
    let [hold, revoke] = [2, 1].map(|count| posts(&bus, &mut events, count));
    let mut rival = None;
    let holder = suspend::during(hold, || {
        rival = Some(aside(revoke));
        allow_stale_loads(1);
    });
    holder.join().unwrap();
    forbid_stale_loads();
    rival.unwrap().join().unwrap();
    finish_with_all(bus, events, receiver, &[2]);
}

/// The holder stores a claim after its lease has ended, and is refused. A thread that still sees the
/// old word must not take that claim for the position.
pub fn a_revocation_to_a_look() {
    let (bus, mut events, _receiver) = leasing(FOUR_SLOT_BLOCKS);
    let ([revoking, looking], mut rival) = ([(); 2].map(|()| bus.handle()), None);
    let holder = suspend::during(posts(&bus, &mut events, 2), || {
        rival = Some(aside(move || revoking.sole_poster().unwrap()));
    });
    let_others_run();
    allow_stale_loads(2);
    let look = aside(move || looking.position());
    assert!(look.join().unwrap() <= holder.join().unwrap());
    rival.unwrap().join().unwrap();
}

/// A thread sees the word of one lease, and a position from the next. If it went by that, a second look
/// could find the end of the first lease, and the position would go back.
pub fn the_next_to_a_late_look() {
    let (bus, mut events, _receiver) = leasing(TWO_SLOT_BLOCKS);
    let (holder, handle) = (aside(posts(&bus, &mut events, 4)), bus.handle());
    allow_stale_loads(4);
    let look = aside(move || assert!(handle.position() <= handle.position()));
    look.join().unwrap();
    holder.join().unwrap();
    assert!(bus.is_leased());
}

/// A thread ends while it holds a lease. The next gets its number on another bus, and then goes on
/// under that lease.
pub fn to_the_next_owner_of_a_number() {
    let (bus, mut events, receiver) = leasing(FOUR_SLOT_BLOCKS);
    let (other, mut others, _receiver) = leasing(FOUR_SLOT_BLOCKS);
    let [first, second] = [2, 1].map(|count| posts(&bus, &mut events, count));
    let (take_number, handle) = (posts(&other, &mut others, 1), bus.handle());
    let last_owner = aside(move || {
        first();
        handle.end_thread();
    });
    let next_owner = aside(move || {
        take_number();
        allow_stale_loads(1);
        second();
    });
    last_owner.join().unwrap();
    next_owner.join().unwrap();
    assert!(bus.is_leased());
    finish_with_all(bus, events, receiver, &[]);
}

/// A thread is about to take its first lease. Meanwhile another takes one and ends, so the first gets
/// its number, and with that a lease that still holds.
pub fn inherited_while_taking_one() {
    let (bus, mut events, receiver) = leasing(TWO_SLOT_BLOCKS);
    let heir = suspend::during(posts(&bus, &mut events, 1), || {
        events.post(&bus, 3);
        bus.end_thread();
    });
    heir.join().unwrap();
    assert_eq!(bus.position(), 4);
    finish_with_all(bus, events, receiver, &[0]);
}
