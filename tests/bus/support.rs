//! Latches, recorders and watchdogs. No test waits by sleeping: it waits for a condition, and fails at
//! the watchdog.

use std::fmt::{Debug, Write};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, Once};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, thread};

use flintbus::{
    Bus, FlushError, Listener, ListenerBuilder, ListenerHandle, ListenerStats, Overflow, Receiver,
    TryRecvError,
};
use tracing::span;

use crate::kinds::{AnyHandle, Kind, Numbered, Outcome};

pub const WATCHDOG: Duration = Duration::from_secs(60);
/// A deadline that is meant to pass.
pub const BRIEFLY: Duration = Duration::from_millis(20);
pub const DROPPING: [Overflow; 2] = [Overflow::DropNewest, Overflow::DropOldest];

pub const POLICIES: [Overflow; 3] = [Overflow::Block, Overflow::DropNewest, Overflow::DropOldest];

pub fn unstarted<E: Send + Sync + 'static>(capacity: usize) -> Bus<E> {
    Bus::builder().capacity(capacity).build().unwrap()
}

pub fn with_history<E: Send + Sync + 'static>(capacity: usize, history: usize) -> Bus<E> {
    let bus = Bus::builder()
        .capacity(capacity)
        .history(history)
        .build()
        .unwrap();
    bus.start().unwrap();
    bus
}

pub fn started<E: Send + Sync + 'static>(capacity: usize) -> Bus<E> {
    let bus = unstarted(capacity);
    bus.start().unwrap();
    bus
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WATCHDOG;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_micros(100));
    }
}

#[track_caller]
pub fn assert_accounted(stats: &ListenerStats, accepted: u64) {
    assert_eq!(
        (stats.delivered + stats.dropped, stats.lag),
        (accepted, 0),
        "{stats:?}"
    );
}

/// Posts `from..` until a post would have to wait, and returns how many were accepted.
pub fn fill(bus: &Bus<u64>, from: u64) -> u64 {
    (from..)
        .take_while(|&event| bus.try_post(event).is_ok())
        .count() as u64
}

/// Every pair of one of `first` and one of `second`. Each is printed, so a failing test shows its case.
pub fn pairs<A: Copy + Debug, B: Copy + Debug, const N: usize>(
    first: impl IntoIterator<Item = A>,
    second: [B; N],
) -> impl Iterator<Item = (A, B)> {
    let pairs = first.into_iter().flat_map(move |a| second.map(|b| (a, b)));
    pairs.inspect(|case| println!("{case:?}"))
}

/// All that a receiver has ready: its events and its gaps.
pub fn received<E: Numbered>(receiver: &mut Receiver<E>) -> Vec<Call> {
    let next = || match receiver.try_recv() {
        Ok(event) => Some(Call::Event(event.number())),
        Err(TryRecvError::Gap(missed)) => Some(Call::Gap(missed)),
        Err(_) => None,
    };
    std::iter::from_fn(next).collect()
}

pub fn events(numbers: impl IntoIterator<Item = u64>) -> Vec<Call> {
    numbers.into_iter().map(Call::Event).collect()
}

/// The names of the listeners that a flush found behind, and of those that it found to have failed.
#[track_caller]
pub fn blamed(flush: Result<(), FlushError>) -> (Vec<String>, Vec<String>) {
    let Err(FlushError::Incomplete { behind, failed }) = flush else {
        panic!("the flush gave {flush:?}");
    };
    let behind = behind.into_iter().map(|listener| listener.name);
    (
        behind.collect(),
        failed.into_iter().map(|(name, _)| name).collect(),
    )
}

#[track_caller]
pub fn assert_failed(flush: Result<(), FlushError>, name: &str) {
    assert_eq!(blamed(flush), (vec![], vec![name.to_owned()]));
}

/// A listener of any kind, and the numbers of the events that its callback has been given.
pub struct Observed<E> {
    pub handle: AnyHandle<E>,
    kind: Kind,
    seen: Arc<Mutex<Vec<u64>>>,
}

impl<E: Numbered> Observed<E> {
    pub fn new(kind: Kind, builder: ListenerBuilder<E>) -> Self {
        Self::running(kind, builder, |_| Ok(()))
    }

    /// It passes `latch` in each event.
    pub fn behind(kind: Kind, builder: ListenerBuilder<E>, latch: &Latch) -> Self {
        let latch = latch.clone();
        Self::running(kind, builder, move |_| {
            latch.pass();
            Ok(())
        })
    }

    pub fn running(
        kind: Kind,
        builder: ListenerBuilder<E>,
        callback: impl Fn(u64) -> Outcome + Clone + Send + Sync + 'static,
    ) -> Self {
        let seen = Arc::<Mutex<Vec<u64>>>::default();
        let list = seen.clone();
        let on_event = move |event: &E| {
            list.lock().unwrap().push(event.number());
            callback(event.number())
        };
        let handle = kind.try_attach(builder, on_event, drop).unwrap();
        Self { handle, kind, seen }
    }

    /// In the order of the calls or, for a pool, which has none, sorted.
    pub fn seen(&self) -> Vec<u64> {
        let mut seen = self.seen.lock().unwrap().clone();
        if self.kind.is_pool() {
            seen.sort();
        }
        seen
    }

    #[track_caller]
    pub fn assert_saw(&self, numbers: impl IntoIterator<Item = u64>) {
        assert_eq!(self.seen(), Vec::from_iter(numbers));
    }

    /// Checks the statistics of a listener that has caught up with `owed` events.
    #[track_caller]
    pub fn assert_accounted(&self, owed: u64) {
        let stats = self.handle.stats();
        assert_accounted(&stats, owed);
        assert_eq!(stats.delivered, self.seen().len() as u64);
    }
}

