//! A batch's next events, gathered on the stack so that no iterator runs between claim and stamp.

use std::mem::MaybeUninit;

pub(crate) struct Run<E, const N: usize> {
    /// Those from `first` up to `end` are initialised.
    events: [MaybeUninit<E>; N],
    first: usize,
    end: usize,
}

impl<E, const N: usize> Run<E, N> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            events: [const { MaybeUninit::uninit() }; N],
            first: 0,
            end: 0,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.end - self.first
    }

    /// Fills an empty run with up to `count` events, and says whether it found that many. If `source`
    /// panics, the run keeps what it had given.
    #[inline]
    pub(crate) fn refill(&mut self, source: &mut impl Iterator<Item = E>, count: usize) -> bool {
        /// Counts in a register, and writes the count out on any exit.
        struct Filled<'a>(usize, &'a mut usize);
        impl Drop for Filled<'_> {
            #[inline]
            fn drop(&mut self) {
                *self.1 = self.0;
            }
        }

        self.first = 0;
        let mut filled = Filled(0, &mut self.end);
        for place in &mut self.events[..count.min(N)] {
            let Some(event) = source.next() else {
                return false;
            };
            place.write(event);
            filled.0 += 1;
        }
        true
    }

    /// Takes out the first `count` events. Any that the caller does not iterate over are leaked.
    #[inline]
    pub(crate) fn take(&mut self, count: usize) -> impl ExactSizeIterator<Item = E> {
        let taken = &self.events[self.first..self.end][..count];
        self.first += count;
        // SAFETY: these were initialised, and moving `first` past them makes this their only read.
        taken
            .iter()
            .map(|event| unsafe { event.assume_init_read() })
    }
}

impl<E, const N: usize> Drop for Run<E, N> {
    fn drop(&mut self) {
        self.take(self.len()).for_each(drop);
    }
}
