//! Running users' code: panics stay inside, and the thread remembers which bus it is working for.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::ring::Seat;
use super::sync::per_thread;

/// Runs `code`, and turns a panic into its message.
#[inline]
pub(crate) fn contain<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(into_message)
}

#[cold]
fn into_message(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    let message = text.unwrap_or("a value that is not text").to_owned();
    // The panic's own value may panic when dropped, and so may that one's. An endless chain is leaked.
    let discard = |panic, _| catch_unwind(AssertUnwindSafe(move || drop(panic))).err();
    std::mem::forget((0..8).try_fold(panic, discard));
    message
}

/// Tells live buses apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct BusId(pub(crate) usize);

per_thread! {
    static SERVING: RefCell<Vec<(BusId, Option<Arc<Seat>>)>> = RefCell::new(Vec::new());
}

/// While this lives, the thread is in a callback or destructor of a bus and must not wait for it.
pub(crate) struct Inside(PhantomData<*const ()>);

impl Inside {
    /// `listener` is the one whose thread this is, if any.
    pub(crate) fn enter(bus: BusId, listener: Option<Arc<Seat>>) -> Self {
        // Fails only while the thread is exiting, when it is no listener's any more.
        let _ = SERVING.try_with(|buses| buses.borrow_mut().push((bus, listener)));
        Self(PhantomData)
    }

    pub(crate) fn of(bus: BusId) -> bool {
        Self::outermost(bus).is_some()
    }

    /// The listener of `bus` that runs on this thread.
    pub(crate) fn listener_of(bus: BusId) -> Option<Arc<Seat>> {
        Self::outermost(bus).flatten()
    }

    fn outermost(bus: BusId) -> Option<Option<Arc<Seat>>> {
        let found =
            SERVING.try_with(|buses| buses.borrow().iter().find(|entry| entry.0 == bus).cloned());
        found.ok().flatten().map(|entry| entry.1)
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        let _ = SERVING.try_with(|buses| buses.borrow_mut().pop());
    }
}
