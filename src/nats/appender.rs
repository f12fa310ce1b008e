//! Appending messages to a stream exactly once and in order.
//!
//! JetStream's own deduplication forgets after two minutes, so it is not used. Instead each message
//! says which must be the last on its subject, and the server stores it only then. A copy that
//! arrives late is therefore refused, and a message whose acknowledgement was lost can only be in
//! one place: straight after the one it named. One message is in flight at a time.

use std::error::Error;

use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::{self, ErrorCode};

use super::batch::{Batch, ID_HEADER, MISSED_HEADER};
use super::link::{Cause, Connection, LinkError, found};
use super::retry::Retry;

pub(super) struct Appender {
    connection: Connection,
    /// Random, and with `messages` the next message's id.
    name: String,
    messages: u64,
    /// The last message on the subject, as far as is known; 0 for none.
    last_sequence: u64,
    retry: Retry,
}

enum Outcome {
    Stored,
    TooLarge(PublishError),
}

impl Appender {
    pub async fn new(connection: Connection) -> Result<Self, LinkError> {
        let Connection {
            client,
            context,
            stream,
            subject,
        } = &connection;
        let action = || format!("publish to {subject:?}");
        let stream = &stream.cached_info().config.name;
        if context.stream_by_subject(subject).await.ok().as_ref() != Some(stream) {
            let cause = format!("it is not among the subjects of the stream {stream:?}");
            return Err(LinkError::new(action(), cause));
        }
        let name = client.new_inbox().rsplit('.').take(1).collect();
        Ok(Self {
            connection,
            name,
            messages: 0,
            last_sequence: 0,
            retry: Retry::default(),
        })
    }

    /// The most bytes that the server and the stream accept in a message.
    pub fn size_limit(&self) -> usize {
        let of_stream = self.connection.stream.cached_info().config.max_message_size;
        let of_stream = usize::try_from(of_stream).ok().filter(|limit| *limit > 0);
        self.connection
            .client
            .max_payload()
            .min(of_stream.unwrap_or(usize::MAX))
    }

    /// Returns once all is stored, but for events that are too large. Those leave a gap in the
    /// stream, and their reasons are returned.
    pub async fn append(&mut self, batch: Batch) -> Vec<String> {
        let mut refused = Vec::new();
        let mut stack = vec![batch];
        while let Some(batch) = stack.pop() {
            let Outcome::TooLarge(error) = self.store(&batch).await else {
                continue;
            };
            if let Some(halves) = batch.halves() {
                stack.extend(halves.into_iter().rev());
            } else if let Some(bytes) = batch.lines.len().checked_sub(1) {
                refused.push(format!("an event of {bytes} bytes is too large: {error}"));
                stack.push(Batch {
                    missed: batch.missed + 1,
                    ..Batch::default()
                });
            }
        }
        refused
    }

    async fn store(&mut self, batch: &Batch) -> Outcome {
        self.messages += 1;
        let id = format!("{}-{}", self.name, self.messages);
        let mut maybe_stored = false;
        loop {
            match self.try_to_store(batch, &id, maybe_stored).await {
                Ok(Some(outcome)) => return outcome,
                Ok(None) => {}
                Err(cause) => {
                    maybe_stored = true;
                    self.retry
                        .pause(&self.connection.client, "publish events", cause)
                        .await;
                }
            }
        }
    }

    /// `None` if another publisher has used the subject meanwhile.
    async fn try_to_store(
        &mut self,
        batch: &Batch,
        id: &str,
        maybe_stored: bool,
    ) -> Result<Option<Outcome>, Cause> {
        let too_large = match self.publish(batch, id).await {
            Ok(sequence) => {
                self.last_sequence = sequence;
                return Ok(Some(Outcome::Stored));
            }
            Err(error) if is_too_large(&error) => Some(error),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => None,
            Err(error) => return Err(error.into()),
        };

        // In this order: once `last` has moved on, no earlier copy can land behind the look.
        let Connection {
            stream, subject, ..
        } = &self.connection;
        let last = found(stream.get_last_raw_message_by_subject(subject).await)?;
        if maybe_stored {
            let next = stream.get_first_raw_message_by_subject(subject, self.last_sequence + 1);
            let is_ours = |it: &StreamMessage| {
                it.headers
                    .get(ID_HEADER)
                    .is_some_and(|it| it.as_str() == id)
            };
            if let Some(ours) = found(next.await)?.filter(is_ours) {
                self.last_sequence = ours.sequence;
                return Ok(Some(Outcome::Stored));
            }
        }
        self.last_sequence = last.map_or(0, |last| last.sequence);
        Ok(too_large.map(Outcome::TooLarge))
    }

    async fn publish(&self, batch: &Batch, id: &str) -> Result<u64, PublishError> {
        let mut message = PublishMessage::build()
            .payload(batch.lines.clone())
            .header(ID_HEADER, id)
            .expected_last_subject_sequence(self.last_sequence);
        if batch.missed > 0 {
            message = message.header(MISSED_HEADER, batch.missed.to_string());
        }
        let Connection {
            context, subject, ..
        } = &self.connection;
        Ok(context
            .send_publish(subject.clone(), message)
            .await?
            .await?
            .sequence)
    }
}

fn is_too_large(error: &PublishError) -> bool {
    let from_server = error
        .source()
        .and_then(|it| it.downcast_ref::<jetstream::Error>());
    error.kind() == PublishErrorKind::MaxPayloadExceeded
        || from_server
            .is_some_and(|it| it.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)
}
