//! A listener that gets one event at a time, on a thread of its own.

use std::convert::Infallible;
use std::error::Error;

use crate::bus::attach::Filter;
use crate::bus::failure::Fault;
use crate::bus::listener::TypedListener;
use crate::bus::pace::Pace;
use crate::bus::ring::Kind;
use crate::bus::subscription::{FlushRequest, Subscription, Work, call_flush};
use crate::bus::{AttachError, Listener, ListenerBuilder, ListenerHandle};

type BoxedError = Box<dyn Error + Send + Sync>;

impl<E: Send + Sync + 'static> ListenerBuilder<E> {
    /// Attaches `listener` on a thread of its own. Give a closure's parameter its type, because the
    /// compiler cannot infer it from the [`Listener`] trait.
    ///
    /// ```
    /// # let bus = flintbus::Bus::<String>::builder().build()?;
    /// bus.listener("printer").spawn(|line: &String| println!("{line}"))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// ```compile_fail,E0277
    /// # let bus = flintbus::Bus::<String>::builder().build().unwrap();
    /// // error: give a closure's parameter its type, as in `|event: &String| ..`
    /// bus.listener("printer").spawn(|line| println!("{line}"));
    /// ```
    pub fn spawn<L: Listener<E> + TypedListener<E, C> + 'static, C>(
        mut self,
        mut listener: L,
    ) -> Result<ListenerHandle<E, L>, AttachError> {
        let subscription = self.attach(Kind::Threads, 1)?;
        self.run_on_thread(subscription, move |subscription, pace, filter| {
            let on_event = |listener: &mut L, event: &E| {
                listener.on_event(event);
                Ok::<(), Infallible>(())
            };
            serve(
                subscription,
                pace,
                filter,
                &mut listener,
                on_event,
                |listener| Some(listener),
            );
            listener
        })
    }

    /// Attaches a callback that can fail, on a thread of its own. What follows an error is up to
    /// [`on_failure`](Self::on_failure).
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// # let bus = flintbus::Bus::<String>::builder().build()?;
    /// let mut file = tempfile::tempfile()?;
    /// bus.listener("journal").try_spawn(move |line| writeln!(file, "{line}"))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_spawn<F, R>(mut self, mut callback: F) -> Result<ListenerHandle<E, F>, AttachError>
    where
        F: FnMut(&E) -> Result<(), R> + Send + 'static,
        R: Into<Box<dyn Error + Send + Sync>>,
    {
        let subscription = self.attach(Kind::Threads, 1)?;
        self.run_on_thread(subscription, move |subscription, pace, filter| {
            let on_event = |callback: &mut F, event: &E| callback(event).map_err(R::into);
            serve(subscription, pace, filter, &mut callback, on_event, |_| {
                None
            });
            callback
        })
    }
}

/// Serves a listener until it has ended. `as_listener` gives its other callbacks, if it has any.
fn serve<E, L, F: Into<BoxedError>>(
    subscription: &mut Subscription<E>,
    pace: &mut Pace<E>,
    filter: &mut Option<Filter<E>>,
    listener: &mut L,
    on_event: impl Fn(&mut L, &E) -> Result<(), F> + Copy,
    as_listener: fn(&mut L) -> Option<&mut dyn Listener<E>>,
) {
    let call = |subscription: &Subscription<E>,
                listener: &mut L,
                callback: &dyn Fn(&mut dyn Listener<E>)| {
        subscription.call(|| as_listener(listener).into_iter().for_each(callback));
    };
    let flush = |subscription: &mut Subscription<E>, listener: &mut L, request| {
        let error = as_listener(listener)
            .and_then(|listener| call_flush(subscription.consumer(), || listener.on_flush()));
        subscription.answer_flush(request, error);
    };
    let consumer = std::sync::Arc::clone(subscription.consumer());
    let busy = &consumer.status.busy[0];
    call(subscription, listener, &|listener| listener.on_start());
    pace.tick();
    let mut is_idle = true;
    loop {
        match subscription.next() {
            Work::Events(ready) => {
                busy.start(pace.now);
                let reader = &mut subscription.reader;
                let count = ready.min(reader.until_checkpoint());
                let outcome = match filter {
                    None => reader.deliver(count, listener, on_event),
                    Some(wanted) => reader.deliver(count, listener, |listener, event| {
                        if wanted(event) {
                            on_event(listener, event)
                        } else {
                            Ok(())
                        }
                    }),
                };
                if let Err(fault) = Fault::of(outcome.map(|result| result.map_err(F::into))) {
                    subscription.fail_next(fault);
                }
                if subscription.is_at_the_front() {
                    busy.stop(pace.tick());
                    subscription.reader.note_time(pace.now);
                    pace.pause_in_stream(subscription, None);
                }
            }
            Work::Gap(missed) => call(subscription, listener, &|listener| listener.on_gap(missed)),
            Work::Flush(request) => {
                busy.stop(pace.tick());
                flush(subscription, listener, request);
                pace.tick();
                continue;
            }
            Work::Nothing if is_idle => {
                pace.wait(subscription, None, || false);
                continue;
            }
            Work::Nothing => {
                is_idle = true;
                busy.stop(pace.tick());
                call(subscription, listener, &|listener| listener.on_idle());
                pace.tick();
                continue;
            }
            Work::End => break,
        }
        is_idle = false;
    }
    busy.stop(pace.tick());
    flush(subscription, listener, FlushRequest::LAST);
    call(subscription, listener, &|listener| listener.on_stop());
}
