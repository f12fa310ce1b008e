//! Hand-overs that go wrong only after a long run of bad luck, which a search would take too long to
//! find. So each model spells the run out as steps, one after another and each on a thread of its own.
//! Only the bus's own orderings carry anything from one step to the next.
//!
//! A change to the ring can give a hand-over a second way across, and its model then proves nothing.
//! `loom-tests/weaken` shows that.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};

use loom::thread::JoinHandle;

use crate::bus::Overflow::{Block, DropNewest, DropOldest};
use crate::bus::{Bus, BusHandle, ListenerHandle, Receiver, Topics, TryRecvError};
use crate::support::*;
use crate::suspend;

/// A budget that no model uses up. With a budget, every post takes the slow path and its own block.
const AMPLE: usize = 100;

fn post_aside(bus: &Bus<Event>, events: &mut Events, count: usize) -> JoinHandle<()> {
    let (bus, events) = (
        bus.handle(),
        Vec::from_iter((0..count).map(|_| events.make())),
    );
    aside(move || {
        events
            .into_iter()
            .for_each(|event| bus.post(event).unwrap())
    })
}

/// A lossless listener that runs only when it is polled, on a bus whose events are their own weights.
///
/// The listener is detached, and a post then takes its first event out of the table. If the listener
/// finds the block gone it has to find the detach too, or it takes the event for lost. The events have
/// no destructor, so that a sweep leaves their blocks alone and passes nothing on that way.
struct Detached {
    task: Pin<Box<dyn Future<Output = ()>>>,
    listener: Arc<ListenerHandle<usize, ()>>,
    bus: Bus<usize>,
}

impl Detached {
    /// The listener is asleep, and has yet to be detached.
    fn new(budget: usize, waker: &Waker) -> Self {
        let builder = Bus::builder().max_bytes(budget, |&weight| weight);
        let bus = builder.capacity(TINY).build().unwrap();
        bus.start().unwrap();
        // Once it has an event, the race is over.
        let task = bus
            .listener("")
            .run_async(async |_: &usize| forbid_stale_loads())
            .unwrap();
        let (listener, mut task) = (Arc::new(task.handle()), Box::pin(task));
        assert!(
            task.as_mut()
                .poll(&mut Context::from_waker(waker))
                .is_pending()
        );
        Self {
            task,
            listener,
            bus,
        }
    }

    /// A step that detaches the listener without waiting for it, and then calls `next`.
    fn detach_and(&self, next: fn(&BusHandle<usize>)) -> impl FnOnce() + Send + use<> {
        let (listener, bus) = (Arc::clone(&self.listener), self.bus.handle());
        move || {
            cancel(listener.detach_async());
            next(&bus);
        }
    }

    /// A post makes room in the budget before it claims, so it may not have seen the tail's news.
    fn post_with_an_old_view(&self) -> JoinHandle<()> {
        let bus = self.bus.handle();
        aside(move || {
            allow_stale_loads(3);
            drop(bus.try_post(1));
        })
    }

    fn assert_gets(self, count: u64, steps: impl IntoIterator<Item = JoinHandle<()>>) {
        let mut task = self.task;
        let reader = aside(move || {
            allow_stale_loads(4);
            cancel(&mut task).is_none().then_some(task)
        });
        steps.into_iter().for_each(|step| step.join().unwrap());
        reader.join().unwrap().into_iter().for_each(block_on);
        let stats = self.listener.stats();
        assert_eq!((stats.delivered, stats.dropped), (count, 0));
    }
}

/// A receiver sweeps when it leaves.
fn sweep<E: Send + Sync + 'static>(bus: &BusHandle<E>) {
    drop(bus.listener("").overflow(DropOldest).subscribe().unwrap());
}

/// The post learns of the detach only because the cursor has left the set of lossless ones.
pub fn a_detach_through_the_lossless_set() {
    let model = Detached::new(1, Waker::noop());
    model.bus.post(1).unwrap();
    let steps = [
        aside(model.detach_and(|_| ())),
        model.post_with_an_old_view(),
    ];
    model.assert_gets(1, steps);
}

