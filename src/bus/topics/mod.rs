//! Events by topic. Each topic that has a listener is a small bus of its own.

mod directory;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt::{self, Debug, Formatter};
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::admission::Timeout;
use super::flush::Flush;
use super::post::{post, post_async};
use super::ring::{Ring, Settings, Topic, check_size};
use super::shutdown::{Shutdown, drain};
use super::wait::deadline_after;
use super::warnings::SharedThrottle;
use super::{BuildError, BusHandle, BusStats, FlushError, ListenerBuilder, PostError, StopTimeout};
pub(crate) use directory::TopicKeeper;
use directory::{Directory, Found, Listing};

/// Events by topic. Each topic has its own order, capacity, overflow and gaps, as a [`Bus`](crate::Bus)
/// of its own would, and its listeners are set up in the same way.
///
/// A topic exists while it has a listener, or a handle to one. A listener that its
/// [`Failure`](crate::Failure) policy has ended counts until it is detached. An event for any other topic
/// is dropped at once. A post costs nothing for other topics' listeners, and a topic's memory grows with its
/// backlog. There is no start. Dropping the `Topics` stops every topic, as dropping a bus does.
///
/// A post finds its topic under a read lock, and may allocate. So it is not lock-free, as a bus's is.
///
/// ```
/// use flintbus::Topics;
///
/// let rooms = Topics::<String, String>::new(256)?;
/// let mut ada = rooms.listener("rust".to_owned(), "ada").subscribe()?;
/// rooms.post("rust", "hello".to_owned())?;
/// rooms.post("go", "nobody hears this".to_owned())?;
/// assert_eq!(*ada.recv()?, "hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Topics<K, E> {
    directory: Arc<Directory<K, E>>,
    capacity: usize,
    history: usize,
    throttle: SharedThrottle,
    process: u32,
}

