//! Payloads and listeners that let loom see every access, and that add no ordering of their own.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use loom::cell::UnsafeCell;
use loom::sync::Notify;
use loom::thread::JoinHandle;

use crate::bus::{
    Bus, BusBuilder, BusHandle, EventGuard, Listener, ListenerHandle, ListenerStats, Overflow,
    Receiver, RecvError,
};
pub use crate::search::{allow_stale_loads, end_of_race, forbid_stale_loads, lease_at_once, spin};

/// Blocks of one slot, so that two posts reach the next block.
pub const TINY: usize = 1;
/// The smallest capacity with blocks of two slots.
pub const TWO_SLOT_BLOCKS: usize = 4;
/// Blocks of four slots, so that the posts after the first take the fast path.
pub const FOUR_SLOT_BLOCKS: usize = 8;

/// Lets a thread go on. loom cannot see it, so it puts things in sequence without ordering their memory.
pub struct Cue(Arc<AtomicBool>);

impl Cue {
    /// Starts a thread that waits for the cue.
    pub fn before<T: 'static>(run: impl FnOnce() -> T + 'static) -> (Self, JoinHandle<T>) {
        let given = Arc::new(AtomicBool::new(false));
        let cue = Self(Arc::clone(&given));
        let wait = move || {
            while !given.load(Relaxed) {
                spin();
            }
            run()
        };
        (cue, loom::thread::spawn(wait))
    }

    pub fn give(&self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs one step of a scripted model on a new thread, and returns when that has ended or has to wait.
/// Until the caller joins the thread, nothing orders the step before the caller's later ones.
pub fn aside<T: 'static>(step: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    let thread = loom::thread::spawn(step);
    let_others_run();
    thread
}

/// Returns when the other threads have ended or have to wait. Unlike a join, this orders nothing.
pub fn let_others_run() {
    loom::thread::yield_now();
    forbid_stale_loads();
}

/// A count that is not atomic. loom fails any read of it that is not ordered with each write.
#[derive(Default)]
pub struct Plain(UnsafeCell<u8>);

// SAFETY: loom runs one thread at a time, and checks every access.
unsafe impl Sync for Plain {}

impl Plain {
    pub fn get(&self) -> u8 {
        // SAFETY: as above.
        self.0.with(|count| unsafe { *count })
    }

    pub fn add_one(&self) {
        // SAFETY: as above.
        self.0.with_mut(|count| unsafe { *count += 1 });
    }
}

/// An id, and how often the event has been dropped.
pub struct Event(u8, Arc<Plain>);

impl Event {
    pub fn id(&self) -> u8 {
        assert_eq!(self.1.get(), 0, "event {} was read after its drop", self.0);
        self.0
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.1.add_one();
    }
}

/// Makes events numbered from 0, and checks their drops.
#[derive(Default)]
pub struct Events(Vec<Arc<Plain>>);

impl Events {
    pub fn make(&mut self) -> Event {
        let drops = Arc::default();
        self.0.push(Arc::clone(&drops));
        Event(self.0.len() as u8 - 1, drops)
    }

    pub fn made(&self) -> usize {
        self.0.len()
    }

    /// How many have yet to be dropped. loom does not see this look.
    pub fn alive(&self) -> usize {
        let is_alive = |drops: &&Arc<Plain>| Arc::strong_count(drops) > 1;
        self.0.iter().filter(is_alive).count()
    }

    pub fn post(&mut self, bus: &BusHandle<Event>, count: usize) {
        (0..count).for_each(|_| bus.post(self.make()).unwrap());
    }

    /// Posts `count` events from a new thread, which returns how many were accepted.
    pub fn post_from_thread(&mut self, bus: &BusHandle<Event>, count: usize) -> JoinHandle<u64> {
        let (bus, events) = (bus.clone(), Vec::from_iter((0..count).map(|_| self.make())));
        loom::thread::spawn(move || {
            events
                .into_iter()
                .filter_map(|event| bus.post(event).ok())
                .count() as u64
        })
    }

    pub fn assert_dropped(&self, count: usize) {
        assert_eq!(
            Vec::from_iter(self.0[..count].iter().map(|drops| drops.get())),
            vec![1; count]
        );
    }

    pub fn assert_all_dropped_once(&self) {
        self.assert_dropped(self.0.len());
    }
}

pub fn unstarted(capacity: usize) -> (Bus<Event>, Events) {
    (
        Bus::builder().capacity(capacity).build().unwrap(),
        Events::default(),
    )
}

