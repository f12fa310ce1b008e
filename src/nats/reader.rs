//! Reading a stream in order and posting its events.
//!
//! The server's consumer is disposable. Whenever a delivery may have been lost, a new one starts at
//! the position reached, so order and uniqueness rest on nothing but that position.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use futures_util::TryStreamExt;

use super::batch::MISSED_HEADER;
use super::link::{Cause, Connection};
use super::position::Position;
use super::retry::Retry;
use crate::{BusHandle, PostErrorKind};

/// Bounds what waits in the client while the bus is full.
const MESSAGES_PER_PULL: usize = 16;
const PULL_TIME: Duration = Duration::from_secs(2);
const UNUSED_CONSUMER_LIFE: Duration = Duration::from_secs(30);
const LOOK_FOR_START_EVERY: Duration = Duration::from_millis(10);

pub(super) type Decode<E> = Box<dyn FnMut(&str) -> Result<E, Cause> + Send>;

/// Statistics, which order nothing.
#[derive(Debug, Default)]
pub(super) struct Counts {
    pub posted: AtomicU64,
    pub missed: AtomicU64,
    pub undecodable: AtomicU64,
}

pub(super) struct Reader<E> {
    pub connection: Connection,
    pub bus: BusHandle<E>,
    pub decode: Decode<E>,
    pub counts: Arc<Counts>,
}

struct BusStopped;

impl<E: Send + Sync + 'static> Reader<E> {
    /// Returns when the bus has stopped. Cancelled at any point, it leaves `position` exact.
    pub async fn run(&mut self, position: &Cell<Position>) {
        let mut retry = Retry::default();
        while let Err(cause) = self.consume(position).await {
            retry
                .pause(&self.connection.client, "read events", cause)
                .await;
        }
    }

    async fn consume(&mut self, position: &Cell<Position>) -> Result<BusStopped, Cause> {
        let mut consumer = self.new_consumer(position.get()).await?;
        let mut received = 0;
        loop {
            let before = received;
            let pull = consumer
                .batch()
                .max_messages(MESSAGES_PER_PULL)
                .expires(PULL_TIME);
            let mut messages = pull.messages().await?;
            while let Some(message) = messages.try_next().await? {
                received += 1;
                let info = message.info()?;
                if info.consumer_sequence != received {
                    return Err("a delivery was lost".into());
                }
                let stored_at = info.published.unix_timestamp_nanos();
                let start = Position {
                    sequence: info.stream_sequence,
                    stored_at,
                    lines: 0,
                };
                if start
                    != (Position {
                        lines: 0,
                        ..position.get()
                    })
                {
                    position.set(start);
                    self.note_gap(&message);
                }
                if let Err(stopped) = self.post_lines(&message.payload, position).await {
                    return Ok(stopped);
                }
            }
            if received == before && consumer.info().await?.delivered.consumer_sequence != received
            {
                return Err("the last deliveries were lost".into());
            }
        }
    }

    async fn new_consumer(&mut self, from: Position) -> Result<PullConsumer, Cause> {
        let Connection {
            stream, subject, ..
        } = &mut self.connection;
        let state = &stream.info().await?.state;
        let all_is_newer = state.first_timestamp.unix_timestamp_nanos() > from.stored_at;
        if from.sequence > 0 && state.first_sequence > from.sequence + 1 {
            let (first, last) = (from.sequence + 1, state.first_sequence - 1);
            tracing::warn!("the stream discarded messages {first} to {last} before they were read");
        }
        let config = pull::Config {
            deliver_policy: if from.sequence == 0 || state.messages == 0 || all_is_newer {
                DeliverPolicy::All
            } else {
                DeliverPolicy::ByStartSequence {
                    start_sequence: from.sequence,
                }
            },
            filter_subject: subject.clone(),
            ack_policy: AckPolicy::None,
            inactive_threshold: UNUSED_CONSUMER_LIFE,
            memory_storage: true,
            num_replicas: 1,
            ..Default::default()
        };
        Ok(stream.create_consumer(config).await?)
    }

    fn note_gap(&self, message: &Message) {
        let header = message
            .headers
            .as_ref()
            .and_then(|headers| headers.get(MISSED_HEADER));
        if let Some(missed) = header.and_then(|missed| missed.as_str().parse().ok())
            && self.counts.missed.fetch_add(missed, Relaxed) == 0
        {
            tracing::warn!("the publisher left out {missed} events; later gaps are only counted");
        }
    }

    async fn post_lines(
        &mut self,
        payload: &[u8],
        position: &Cell<Position>,
    ) -> Result<(), BusStopped> {
        let start = position.get();
        let lines = payload.split_inclusive(|byte| *byte == b'\n');
        for (lines, line) in (1..).zip(lines).skip(start.lines) {
            let text = str::from_utf8(line.trim_ascii_end()).map_err(Cause::from);
            match text.and_then(&mut self.decode) {
                Ok(event) => self.post(event).await?,
                Err(error) if self.counts.undecodable.fetch_add(1, Relaxed) == 0 => {
                    tracing::error!(
                        "skipping line {lines} of message {}, and counting any more like it: {}",
                        start.sequence,
                        error.to_string().escape_debug()
                    )
                }
                Err(_) => {}
            }
            position.set(Position { lines, ..start });
        }
        Ok(())
    }

    async fn post(&self, mut event: E) -> Result<(), BusStopped> {
        while let Err(error) = self.bus.post_async(event).await {
            if error.kind() != PostErrorKind::NotStarted {
                return Err(BusStopped);
            }
            event = error.into_inner();
            tokio::time::sleep(LOOK_FOR_START_EVERY).await;
        }
        self.counts.posted.fetch_add(1, Relaxed);
        Ok(())
    }
}