impl<K, E> Topics<K, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    /// Topics whose listeners may each be `capacity` events behind.
    ///
    /// ```
    /// let prices = flintbus::Topics::<&str, f64>::new(64)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn new(capacity: usize) -> Result<Self, BuildError> {
        Self::with_history(capacity, 0)
    }

    /// Topics that each keep their last `history` events for as long as they exist, for listeners that
    /// attach [`from_history`](ListenerBuilder::from_history).
    ///
    /// ```
    /// let rooms = flintbus::Topics::<&str, &str>::with_history(64, 20)?;
    /// let _ada = rooms.listener("rust", "ada").subscribe()?;
    /// rooms.post("rust", "hello")?;
    /// let mut late = rooms.listener("rust", "late").from_history().subscribe()?;
    /// assert_eq!(*late.recv()?, "hello");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_history(capacity: usize, history: usize) -> Result<Self, BuildError> {
        check_size::<E>(capacity, history)?;
        Ok(Self {
            directory: Arc::new(Directory::new()),
            capacity,
            history,
            throttle: SharedThrottle::default(),
            process: std::process::id(),
        })
    }

    /// Begins to attach a listener to a topic. It gets the topic's events from when it is attached.
    ///
    /// # Panics
    /// If there is no memory for a new topic.
    ///
    /// ```
    /// # use flintbus::{Overflow, Topics};
    /// let prices = Topics::<&str, f64>::new(64)?;
    /// prices.listener("EUR", "chart").overflow(Overflow::DropOldest).spawn(|price: &f64| println!("{price}"))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn listener(&self, key: K, name: impl Into<String>) -> ListenerBuilder<E> {
        let found = self.directory.find(&key).ok().flatten();
        let ring = found.unwrap_or_else(|| self.create(key));
        ListenerBuilder::new(ring, name.into(), Some(self.directory.keeper()))
    }

    fn create(&self, key: K) -> Arc<Ring<E>> {
        let topic = Topic {
            throttle: Arc::clone(&self.throttle),
            listing: Box::new(Listing {
                directory: Arc::downgrade(&self.directory),
                key: key.clone(),
            }),
        };
        let settings = Settings {
            capacity: self.capacity,
            history: self.history,
            budget: None,
            topic: Some(topic),
        };
        let new = Ring::new(settings).expect("there is memory for a topic's first blocks");
        new.start().expect("a new ring can be started");
        self.directory.insert(key, new)
    }

    #[inline]
    fn post_within<Q: Hash + Eq + ?Sized>(
        &self,
        key: &Q,
        event: E,
        timeout: Timeout,
    ) -> Result<(), PostError<E>>
    where
        K: Borrow<Q>,
    {
        match self.directory.find(key) {
            Ok(Some(ring)) => post(ring.lock_free_poster(), event, timeout),
            Ok(None) => Ok(()),
            Err(why) => Err(PostError { event, why }),
        }
    }

    /// Posts an event to a topic's listeners, as [`BusHandle::post`](crate::BusHandle::post) does.
    ///
    /// ```
    /// # let prices = flintbus::Topics::<String, f64>::new(64)?;
    /// prices.post("EUR", 1.08)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn post<Q: Hash + Eq + ?Sized>(&self, key: &Q, event: E) -> Result<(), PostError<E>>
    where
        K: Borrow<Q>,
    {
        self.post_within(key, event, Timeout::NEVER)
    }

    /// [`post`](Self::post) without waiting for room.
    ///
    /// ```
    /// # let prices = flintbus::Topics::<String, f64>::new(64)?;
    /// prices.try_post("EUR", 1.08)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn try_post<Q: Hash + Eq + ?Sized>(&self, key: &Q, event: E) -> Result<(), PostError<E>>
    where
        K: Borrow<Q>,
    {
        self.post_within(key, event, Timeout::Immediate)
    }

    /// [`post`](Self::post), waiting for room no longer than `timeout`.
    ///
    /// ```
    /// # let prices = flintbus::Topics::<String, f64>::new(64)?;
    /// prices.post_timeout("EUR", 1.08, std::time::Duration::from_secs(1))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn post_timeout<Q: Hash + Eq + ?Sized>(
        &self,
        key: &Q,
        event: E,
        timeout: Duration,
    ) -> Result<(), PostError<E>>
    where
        K: Borrow<Q>,
    {
        self.post_within(key, event, Timeout::After(timeout))
    }

    /// [`post`](Self::post) for a task. If it is cancelled, nothing has been posted.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let prices = flintbus::Topics::<String, f64>::new(64)?;
    /// prices.post_async("EUR", 1.08).await?;
    /// # Ok(()) }
    /// ```
    pub async fn post_async<Q: Hash + Eq + ?Sized>(
        &self,
        key: &Q,
        event: E,
    ) -> Result<(), PostError<E>>
    where
        K: Borrow<Q>,
    {
        match self.directory.find(key) {
            Ok(Some(ring)) => post_async(&ring, event).await,
            Ok(None) => Ok(()),
            Err(why) => Err(PostError { event, why }),
        }
    }

    /// A handle to one topic, if it exists: for its vital posts, its batches, its statistics, or to flush
    /// it alone. The topic exists for as long as the handle does.
    ///
    /// ```
    /// # let prices = flintbus::Topics::<String, f64>::new(64)?;
    /// let _chart = prices.listener("EUR".to_owned(), "chart").subscribe()?;
    /// prices.topic("EUR").unwrap().post_vital(0.0)?;
    /// assert!(prices.topic("JPY").is_none());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn topic<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<BusHandle<E>>
    where
        K: Borrow<Q>,
    {
        self.directory.handle(key)
    }

    /// Flushes every topic, as [`BusHandle::flush`](crate::BusHandle::flush) does, within one timeout.
    ///
    /// ```
    /// # let prices = flintbus::Topics::<String, f64>::new(64)?;
    /// prices.flush(std::time::Duration::from_secs(60))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn flush(&self, timeout: Duration) -> Result<(), FlushError> {
        let (deadline, all) = (deadline_after(timeout), self.directory.all());
        let flushes = begin_flushes(&all)?.into_iter();
        FlushError::merge(flushes.filter_map(|flush| flush.wait(deadline).err()))
    }

    /// [`flush`](Self::flush) for a task, without a timeout.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let prices = flintbus::Topics::<String, f64>::new(64)?;
    /// prices.flush_async().await?;
    /// # Ok(()) }
    /// ```
    pub async fn flush_async(&self) -> Result<(), FlushError> {
        let (all, mut errors) = (self.directory.all(), Vec::new());
        for flush in begin_flushes(&all)? {
            errors.extend(flush.wait_async().await.err());
        }
        FlushError::merge(errors)
    }

    /// The counts of each topic that exists.
    ///
    /// ```
    /// # let prices = flintbus::Topics::<&str, f64>::new(64)?;
    /// let _chart = prices.listener("EUR", "chart").subscribe()?;
    /// prices.post("EUR", 1.08)?;
    /// assert_eq!(prices.stats()["EUR"].accepted, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> HashMap<K, BusStats> {
        let all = self.directory.all().into_iter();
        all.map(|topic| (topic.key, topic.ring.stats())).collect()
    }

    fn stop_by(&self, deadline: Option<Instant>) -> HashMap<K, BusStats> {
        let rings = self.directory.close();
        for ring in &rings {
            Shutdown::of_bus(ring).wait(deadline);
        }
        self.stats()
    }

    /// Stops every topic, as [`Bus::stop`](crate::Bus::stop) does, and reports on each.
    ///
    /// ```
    /// # let prices = flintbus::Topics::<&str, f64>::new(64)?;
    /// prices.listener("EUR", "chart").spawn(|_: &f64| ())?;
    /// prices.post("EUR", 1.08)?;
    /// assert_eq!(prices.stop()["EUR"].listeners[0].delivered, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stop(&self) -> HashMap<K, BusStats> {
        self.stop_by(None)
    }

    /// Like [`stop`](Self::stop), but gives up on the listeners that have not ended in time. The error's
    /// report has the listeners of all topics.
    ///
    /// ```
    /// # let prices = flintbus::Topics::<&str, f64>::new(64)?;
    /// let report = prices.stop_timeout(std::time::Duration::from_secs(60))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stop_timeout(&self, timeout: Duration) -> Result<HashMap<K, BusStats>, StopTimeout> {
        let reports = self.stop_by(deadline_after(timeout));
        StopTimeout::check(reports.values().cloned().sum()).map(|_| reports)
    }

    /// [`stop`](Self::stop) for a task. If it is cancelled, the topics stay stopped and go on draining.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let prices = flintbus::Topics::<&str, f64>::new(64)?;
    /// let report = prices.stop_async().await;
    /// # Ok(()) }
    /// ```
    pub async fn stop_async(&self) -> HashMap<K, BusStats> {
        let rings = self.directory.close();
        for ring in &rings {
            Shutdown::of_bus(ring).wait_async().await;
        }
        self.stats()
    }
}

/// Asks the listeners of all topics before any is waited for, so that each has the whole timeout.
fn begin_flushes<K, E>(topics: &[Found<K, E>]) -> Result<Vec<Flush<'_>>, FlushError> {
    let flushes = topics
        .iter()
        .map(|topic| Flush::begin(&topic.ring, None, &topic.flushed));
    flushes.collect()
}

impl<K, E> Drop for Topics<K, E> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let had_stopped = self.directory.has_stopped();
            let rings = self.directory.close();
            drain(
                rings.iter().map(|ring| Shutdown::of_bus(ring)).collect(),
                had_stopped,
            );
        }
    }
}

impl<K, E> Debug for Topics<K, E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let topics = self.directory.len();
        f.debug_struct("Topics")
            .field("capacity", &self.capacity)
            .field("topics", &topics)
            .finish()
    }
}
