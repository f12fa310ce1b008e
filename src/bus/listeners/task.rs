//! A listener with an async callback, which runs as a task on the user's runtime.

use std::fmt::{self, Debug, Formatter};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll};

use crate::bus::attach::{Filter, refuse_if};
use crate::bus::callback::{Inside, contain};
use crate::bus::failure::{self, Fault};
use crate::bus::listener_handle::Ended;
use crate::bus::pace::Wait;
use crate::bus::ring::Kind;
use crate::bus::subscription::{FlushRequest, Subscription, Work};
use crate::bus::sync::now;
use crate::bus::wait::{YieldBudget, until_done, yield_task};
use crate::bus::{AttachError, Failure, ListenerBuilder, ListenerHandle, Outcome};

impl<E: Send + Sync + 'static> ListenerBuilder<E> {
    /// Attaches an async callback, and returns the future that runs it. Spawn that on any runtime.
    ///
    /// Flush and stop wait for it as for a thread, so on its own runtime use their async forms. The
    /// callback may return a `Result`, and an error is a [`Failure`]. If the future is dropped with
    /// events left, that is a failure too, which ends the listener.
    ///
    /// The callback is not told of gaps. They are in the statistics and the log, and a task that needs
    /// them in their place can read a [`Receiver`](crate::Receiver).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let bus = flintbus::Bus::<String>::builder().build()?;
    /// tokio::spawn(bus.listener("webhook").run_async(async |line: &String| {
    ///     tokio::task::yield_now().await;
    ///     println!("{line}");
    /// })?);
    /// bus.post_async("hello".to_owned()).await?;
    /// assert_eq!(bus.stop_async().await.listeners[0].delivered, 1);
    /// # Ok(()) }
    /// ```
    pub fn run_async<F, R>(
        mut self,
        callback: F,
    ) -> Result<AsyncListener<E, impl Future<Output = ()> + use<E, F, R>>, AttachError>
    where
        F: AsyncFnMut(&E) -> R + 'static,
        R: Outcome,
    {
        refuse_if(
            self.wait != Wait::Nap,
            "`low_latency` and `busy_spin` are for threads; a task waits as its runtime does",
        )?;
        let subscription = self.attach(Kind::Task, 1)?;
        let handle = ListenerHandle::new(&subscription);
        let task = Task {
            subscription,
            ended: Arc::clone(&handle.ended),
            is_finished: false,
        };
        Ok(AsyncListener {
            future: Box::pin(serve(task, self.filter, callback)),
            handle,
        })
    }
}

/// The future that runs a listener of [`run_async`](ListenerBuilder::run_async), until the bus stops or
/// the listener is detached.
#[must_use = "the listener is attached, and handles nothing unless this is spawned or awaited"]
pub struct AsyncListener<E, F> {
    future: Pin<Box<F>>,
    handle: ListenerHandle<E, ()>,
}

impl<E, F> AsyncListener<E, F> {
    /// A handle to the listener, to flush or detach it, or for others to come after it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// let replica = bus.listener("replica").run_async(async |_order: &u32| ())?;
    /// bus.listener("logic").after(&replica.handle()).spawn(|_: &u32| ())?;
    /// tokio::spawn(replica);
    /// # bus.stop_async().await;
    /// # Ok(()) }
    /// ```
    pub fn handle(&self) -> ListenerHandle<E, ()> {
        let ListenerHandle {
            ring,
            consumer,
            flushed,
            ended,
        } = &self.handle;
        ListenerHandle {
            ring: Arc::clone(ring),
            consumer: Arc::clone(consumer),
            flushed: flushed.clone(),
            ended: Arc::clone(ended),
        }
    }
}

impl<E, F: Future<Output = ()>> Future for AsyncListener<E, F> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let _inside = Inside::listener(self.handle.ring.id(), &self.handle.consumer);
        self.future.as_mut().poll(context)
    }
}

impl<E, F> Debug for AsyncListener<E, F> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncListener")
            .field(&self.handle.consumer.name)
            .finish()
    }
}

struct Task<E> {
    subscription: Subscription<E>,
    ended: Ended<()>,
    is_finished: bool,
}

impl<E> Drop for Task<E> {
    fn drop(&mut self) {
        let (ring, consumer) = (
            self.subscription.reader.ring(),
            self.subscription.consumer(),
        );
        let position = self.subscription.reader.position();
        consumer.status.busy[0].stop(now());
        if !self.is_finished {
            ring.detach(consumer, false);
            if ring.listener_stats(consumer).lag > 0 {
                let fault =
                    Fault::Error("its future was dropped before it had handled its events".into());
                failure::fail(
                    ring,
                    consumer,
                    position..position + 1,
                    fault,
                    self.subscription.on_failure.max(Failure::Detach),
                );
            }
        }
        *self.ended.lock().unwrap_or_else(PoisonError::into_inner) = Some(());
    }
}

async fn serve<E, R: Outcome>(
    mut task: Task<E>,
    mut filter: Option<Filter<E>>,
    mut callback: impl AsyncFnMut(&E) -> R,
) {
    let (subscription, mut budget) = (&mut task.subscription, YieldBudget::FULL);
    let consumer = Arc::clone(subscription.consumer());
    let (busy, mut is_busy) = (&consumer.status.busy[0], false);
    loop {
        budget.spend(1);
        if budget.ran_out() {
            let mut has_yielded = false;
            poll_fn(|context| {
                if std::mem::replace(&mut has_yielded, true) {
                    Poll::Ready(())
                } else {
                    yield_task(context)
                }
            })
            .await;
        }
        match subscription.next() {
            Work::Events(_) => {
                if !std::mem::replace(&mut is_busy, true) {
                    busy.start(now());
                }
                subscription.reader.begin(1);
                let outcome = {
                    let event = &subscription.reader.events(1)[0];
                    let is_wanted = |wanted: &mut Filter<E>| wanted(event);
                    let mut handling = pin!(async {
                        if filter.as_mut().is_none_or(is_wanted) {
                            callback(event).await.into_result()
                        } else {
                            Ok(())
                        }
                    });
                    poll_fn(|context| {
                        contain(|| handling.as_mut().poll(context))
                            .map_or_else(|panic| Poll::Ready(Err(panic)), |poll| poll.map(Ok))
                    })
                    .await
                };
                match Fault::of(outcome) {
                    Ok(()) => subscription.reader.advance_now(1),
                    Err(fault) => subscription.fail_next(fault),
                }
            }
            Work::Gap(_) => {}
            Work::Flush(request) => subscription.answer_flush(request, None),
            Work::Nothing => {
                is_busy = false;
                busy.stop(now());
                until_done(|waker| subscription.poll_work(waker, true)).await;
            }
            Work::End => break,
        }
    }
    subscription.answer_flush(FlushRequest::LAST, None);
    subscription.call(|| drop((filter, callback)));
    task.is_finished = true;
}
