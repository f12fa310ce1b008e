//! The thread that posts a stream's events to a bus.

use std::cell::Cell;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::link::{Cause, Link, LinkError};
use super::position::{Bookmark, Position};
use super::reader::{Counts, Reader};
use super::retry::Retry;
use crate::{BusHandle, DROP_GRACE};

const SAVE_EVERY: Duration = Duration::from_secs(1);
const SAVE: &str = "save the source's position";

/// Sets up a [`Source`]; made by [`Link::source`].
#[derive(Debug)]
#[must_use = "nothing is read until `spawn`"]
pub struct SourceBuilder<E> {
    link: Link,
    bus: BusHandle<E>,
    name: Option<String>,
}

/// Posts a stream's events to a bus, once each and in order, whatever happens to the connection.
///
/// It ends when it is stopped or dropped, or finds that its bus has stopped.
#[derive(Debug)]
#[must_use = "dropping a source stops it"]
pub struct Source {
    counts: Arc<Counts>,
    running: Option<Running>,
}

#[derive(Debug)]
struct Running {
    /// Carries the time allowed for saving the position.
    stop: oneshot::Sender<Duration>,
    thread: JoinHandle<Option<Result<(), LinkError>>>,
}

/// What a source has read since it was spawned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceStats {
    /// The events that the bus accepted.
    pub posted: u64,
    /// The events that their publisher dropped or had to leave out.
    pub missed: u64,
    /// The lines that were skipped because they are not events of this type.
    pub undecodable: u64,
}

impl Link {
    /// Sets up a source that posts the stream's events to `bus`, from the first that it holds.
    pub fn source<E>(&self, bus: BusHandle<E>) -> SourceBuilder<E> {
        SourceBuilder {
            link: self.clone(),
            bus,
            name: None,
        }
    }
}

impl<E: Send + Sync + 'static> SourceBuilder<E> {
    /// Resumes where the last source of this name left off, and keeps the position on the server:
    /// each second and at the end, once the bus's listeners have handled the events before it.
    pub fn durable(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Connects and starts reading.
    pub fn spawn(self) -> Result<Source, LinkError>
    where
        E: DeserializeOwned,
    {
        self.spawn_with(|json| serde_json::from_str(json))
    }

    /// Like [`spawn`](Self::spawn), with `decode` to turn each line of JSON into an event.
    pub fn spawn_with<Error: Into<Cause>>(
        self,
        mut decode: impl FnMut(&str) -> Result<E, Error> + Send + 'static,
    ) -> Result<Source, LinkError> {
        let Self { link, bus, name } = self;
        let (stop, stopped) = oneshot::channel();
        let decode = Box::new(move |json: &str| decode(json).map_err(Into::into));
        let (counts, thread) = link.start(
            async move |connection| {
                let bookmark = match name {
                    Some(name) => {
                        Some(Bookmark::open(&connection, &name).await.map_err(|cause| {
                            LinkError::new(format!("read the position of {name:?}"), cause)
                        })?)
                    }
                    None => None,
                };
                let reader = Reader {
                    connection,
                    bus,
                    decode,
                    counts: Arc::default(),
                };
                Ok((Arc::clone(&reader.counts), (reader, bookmark)))
            },
            async move |(reader, bookmark)| serve(reader, bookmark, stopped).await,
        )?;
        Ok(Source {
            counts,
            running: Some(Running { stop, thread }),
        })
    }
}

impl Source {
    /// Its counts so far.
    pub fn stats(&self) -> SourceStats {
        SourceStats {
            posted: self.counts.posted.load(Relaxed),
            missed: self.counts.missed.load(Relaxed),
            undecodable: self.counts.undecodable.load(Relaxed),
        }
    }

    /// Stops reading. A durable source then has `timeout` to flush the bus and save its position;
    /// an error means that the next of its name may repeat events.
    pub fn stop(mut self, timeout: Duration) -> Result<SourceStats, LinkError> {
        self.end(timeout).map(|()| self.stats())
    }

    fn end(&mut self, timeout: Duration) -> Result<(), LinkError> {
        let Some(Running { stop, thread }) = self.running.take() else {
            return Ok(());
        };
        // It has ended already if its bus has stopped.
        stop.send(timeout).ok();
        let ended = thread.join().ok().flatten();
        ended.unwrap_or_else(|| {
            Err(LinkError::new(
                "read events",
                "the source's thread panicked",
            ))
        })
    }
}

impl Drop for Source {
    /// Stops it, with [`DROP_GRACE`] to save its position.
    fn drop(&mut self) {
        if let Err(error) = self.end(DROP_GRACE) {
            tracing::warn!("{error}");
        }
    }
}

async fn serve<E: Send + Sync + 'static>(
    mut reader: Reader<E>,
    mut bookmark: Option<Bookmark>,
    stopped: oneshot::Receiver<Duration>,
) -> Result<(), LinkError> {
    let bus = reader.bus.clone();
    let position = Cell::new(bookmark.as_ref().map(|it| it.saved).unwrap_or_default());
    let keep_saving = async {
        let Some(bookmark) = &mut bookmark else {
            return pending().await;
        };
        let mut retry = Retry::default();
        loop {
            sleep(SAVE_EVERY).await;
            if let Err(cause) = save(bookmark, &bus, position.get()).await {
                retry.warn(SAVE, cause);
            }
        }
    };
    let allowed = tokio::select! {
        allowed = stopped => allowed.unwrap_or(DROP_GRACE),
        () = reader.run(&position) => DROP_GRACE,
        () = keep_saving => unreachable!("saving goes on for ever"),
    };

    let Some(bookmark) = &mut bookmark else {
        return Ok(());
    };
    let saved = timeout(allowed, save(bookmark, &bus, position.get())).await;
    let late = |_| Err("the bus's listeners or the server did not answer in time".into());
    saved
        .unwrap_or_else(late)
        .map_err(|cause| LinkError::new(SAVE, cause))
}

async fn save<E: Send + Sync + 'static>(
    bookmark: &mut Bookmark,
    bus: &BusHandle<E>,
    position: Position,
) -> Result<(), Cause> {
    if position != bookmark.saved {
        bus.flush_async().await?;
        bookmark.save(position).await?;
    }
    Ok(())
}
