//! Running users' code: panics stay inside, and the thread remembers which bus it is working for.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use super::ring::Consumer;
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

/// Wakes a thread or a task. One task's broken waker must not leave others asleep.
pub(crate) fn wake(waker: Waker) {
    let _ = contain(|| waker.wake());
}

/// Tells live buses apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct BusId(pub(crate) usize);

/// Why a thread is inside a bus.
enum Role {
    Listener(Arc<Consumer>),
    Filter,
    Destructor,
}

per_thread! {
    static ENTERED: RefCell<Vec<(BusId, Role)>> = RefCell::new(Vec::new());
}

/// While this lives, the thread is in a callback or destructor of a bus and must not wait for it.
pub(crate) struct Inside(PhantomData<*const ()>);

impl Inside {
    pub(crate) fn listener(bus: BusId, listener: &Arc<Consumer>) -> Self {
        Self::enter(bus, Role::Listener(Arc::clone(listener)))
    }

    /// For a receiver's filter, which runs on its owner's thread.
    #[inline]
    pub(crate) fn filter(bus: BusId) -> Self {
        Self::enter(bus, Role::Filter)
    }

    pub(crate) fn destructors(bus: BusId) -> Self {
        Self::enter(bus, Role::Destructor)
    }

    #[inline(always)]
    fn enter(bus: BusId, role: Role) -> Self {
        // This fails only while the thread is exiting, when it is no listener's any more.
        let _ = ENTERED.try_with(|buses| buses.borrow_mut().push((bus, role)));
        Self(PhantomData)
    }

    pub(crate) fn of(bus: BusId) -> bool {
        Self::find(bus, |_| Some(())).is_some()
    }

    pub(crate) fn destructor_of(bus: BusId) -> bool {
        Self::find(bus, |role| matches!(role, Role::Destructor).then_some(())).is_some()
    }

    /// The listener of `bus` that runs on this thread.
    pub(crate) fn listener_of(bus: BusId) -> Option<Arc<Consumer>> {
        Self::find(bus, |role| match role {
            Role::Listener(listener) => Some(Arc::clone(listener)),
            _ => None,
        })
    }

    fn find<T>(bus: BusId, matches: impl Fn(&Role) -> Option<T>) -> Option<T> {
        let in_bus = |(id, role): &(BusId, Role)| (*id == bus).then(|| matches(role))?;
        ENTERED
            .try_with(|buses| buses.borrow().iter().find_map(in_bus))
            .ok()?
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        let _ = ENTERED.try_with(|buses| buses.borrow_mut().pop());
    }
}
