//! The guards through which a receiver lends its events.

use std::fmt::{self, Debug, Formatter};
use std::ops::Deref;
use std::slice;

use crate::bus::ring::Reader;

/// A run of events on loan from a [`Receiver`](crate::Receiver). It dereferences to a slice, which is
/// never empty. Dropping it counts them all as delivered.
///
/// ```
/// # let bus = flintbus::Bus::<u32>::builder().build()?;
/// # let mut receiver = bus.listener("main").subscribe()?;
/// # bus.start()?;
/// bus.post_batch([10, 20, 30])?;
/// let events = receiver.recv_many(16)?;
/// assert_eq!((events.sequence(), events.len()), (0, 3));
/// for event in &events {
///     println!("{event}");
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct EventsGuard<'a, E> {
    pub(super) reader: &'a mut Reader<E>,
    pub(super) count: usize,
}

impl<E> EventsGuard<'_, E> {
    /// The first event's number in the bus's one order, which counts from 0. The others follow on from it.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.reader.position()
    }
}

impl<E> Deref for EventsGuard<'_, E> {
    type Target = [E];

    #[inline]
    fn deref(&self) -> &[E] {
        self.reader.events(self.count)
    }
}

impl<'a, E> IntoIterator for &'a EventsGuard<'_, E> {
    type Item = &'a E;
    type IntoIter = slice::Iter<'a, E>;

    #[inline]
    fn into_iter(self) -> slice::Iter<'a, E> {
        self.iter()
    }
}

impl<E> Drop for EventsGuard<'_, E> {
    #[inline(always)]
    fn drop(&mut self) {
        self.reader.advance(self.count);
    }
}

/// One event on loan from a [`Receiver`](crate::Receiver). Dropping it counts the event as delivered.
pub struct EventGuard<'a, E>(pub(super) EventsGuard<'a, E>);

impl<E> EventGuard<'_, E> {
    /// The event's number in the bus's one order, which counts from 0.
    ///
    /// ```
    /// # let bus = flintbus::Bus::<&str>::builder().build()?;
    /// # bus.start()?;
    /// bus.post("unheard")?;
    /// let mut receiver = bus.listener("late").subscribe()?;
    /// bus.post("heard")?;
    /// assert_eq!(receiver.recv()?.sequence(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.0.sequence()
    }
}

impl<E> Deref for EventGuard<'_, E> {
    type Target = E;

    #[inline]
    fn deref(&self) -> &E {
        &self.0.reader.events(1)[0]
    }
}

impl<E: Debug> Debug for EventsGuard<'_, E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        <[E]>::fmt(self, f)
    }
}

impl<E: Debug> Debug for EventGuard<'_, E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        E::fmt(self, f)
    }
}