/// Holds threads until it is opened.
#[derive(Clone, Default)]
pub struct Latch(Arc<(Mutex<(bool, usize)>, Condvar)>);

impl Latch {
    pub fn pass(&self) {
        self.pass_within(WATCHDOG);
    }

    pub fn pass_within(&self, timeout: Duration) {
        let mut state = self.0.0.lock().unwrap();
        state.1 += 1;
        self.0.1.notify_all();
        drop(
            self.0
                .1
                .wait_timeout_while(state, timeout, |state| !state.0),
        );
    }

    pub fn open(&self) {
        self.0.0.lock().unwrap().0 = true;
        self.0.1.notify_all();
    }

    pub fn await_arrivals(&self, count: usize) {
        let waited = self
            .0
            .1
            .wait_timeout_while(self.0.0.lock().unwrap(), WATCHDOG, |state| state.1 < count);
        assert!(!waited.unwrap().1.timed_out(), "nobody came to the latch");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Event(u64),
    Gap(u64),
    Flush,
    Stop,
}

/// A listener that notes its calls, after passing its latch if it has one.
#[derive(Clone, Default)]
pub struct Recorder {
    calls: Arc<Mutex<Vec<Call>>>,
    latch: Option<Latch>,
}

impl Recorder {
    pub fn behind(latch: &Latch) -> Self {
        Self {
            latch: Some(latch.clone()),
            ..Self::default()
        }
    }

    pub fn attach(
        &self,
        bus: &Bus<u64>,
        name: &str,
        overflow: Overflow,
    ) -> ListenerHandle<u64, Self> {
        bus.listener(name)
            .overflow(overflow)
            .spawn(self.clone())
            .unwrap()
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn events(&self) -> Vec<u64> {
        let event = |call| {
            if let Call::Event(event) = call {
                Some(event)
            } else {
                None
            }
        };
        self.calls().into_iter().filter_map(event).collect()
    }

    /// For events numbered from 0: checks that each gap stands just where it belongs, and returns how
    /// many events the calls account for.
    #[track_caller]
    pub fn accounted(&self) -> u64 {
        self.calls().into_iter().fold(0, |next, call| match call {
            Call::Event(event) if event == next => next + 1,
            Call::Gap(missed @ 1..) => next + missed,
            Call::Flush | Call::Stop => next,
            call => panic!("{call:?} where event {next} belongs"),
        })
    }

    fn note(&self, call: Call) {
        self.calls.lock().unwrap().push(call);
    }
}

impl Listener<u64> for Recorder {
    fn on_event(&mut self, event: &u64) {
        self.latch.iter().for_each(Latch::pass);
        self.note(Call::Event(*event));
    }

    fn on_gap(&mut self, missed: u64) {
        self.note(Call::Gap(missed));
    }

    fn on_flush(&mut self) -> io::Result<()> {
        self.note(Call::Flush);
        Ok(())
    }

    fn on_stop(&mut self) {
        self.note(Call::Stop);
    }
}

/// A listener that is held inside the callback of event 0, which this posts.
pub fn held(
    bus: &Bus<u64>,
    name: &str,
    overflow: Overflow,
) -> (Latch, Recorder, ListenerHandle<u64, Recorder>) {
    let latch = Latch::default();
    let recorder = Recorder::behind(&latch);
    let handle = recorder.attach(bus, name, overflow);
    bus.post(0).unwrap();
    latch.await_arrivals(1);
    (latch, recorder, handle)
}

/// Counts the payloads that it makes, and their drops.
#[derive(Clone, Default)]
pub struct Drops {
    made: Arc<AtomicUsize>,
    dropped: Arc<AtomicUsize>,
}

/// Neither `Clone` nor `Default`. They are numbered from 0.
pub struct Payload(Drops, u64);

impl Drops {
    pub fn payload(&self) -> Payload {
        Payload(self.clone(), self.made.fetch_add(1, SeqCst) as u64)
    }

    pub fn count(&self) -> usize {
        self.dropped.load(SeqCst)
    }

    /// While other threads make and drop payloads, this is at most the true number.
    pub fn alive(&self) -> usize {
        self.made.load(SeqCst).saturating_sub(self.count())
    }
}

impl Numbered for Payload {
    fn number(&self) -> u64 {
        self.1
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        self.0.dropped.fetch_add(1, SeqCst);
    }
}

/// Runs a closure when dropped.
pub struct OnDrop(pub Option<Box<dyn FnOnce() + Send + Sync>>);

impl OnDrop {
    pub fn new(run: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(run)))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(run) = self.0.take() {
            run();
        }
    }
}

/// Panics without the hook's message and backtrace.
pub fn quiet_panic(message: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(message))
}

/// A waker that counts.
#[derive(Default)]
pub struct Wakes(pub AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Polls a future once, and drops it.
pub fn poll_once<F: Future>(future: F, wakes: &Arc<Wakes>) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(&Waker::from(wakes.clone())))
}

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Starts to record the log, and returns a reader of the lines about one listener. Only names that
/// contain `logged` are kept.
pub fn log_of(listener: &str) -> impl Fn() -> Vec<String> + use<> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(LogRecorder).unwrap());
    let field = format!("listener={listener:?}");
    move || {
        LOG.lock()
            .unwrap()
            .iter()
            .filter(|line| line.contains(&field))
            .cloned()
            .collect()
    }
}

struct LogRecorder;

impl tracing::Subscriber for LogRecorder {
    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn Debug| {
            write!(line, "{field}={value:?} ").unwrap()
        });
        if line.contains("logged") {
            LOG.lock().unwrap().push(line);
        }
    }

    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