/// The detach raises the floor on behalf of a waiting post, and another post looks no further.
pub fn a_detach_through_the_floor() {
    let model = Detached::new(2, Waker::noop());
    let bus = model.bus.handle();
    (0..2).for_each(|_| bus.post(1).unwrap());
    // The waiting post weighs nothing, so the detach evicts nothing for it.
    let mut waiting = Box::pin(bus.post_async(0));
    assert!(cancel(&mut waiting).is_none());
    let steps = [
        aside(model.detach_and(|_| ())),
        model.post_with_an_old_view(),
    ];
    model.assert_gets(2, steps);
}

/// A sweep says that nobody needs the table's event, and a post that wants room looks no further.
pub fn a_detach_through_a_sweep_to_a_budget() {
    let model = Detached::new(1, Waker::noop());
    // The sweep's cursor is made beforehand, because a new one would pass the news on too.
    sweep(&model.bus);
    model.bus.post(1).unwrap();
    let steps = [
        aside(model.detach_and(sweep)),
        model.post_with_an_old_view(),
    ];
    model.assert_gets(1, steps);
}

/// Calls a function when it is first woken.
#[derive(Default)]
struct OnWake(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Wake for OnWake {
    fn wake(self: Arc<Self>) {
        let call = self.0.lock().unwrap().take();
        call.into_iter().for_each(|call| call());
    }
}

/// The detach and the sweep come while a post wakes the listener. That is after the post's claim, and
/// before it evicts the blocks that everyone has passed.
pub fn a_detach_through_a_sweep_to_the_window() {
    let on_wake = Arc::new(OnWake::default());
    let model = Detached::new(AMPLE, &Arc::clone(&on_wake).into());
    // As above.
    sweep(&model.bus);
    let (detach, (sender, steps)) = (model.detach_and(sweep), mpsc::channel());
    *on_wake.0.lock().unwrap() = Some(Box::new(move || sender.send(aside(detach)).unwrap()));
    model.bus.post(1).unwrap();
    model.assert_gets(1, [steps.try_recv().unwrap()]);
}

/// The listener has yet to see its block come, so the table cannot tell it why the block has gone.
pub fn a_detach_through_the_oldest_block() {
    let model = Detached::new(1, Waker::noop());
    let (bus, detach) = (
        model.bus.handle(),
        model.detach_and(|bus| bus.post(1).unwrap()),
    );
    let step = aside(move || {
        bus.post(1).unwrap();
        detach();
    });
    model.assert_gets(1, [step]);
}

/// A receiver knows that an event has been posted. It gets the event or a gap, and is never told that
/// there is nothing.
fn an_eviction_to_a_receiver(bus: &Bus<Event>, mut events: Events) {
    let mut receiver = subscribe(bus, DropOldest);
    events.post(bus, 1);
    let poster = post_aside(bus, &mut events, 2);
    let reader = aside(move || {
        allow_stale_loads(6);
        assert_ne!(receiver.try_recv().err(), Some(TryRecvError::Empty));
        receiver
    });
    poster.join().unwrap();
    reader.join().unwrap();
}

/// Another receiver keeps the block in use, so only the table's entry says that it has gone.
pub fn an_eviction_through_the_table() {
    let (bus, events) = started(TINY);
    let _holder = subscribe(&bus, DropNewest);
    an_eviction_to_a_receiver(&bus, events);
}

/// The receiver may still see the block in the table, and then find that it has no references.
pub fn an_eviction_through_the_references() {
    let (bus, events) = started(TINY);
    an_eviction_to_a_receiver(&bus, events);
}

/// A post raises the flag for a warning. If the reporter then found no loss, it would go back to sleep.
pub fn a_loss_to_the_reporter() {
    let (bus, mut events) = started(TINY);
    let _stuck = subscribe(&bus, DropOldest);
    let (poster, handle) = (post_aside(&bus, &mut events, 3), bus.handle());
    let reporter = aside(move || {
        assert!(handle.take_warning_flag());
        allow_stale_loads(2);
        assert_eq!(handle.take_unreported_losses(), 1);
    });
    poster.join().unwrap();
    reporter.join().unwrap();
}

/// A receiver makes room for a waiting post, and meets the cursor of one that has just been attached.
/// If it took that one to be at the first event, the post would wait for a listener with nothing to read.
pub fn a_new_cursor_to_a_search_for_room() {
    let (bus, mut events) = started(TINY);
    let mut full = subscribe(&bus, Block);
    events.post(&bus, 2);
    let mut waiting = Box::pin(bus.post_async(events.make()));
    assert!(cancel(&mut waiting).is_none());
    let handle = bus.handle();
    let attacher = aside(move || subscribe(&handle, Block));
    let reader = aside(move || {
        let event = full.recv().unwrap();
        allow_stale_loads(5);
        drop(event);
        full
    });
    let _still_attached = [attacher, reader].map(|thread| thread.join().unwrap());
    assert!(cancel(&mut waiting).is_some_and(|posted| posted.is_ok()));
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A receiver can miss a post's request for room until the end of its run. So a run has to end within the
/// slack, also where blocks are longer. Here they are of four slots, and the slack is two.
pub fn a_request_for_room_in_a_long_block() {
    let bus = Bus::builder().capacity(4).build().unwrap();
    bus.start().unwrap();
    let mut receiver = bus.listener("").subscribe().unwrap();
    bus.post(0).unwrap();
    drop(receiver.recv());
    bus.post_slice(&[0; 6]).unwrap();
    let (handle, woken) = (bus.handle(), Arc::new(Woken::default()));
    let waker = Waker::from(Arc::clone(&woken));
    let poster = aside(move || {
        let mut post = Box::pin(async move { handle.post_async(0).await });
        let polled = post.as_mut().poll(&mut Context::from_waker(&waker));
        assert!(polled.is_pending());
        post
    });
    let reader = aside(move || {
        allow_stale_loads(4);
        (0..2).for_each(|_| drop(receiver.recv()));
        receiver
    });
    assert!(woken.0.load(Relaxed), "the post sleeps on");
    let _kept = (poster.join(), reader.join());
}

/// A bus whose receiver has had one event. After that its checkpoints are further apart.
fn past_the_first_checkpoint() -> (Bus<Event>, Events, Receiver<Event>) {
    let (bus, mut events) = started(16);
    let mut receiver = subscribe(&bus, Block);
    events.post(&bus, 1);
    Seen::receive(&mut receiver, 1);
    (bus, events, receiver)
}

/// Begins a flush and polls it once. The thread returns it, so that it goes on waiting.
fn flush_aside(bus: &Bus<Event>, woken: &Arc<Woken>) -> JoinHandle<impl Sized + use<>> {
    let (handle, waker) = (bus.handle(), Waker::from(Arc::clone(woken)));
    aside(move || {
        let mut flush = Box::pin(async move { handle.flush_async().await });
        let _ = flush.as_mut().poll(&mut Context::from_waker(&waker));
        flush
    })
}

fn receive_with_an_old_view(mut receiver: Receiver<Event>) -> JoinHandle<Receiver<Event>> {
    aside(move || {
        allow_stale_loads(3);
        Seen::receive(&mut receiver, 1);
        receiver
    })
}

/// A post on the fast path reads nothing of the tail but what it swaps. Its stamp still has to bring
/// the news of a flush, since a receiver with a later event ready only glances at its flags.
pub fn a_flush_through_a_claim_on_the_fast_path() {
    let ((bus, mut events, receiver), woken) = (past_the_first_checkpoint(), Arc::default());
    events.post(&bus, 1);
    let flusher = flush_aside(&bus, &woken);
    let poster = post_aside(&bus, &mut events, 1);
    let reader = receive_with_an_old_view(receiver);
    assert!(woken.0.load(Relaxed), "the flush sleeps on");
    poster.join().unwrap();
    let _kept = (reader.join().unwrap(), flusher.join().unwrap());
}

/// The same for a post under a lease, when the flush comes just before the lease is taken.
pub fn a_flush_through_a_new_lease() {
    let ((bus, mut events, receiver), woken) = (past_the_first_checkpoint(), Arc::default());
    let (mut sole, own) = (bus.sole_poster().unwrap(), [(); 2].map(|()| events.make()));
    let post = move || {
        own.into_iter().for_each(|event| sole.post(event).unwrap());
        sole
    };
    let (handle, mut steps) = (bus.handle(), None);
    let is_between = Arc::new(AtomicBool::new(false));
    let poster = suspend::during(post, || {
        let is_between = Arc::clone(&is_between);
        let look = aside(move || is_between.store(handle.position() == 2, Relaxed));
        steps = Some((look, flush_aside(&bus, &woken)));
    });
    let_others_run();
    let reader = receive_with_an_old_view(receiver);
    let is_missed = is_between.load(Relaxed) && !woken.0.load(Relaxed);
    assert!(!is_missed, "the flush sleeps on");
    let (look, flusher) = steps.unwrap();
    look.join().unwrap();
    let _kept = (poster.join(), reader.join(), flusher.join());
}

/// A block leaves the table and comes back to the same entry, a lap later. A post that has seen
/// neither change still finds it there, and has to see it cleared before it writes to it.
pub fn a_block_that_returns_to_its_entry() {
    /// The table has this many entries, for blocks of one slot.
    const LAP: usize = 8;
    // With a budget and no destructor, nothing that posts do passes the news of an eviction on.
    let builder = Bus::builder().capacity(TINY).max_bytes(AMPLE, |_| 1);
    let bus = builder.build().unwrap();
    bus.start().unwrap();
    // The second keeps the first one's checkpoint from passing anything on.
    let [mut receiver, _stuck] =
        [(); 2].map(|()| bus.listener("").overflow(DropOldest).subscribe().unwrap());
    let post = |stale_loads| {
        let handle = bus.handle();
        move || {
            allow_stale_loads(stale_loads);
            handle.post(0u8).unwrap();
        }
    };
    (0..2).for_each(|_| post(0)());
    let holder = aside(move || {
        let event = receiver.recv().unwrap();
        loom::thread::park();
        drop(event);
        receiver
    });
    let evictor = aside(post(0));
    (3..LAP).for_each(|_| post(0)());
    holder.thread().unpark();
    let_others_run();
    // This post installs the block that has just been freed, and is suspended before its claim.
    let mut rival = None;
    let installer = suspend::during(post(0), || rival = Some(aside(post(2))));
    for thread in [evictor, installer, rival.unwrap()] {
        thread.join().unwrap();
    }
    holder.join().unwrap();
}

/// One post evicts the block that another has claimed and not yet stamped. That other poster goes on
/// to find the block finished, and to clear it for a new use.
pub fn an_unfinished_block_to_its_next_user() {
    let (bus, mut events) = with_budget(TINY, AMPLE);
    let _receiver = subscribe(&bus, DropOldest);
    let (handle, own) = (bus.handle(), [(); 4].map(|()| events.make()));
    let post = move || {
        own.into_iter()
            .for_each(|event| handle.post(event).unwrap())
    };
    let mut evictor = None;
    let poster = suspend::during(post, || evictor = Some(post_aside(&bus, &mut events, 2)));
    poster.join().unwrap();
    evictor.unwrap().join().unwrap();
}

/// On a bus with a budget for one event, the first post's block becomes garbage and stays so. The
/// receiver is the last to let go of it, and in a stream it leaves the dropping to others.
fn make_garbage(bus: &BusHandle<Event>, receiver: &mut Receiver<Event>, events: [Event; 2]) {
    let [first, second] = events;
    bus.post(first).unwrap();
    let held = loop {
        match receiver.try_recv() {
            Err(TryRecvError::Gap(_)) => {}
            other => break other,
        }
    };
    bus.post(second).unwrap();
    held.into_iter().for_each(|event| _ = event.id());
}

/// Suspends `call`, which is about to empty a block of garbage. Meanwhile that block is emptied, used
/// again, and left as garbage again. So `call` has to acquire the block anew.
fn garbage_that_returns(call: fn(&BusHandle<Event>, Event), stale_loads: usize) {
    // A post drops no more than the ring's depth at a time, and here it has to drop all there is.
    let (bus, mut events) = with_budget(8, 1);
    let mut receiver = subscribe(&bus, DropOldest);
    make_garbage(&bus, &mut receiver, [(); 2].map(|()| events.make()));
    Seen::receive(&mut receiver, 1);
    let [event, emptying, first, second] = [(); 4].map(|()| events.make());
    let (handle, other) = (bus.handle(), bus.handle());
    let reuse = move || {
        other.post(emptying).unwrap();
        make_garbage(&other, &mut receiver, [first, second]);
        receiver
    };
    let mut reuser = None;
    let caller = suspend::during(
        move || call(&handle, event),
        || {
            reuser = Some(aside(reuse));
            allow_stale_loads(stale_loads);
        },
    );
    caller.join().unwrap();
    forbid_stale_loads();
    drop((reuser.unwrap().join().unwrap(), bus));
    events.assert_all_dropped_once();
}

pub fn returning_garbage_to_a_post() {
    garbage_that_returns(|bus, event| bus.post(event).unwrap(), 0);
}

pub fn returning_garbage_to_a_flush() {
    garbage_that_returns(|bus, _| drop(cancel(bus.flush_async())), 2);
}

/// A post drops an event and frees its block. A flush sees no more than that the block is free.
pub fn a_freed_block_to_a_flush() {
    let (bus, mut events) = with_budget(8, 2);
    let mut receiver = subscribe(&bus, DropOldest);
    events.post(&bus, 1);
    let mut flush = Box::pin(bus.flush_async());
    assert!(cancel(&mut flush).is_none());
    // A receiver that had caught up would drop the event itself, so this one stays behind.
    events.post(&bus, 1);
    Seen::receive(&mut receiver, 1);
    let poster = post_aside(&bus, &mut events, 1);
    block_on(flush).unwrap();
    events.assert_dropped(1);
    poster.join().unwrap();
}

/// A post makes a block, and the next one's eviction puts it in the inbox while `stats` has the backlog's
/// lock. That finds the block there, and reads which event it holds.
pub fn an_inbox_to_the_holder_of_the_lock() {
    let (bus, mut events) = with_budget(TINY, 1);
    let mut receiver = subscribe(&bus, DropNewest);
    let (handle, mut poster) = (bus.handle(), None);
    let looker = suspend::during(
        move || drop(handle.stats()),
        || {
            poster = Some(post_aside(&bus, &mut events, 2));
            allow_stale_loads(3);
        },
    );
    looker.join().unwrap();
    forbid_stale_loads();
    poster.unwrap().join().unwrap();
    assert_eq!(Seen::receive(&mut receiver, 1).all(), [Some(0)]);
}

/// A topic's ring starts with two blocks. Two posts each need a third, and one of them allocates the
/// slab that both use.
pub fn a_new_slab_to_another_poster() {
    let (topics, mut events) = (Arc::new(Topics::new(TINY).unwrap()), Events::default());
    let _receiver = topics
        .listener((), "")
        .overflow(DropOldest)
        .subscribe()
        .unwrap();
    (0..2).for_each(|_| topics.post(&(), events.make()).unwrap());
    let [first, second] = [(); 2].map(|()| {
        let (topics, event) = (Arc::clone(&topics), events.make());
        move || topics.post(&(), event).unwrap()
    });
    let mut rival = None;
    let poster = suspend::during(first, || rival = Some(aside(second)));
    poster.join().unwrap();
    rival.unwrap().join().unwrap();
}
