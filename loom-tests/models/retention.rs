//! History, vital events, budgets and topics.

use std::sync::Arc;

use loom::thread::spawn;

use crate::bus::Overflow::{self, Block, DropNewest, DropOldest};
use crate::bus::Topics;
use crate::support::*;

/// A late listener gets the history and then the live events, with no hole and no repeat, while posts
/// push the history out of the table.
fn history(overflow: Overflow) {
    let (bus, mut events) = with_history(TINY, 1);
    events.post(&bus, 2);
    let poster = events.post_from_thread(&bus, 2);
    let late = bus.listener("").overflow(overflow).from_history();
    let mut late = late.subscribe().unwrap();
    let seen = Seen::receive(&mut late, 1);
    poster.join().unwrap();
    end_of_race();
    bus.stop();
    let all = [seen.all(), Seen::receive(&mut late, usize::MAX).all()].concat();
    assert!(
        [1, 2, 3].map(Some).ends_with(&all) && !all.is_empty(),
        "{all:?}"
    );
    events.assert_all_dropped_once();
}

pub fn history_with_block() {
    history(Block);
}

pub fn history_with_drop_newest() {
    history(DropNewest);
}

pub fn history_with_drop_oldest() {
    history(DropOldest);
}

/// The vital event arrives in its place, whether the receiver finds its slot or a gap around it.
fn vital(overflow: Overflow) {
    let (bus, mut events) = started(TINY);
    let mut receiver = subscribe(&bus, overflow);
    events.post(&bus, 2);
    let (handle, [vital, second, third]) = (bus.handle(), [(); 3].map(|()| events.make()));
    let poster = spawn(move || {
        handle.post_vital(vital).unwrap();
        handle.post_batch([second, third]).unwrap();
    });
    let mut seen = Seen::receive(&mut receiver, 3);
    assert_eq!(seen.all()[2], Some(2));
    poster.join().unwrap();
    end_of_race();
    finish(bus, events, receiver, &mut seen);
}

pub fn vital_with_drop_newest() {
    vital(DropNewest);
}

pub fn vital_with_drop_oldest() {
    vital(DropOldest);
}

/// The stuck receiver holds a budget's worth of vital events, so the next one waits for it.
pub fn vital_post_that_waits() {
    let (bus, mut events) = with_budget(TWO_SLOT_BLOCKS, 1);
    let mut receiver = subscribe(&bus, DropOldest);
    bus.post_vital(events.make()).unwrap();
    events.post(&bus, 1);
    assert!(bus.try_post_vital(Events::default().make()).is_err());
    let (handle, event) = (bus.handle(), events.make());
    let poster = spawn(move || handle.post_vital(event).unwrap());
    let mut seen = Seen::receive(&mut receiver, 1);
    poster.join().unwrap();
    end_of_race();
    finish(bus, events, receiver, &mut seen);
    assert_eq!(seen.all(), [Some(0), None, Some(2)]);
}

/// The budget holds one event. Two posts take it from each other while the receiver reads.
fn budget(overflow: Overflow) {
    let (bus, mut events) = with_budget(TWO_SLOT_BLOCKS, 1);
    let mut receiver = subscribe(&bus, overflow);
    events.post(&bus, 1);
    let posters = [(); 2].map(|()| events.post_from_thread(&bus, 1));
    let mut seen = Seen::receive(&mut receiver, if overflow == Block { 2 } else { 1 });
    assert_eq!(posters.map(|poster| poster.join().unwrap()), [1, 1]);
    end_of_race();
    finish(bus, events, receiver, &mut seen);
    assert!(overflow != Block || seen.ids().len() == 3);
}

pub fn budget_with_block() {
    budget(Block);
}

pub fn budget_with_drop_newest() {
    budget(DropNewest);
}

pub fn budget_with_drop_oldest() {
    budget(DropOldest);
}

/// The receiver locks its backlog to look for events, while posts push them out of the budget. It has
/// room for the first, and so must get that.
pub fn budget_with_a_locked_backlog() {
    let (bus, mut events) = with_budget(TWO_SLOT_BLOCKS, 1);
    let mut receiver = subscribe(&bus, DropNewest);
    let poster = events.post_from_thread(&bus, 3);
    receiver.stats();
    let mut seen = Seen::receive(&mut receiver, 1);
    poster.join().unwrap();
    end_of_race();
    assert_eq!(seen.all(), [Some(0)]);
    finish(bus, events, receiver, &mut seen);
}

/// The receiver leaves while an eviction is saving an event for it.
pub fn budget_with_a_receiver_that_leaves() {
    let (bus, mut events) = with_budget(TWO_SLOT_BLOCKS, 1);
    let receiver = subscribe(&bus, DropNewest);
    let _stays = subscribe(&bus, DropOldest);
    let poster = events.post_from_thread(&bus, 2);
    drop(receiver);
    poster.join().unwrap();
    end_of_race();
    events.post(&bus, 1);
    assert_eq!(events.alive(), 1);
}

/// A topic's ring starts with two blocks, and grows while it is read. The list of topics is behind a
/// lock that loom does not see.
pub fn topic_that_grows() {
    let (topics, mut events) = (
        Arc::new(Topics::new(TWO_SLOT_BLOCKS).unwrap()),
        Events::default(),
    );
    let mut receiver = topics.listener((), "").subscribe().unwrap();
    (0..3).for_each(|_| topics.post(&(), events.make()).unwrap());
    let posters = [(); 2].map(|()| {
        let (topics, event) = (Arc::clone(&topics), events.make());
        spawn(move || topics.post(&(), event).unwrap())
    });
    let seen = Seen::receive(&mut receiver, 5).ids();
    assert!(seen == [0, 1, 2, 3, 4] || seen == [0, 1, 2, 4, 3]);
    posters
        .into_iter()
        .for_each(|poster| poster.join().unwrap());
    end_of_race();
    drop((receiver, topics));
    events.assert_all_dropped_once();
}
