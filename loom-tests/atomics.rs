//! loom's atomics, with three additions: a bound on stale loads, a step at which to suspend a thread,
//! and a check on the memory behind a slab's pointer.
//!
//! loom lets each load return any value that the memory model allows, and its preemption bound does not
//! limit that. The ring has so many loads that their combinations would never end. So loom's atomic
//! holds the number of a write, which shows whether a load has returned the latest one.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;

use crate::search;
use crate::suspend::step;

const NO_WRITE: usize = usize::MAX;

pub struct Atomic<T> {
    write: loom::sync::atomic::AtomicUsize,
    /// What each write stored.
    values: RefCell<Vec<Written<T>>>,
    latest: Cell<usize>,
}

struct Written<T> {
    value: T,
    /// A `*mut u8` is a slab, whose allocation loom does not see. This stands in for the slab's memory.
    /// The thread that stores the pointer writes it, and each thread that gets the pointer reads it.
    memory: Option<UnsafeCell<()>>,
}

impl<T> Written<T> {
    fn new(value: T) -> Self {
        let is_slab = type_name::<T>() == type_name::<*mut u8>();
        let memory = is_slab.then(|| UnsafeCell::new(()));
        memory.iter().for_each(|memory| memory.with_mut(|_| ()));
        Self { value, memory }
    }
}

// SAFETY: loom runs one thread at a time. Like any atomic, this only copies its values.
unsafe impl<T> Send for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Atomic<T> {}

impl<T: Copy + PartialEq> Atomic<T> {
    pub fn new(value: T) -> Self {
        Self {
            write: loom::sync::atomic::AtomicUsize::new(0),
            values: RefCell::new(vec![Written::new(value)]),
            latest: Cell::new(0),
        }
    }

    fn value(&self, write: usize) -> T {
        self.values.borrow()[write].value
    }

    /// The value of a write, for a thread that has just read it.
    fn receive(&self, write: usize) -> T {
        let Written { value, memory } = &self.values.borrow()[write];
        memory.iter().for_each(|memory| memory.with(|_| ()));
        *value
    }

    fn number(&self, value: T) -> usize {
        self.values.borrow_mut().push(Written::new(value));
        self.values.borrow().len() - 1
    }

    pub fn load(&self, ordering: Ordering) -> T {
        step();
        let write = if search::must_load_newest() {
            // A compare-and-swap that fails is a load of the newest value.
            let failed = self.write.compare_exchange(NO_WRITE, 0, ordering, ordering);
            failed.expect_err("no write has that number")
        } else {
            self.write.load(ordering)
        };
        if write != self.latest.get() {
            search::note_stale_load();
        }
        self.receive(write)
    }

    pub fn store(&self, value: T, ordering: Ordering) {
        step();
        let write = self.number(value);
        self.write.store(write, ordering);
        self.latest.set(write);
    }

    /// A write that is not atomic. It fails unless every other access is ordered before it.
    pub fn overwrite(&mut self, value: T) {
        self.write.with_mut(|_| ());
        *self = Self::new(value);
    }

    fn modify(&self, ordering: Ordering, change: impl FnOnce(T) -> T) -> T {
        step();
        let write = self.number(self.value(0));
        let old = self.receive(self.write.swap(write, ordering));
        self.values.borrow_mut()[write].value = change(old);
        self.latest.set(write);
        old
    }

    pub fn swap(&self, value: T, ordering: Ordering) -> T {
        self.modify(ordering, |_| value)
    }

    pub fn compare_exchange(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        step();
        let (write, mut seen) = (self.number(new), self.latest.get());
        loop {
            let expected = match self.value(seen) == current {
                true => seen,
                false => NO_WRITE,
            };
            match self
                .write
                .compare_exchange(expected, write, success, failure)
            {
                Ok(_) => break,
                // Another write has stored the same value.
                Err(other) if self.value(other) == current => seen = other,
                Err(other) => return Err(self.receive(other)),
            }
        }
        self.latest.set(write);
        Ok(current)
    }

    pub fn fetch_update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut seen = self.load(failure);
        while let Some(new) = change(seen) {
            match self.compare_exchange(seen, new, success, failure) {
                Ok(old) => return Ok(old),
                Err(newer) => seen = newer,
            }
        }
        Err(seen)
    }
}

macro_rules! arithmetic {
    ($($type:ty),*) => {$(
        #[allow(dead_code, reason = "the bus does not use each of these on each type")]
        impl Atomic<$type> {
            pub fn fetch_add(&self, value: $type, ordering: Ordering) -> $type {
                self.modify(ordering, |old| old.wrapping_add(value))
            }

            pub fn fetch_sub(&self, value: $type, ordering: Ordering) -> $type {
                self.modify(ordering, |old| old.wrapping_sub(value))
            }

            pub fn fetch_or(&self, value: $type, ordering: Ordering) -> $type {
                self.modify(ordering, |old| old | value)
            }

            pub fn fetch_and(&self, value: $type, ordering: Ordering) -> $type {
                self.modify(ordering, |old| old & value)
            }
        }
    )*};
}

arithmetic!(u32, u64, usize);
