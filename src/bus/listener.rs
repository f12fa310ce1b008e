//! Listeners: the trait, how one is attached, and the handle to it.

use std::fmt::{self, Debug, Formatter};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::ending::Ending;
use super::flush::Flush;
use super::ring::{Reader, Ring, Seat, SeatPlan};
use super::sync::ThreadBuilder;
use super::wait::deadline_after;
use super::{AttachError, BusStats, FlushError, ListenerStats, Receiver, StopTimeout, worker};

/// What a listener's thread calls. Any `FnMut(&E) + Send` is a listener.
///
/// A panic in any method is counted and logged, and the listener carries on.
pub trait Listener<E>: Send {
    /// Handles the next event.
    fn on_event(&mut self, event: &E);

    /// `missed` events were dropped just here: after the last `on_event`, and before the next.
    fn on_gap(&mut self, missed: u64) {
        let _ = missed;
    }

    /// It has caught up, and is about to wait for more.
    fn on_idle(&mut self) {}

    /// Writes buffers out. It is called for each flush and once before `on_stop`; `flush` and `stop`
    /// wait for it, and report its error.
    fn on_flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// The last call, after a stop or a detach.
    fn on_stop(&mut self) {}
}

impl<E, F: FnMut(&E) + Send> Listener<E> for F {
    #[inline]
    fn on_event(&mut self, event: &E) {
        self(event);
    }
}

/// What happens when a listener is full, which is never before it is `capacity` events behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Overflow {
    /// Posts wait. Nothing is lost.
    #[default]
    Block,
    /// It keeps its backlog, and new events pass it by until it has room.
    DropNewest,
    /// It loses its oldest block of events, other than the block it is reading.
    DropOldest,
}

pub(crate) type Filter<E> = Box<dyn FnMut(&E) -> bool + Send>;

/// Sets up a listener; [`spawn`](Self::spawn) or [`subscribe`](Self::subscribe) attaches it.
#[must_use = "nothing is attached until `spawn` or `subscribe`"]
pub struct ListenerBuilder<E> {
    ring: Arc<Ring<E>>,
    name: String,
    overflow: Overflow,
    filter: Option<Filter<E>>,
    busy_spin: bool,
}

impl<E: Send + Sync + 'static> ListenerBuilder<E> {
    pub(crate) fn new(ring: Arc<Ring<E>>, name: String) -> Self {
        Self {
            ring,
            name,
            overflow: Overflow::default(),
            filter: None,
            busy_spin: false,
        }
    }

    /// What happens when this listener is full. The default is [`Overflow::Block`].
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.overflow = overflow;
        self
    }

    /// Passes on only the events that `wanted` accepts; with several filters, those that all accept.
    ///
    /// It runs on the listener's side, so the other events use its capacity, and count as delivered.
    pub fn filter(mut self, mut wanted: impl FnMut(&E) -> bool + Send + 'static) -> Self {
        self.filter = Some(match self.filter {
            Some(mut earlier) => Box::new(move |event| earlier(event) && wanted(event)),
            None => Box::new(wanted),
        });
        self
    }

    /// Waits for events by spinning, never asleep: the lowest latency, for a whole core. It applies to
    /// a listener's thread and to a receiver's blocking calls.
    pub fn busy_spin(mut self) -> Self {
        self.busy_spin = true;
        self
    }

    fn attach(&self, has_thread: bool) -> Result<Reader<E>, AttachError> {
        let plan = SeatPlan {
            name: self.name.as_str().into(),
            overflow: self.overflow,
            has_thread,
        };
        self.ring.attach(plan).ok_or(AttachError::Stopped)
    }

    /// Attaches `listener` on a thread of its own. It gets every event accepted from now on or, before
    /// the start, every event.
    pub fn spawn<L: Listener<E> + 'static>(
        self,
        listener: L,
    ) -> Result<ListenerHandle<E, L>, AttachError> {
        let reader = self.attach(true)?;
        let handle = ListenerHandle {
            ring: self.ring,
            seat: Arc::clone(&reader.seat),
            ended: Arc::default(),
        };
        let ended = Arc::clone(&handle.ended);
        let hand_back =
            move |listener| *ended.lock().unwrap_or_else(PoisonError::into_inner) = Some(listener);
        let thread = ThreadBuilder::new()
            .name(self.name.escape_debug().collect())
            .spawn(move || worker::run(reader, listener, self.filter, self.busy_spin, hand_back));
        handle.seat.control().thread = Some(thread.map_err(AttachError::Spawn)?);
        Ok(handle)
    }

    /// Attaches a [`Receiver`], which has no thread: its owner fetches the events.
    pub fn subscribe(self) -> Result<Receiver<E>, AttachError> {
        Ok(Receiver::new(
            self.attach(false)?,
            self.filter,
            self.busy_spin,
        ))
    }
}

/// The handle to a listener's thread. Dropping it leaves the listener attached.
pub struct ListenerHandle<E, L> {
    ring: Arc<Ring<E>>,
    seat: Arc<Seat>,
    /// Where the thread leaves the listener when it ends.
    ended: Arc<Mutex<Option<L>>>,
}

impl<E, L> ListenerHandle<E, L> {
    /// This listener's counts. They stay readable after it has ended.
    pub fn stats(&self) -> ListenerStats {
        self.ring.listener_stats(&self.seat)
    }

    /// Waits until this listener has handled, and written out, every event accepted before the call.
    pub fn flush(&self, timeout: Duration) -> Result<(), FlushError> {
        Flush::begin(&self.ring, Some(&self.seat))?.wait(timeout)
    }

    /// [`flush`](Self::flush) for a task, without a timer.
    pub async fn flush_async(&self) -> Result<(), FlushError> {
        Flush::begin(&self.ring, Some(&self.seat))?
            .wait_async()
            .await
    }

    /// Gives the listener no new events, and waits until it has handled its backlog and ended. From
    /// its own callback it returns at once, and the listener ends afterwards.
    pub fn detach(&self) -> ListenerStats {
        Ending::of_listener(&self.ring, &self.seat).wait(None);
        self.stats()
    }

    /// Like [`detach`](Self::detach), but gives up on the listener if it has not ended in time. Its
    /// backlog then counts as dropped.
    pub fn detach_timeout(&self, timeout: Duration) -> Result<ListenerStats, StopTimeout> {
        let deadline = deadline_after(timeout);
        Ending::of_listener(&self.ring, &self.seat).wait(deadline);
        let stats = self.stats();
        StopTimeout::check(BusStats {
            accepted: self.ring.accepted(),
            listeners: vec![stats.clone()],
        })
        .map(|_| stats)
    }

    /// [`detach`](Self::detach) for a task. If it is cancelled, the listener still drains and ends.
    pub async fn detach_async(&self) -> ListenerStats {
        Ending::of_listener(&self.ring, &self.seat)
            .wait_async()
            .await;
        self.stats()
    }

    /// Detaches the listener, if it is still attached, and gives it back.
    ///
    /// The error is this handle, if the listener is still in a callback: it was given up on, or it is
    /// the caller.
    pub fn into_inner(self) -> Result<L, Self> {
        self.detach();
        let listener = self
            .ended
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        listener.ok_or(self)
    }
}

impl<E> Debug for ListenerBuilder<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListenerBuilder")
            .field("name", &self.name)
            .field("overflow", &self.overflow)
            .finish()
    }
}

impl<E, L> Debug for ListenerHandle<E, L> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ListenerHandle")
            .field(&self.seat.name)
            .finish()
    }
}