pub fn started(capacity: usize) -> (Bus<Event>, Events) {
    build_and_start(Bus::builder().capacity(capacity))
}

fn build_and_start(builder: BusBuilder<Event>) -> (Bus<Event>, Events) {
    let bus = builder.build().unwrap();
    bus.start().unwrap();
    (bus, Events::default())
}

pub fn with_history(capacity: usize, history: usize) -> (Bus<Event>, Events) {
    build_and_start(Bus::builder().capacity(capacity).history(history))
}

/// Each event weighs 1.
pub fn with_budget(capacity: usize, budget: usize) -> (Bus<Event>, Events) {
    build_and_start(Bus::builder().capacity(capacity).max_bytes(budget, |_| 1))
}

/// Stops the bus and reads the rest. The receiver is told of each event, and each is dropped once.
pub fn finish(bus: Bus<Event>, events: Events, mut receiver: Receiver<Event>, seen: &mut Seen) {
    let accepted = bus.stop().accepted;
    seen.receive_until(&mut receiver, usize::MAX);
    seen.assert_accounts_for(&receiver.stats(), accepted);
    drop((receiver, bus));
    events.assert_all_dropped_once();
}

pub fn subscribe(bus: &BusHandle<Event>, overflow: Overflow) -> Receiver<Event> {
    bus.listener("").overflow(overflow).subscribe().unwrap()
}

/// What a listener saw, in order: an event's id, or `None` for each event in a gap.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<Option<u8>>>>);

impl Seen {
    pub fn listen(
        bus: &BusHandle<Event>,
        overflow: Overflow,
    ) -> (Self, ListenerHandle<Event, Self>) {
        let seen = Self::default();
        (
            seen.clone(),
            bus.listener("").overflow(overflow).spawn(seen).unwrap(),
        )
    }

    pub fn receive(receiver: &mut Receiver<Event>, count: usize) -> Self {
        let mut seen = Self::default();
        seen.receive_until(receiver, count);
        seen
    }

    /// Receives until `count` events in all are accounted for, or the end.
    pub fn receive_until(&mut self, receiver: &mut Receiver<Event>, count: usize) {
        while self.all().len() < count && self.note(receiver.recv()) {}
    }

    /// Returns false at the end.
    pub fn note(&mut self, received: Result<EventGuard<'_, Event>, RecvError>) -> bool {
        match received {
            Ok(event) => self.on_event(&event),
            Err(RecvError::Gap(missed)) => self.on_gap(missed),
            Err(RecvError::Stopped) => return false,
        }
        true
    }

    pub fn all(&self) -> Vec<Option<u8>> {
        self.0.lock().unwrap().clone()
    }

    pub fn ids(&self) -> Vec<u8> {
        self.all().into_iter().flatten().collect()
    }

    /// The listener's statistics say just what it saw, which is everything it was owed.
    pub fn assert_accounts_for(&self, stats: &ListenerStats, accepted: u64) {
        let delivered = self.ids().len() as u64;
        assert_eq!(self.all().len() as u64, accepted);
        assert_eq!(
            (stats.delivered, stats.dropped, stats.lag),
            (delivered, accepted - delivered, 0)
        );
    }

    /// Every event and every gap stands where `order` has it.
    pub fn assert_follows(&self, order: &[u8]) {
        let all = self.all();
        assert_eq!(all.len(), order.len());
        assert!(
            all.iter()
                .zip(order)
                .all(|(seen, id)| seen.is_none_or(|seen| seen == *id)),
            "{all:?} in {order:?}"
        );
    }
}

impl Listener<Event> for Seen {
    fn on_event(&mut self, event: &Event) {
        let id = event.id();
        self.0.lock().unwrap().push(Some(id));
    }

    fn on_gap(&mut self, missed: u64) {
        assert!(missed > 0);
        self.0.lock().unwrap().extend((0..missed).map(|_| None));
    }
}

struct Task {
    notify: Notify,
    woken: AtomicBool,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Relaxed);
        self.notify.notify();
    }
}

/// An executor that polls again only after a wake.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let task = Arc::new(Task {
        notify: Notify::new(),
        woken: AtomicBool::new(false),
    });
    let (waker, mut future) = (Waker::from(Arc::clone(&task)), pin!(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        if task.woken.load(Relaxed) {
            spin();
        }
        task.notify.wait();
        while !task.woken.swap(false, Relaxed) {
            task.notify.wait();
        }
    }
}

/// Polls a future once and drops it, as a lost `select!` does.
pub fn cancel<F: Future>(future: F) -> Option<F::Output> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
