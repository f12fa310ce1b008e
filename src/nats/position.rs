//! How far a source has read, and keeping that on the server.

use async_nats::jetstream::{Context, stream};
use serde::{Deserialize, Serialize};

use super::link::{Cause, Connection, found};

/// The stream that holds every source's position.
const POSITIONS: &str = "flintbus_positions";

/// A place inside a message.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The message's sequence number; 0 before the first.
    pub sequence: u64,
    /// When the server stored it, in nanoseconds. A stream that is made anew reuses the numbers.
    pub stored_at: i128,
    /// How many of its lines have been read.
    pub lines: usize,
}

/// A durable source's position, as the last message on a subject of its own.
pub(super) struct Bookmark {
    context: Context,
    subject: String,
    pub saved: Position,
}

impl Bookmark {
    pub async fn open(connection: &Connection, name: &str) -> Result<Self, Cause> {
        if name.is_empty()
            || !name
                .chars()
                .all(|it| it.is_alphanumeric() || "-_".contains(it))
        {
            return Err("a source's name is made of letters, digits, `-` and `_`".into());
        }
        let events = &connection.stream.cached_info().config;
        let context = connection.context.clone();
        let positions = context.get_or_create_stream(stream::Config {
            name: POSITIONS.into(),
            subjects: vec![format!("{POSITIONS}.>")],
            max_messages_per_subject: 1,
            num_replicas: events.num_replicas,
            ..Default::default()
        });
        let subject = format!("{POSITIONS}.{}.{name}", events.name);
        let last = found(
            positions
                .await?
                .get_last_raw_message_by_subject(&subject)
                .await,
        )?;
        let saved = last
            .map(|last| serde_json::from_slice(&last.payload))
            .transpose()?;
        Ok(Self {
            context,
            subject,
            saved: saved.unwrap_or_default(),
        })
    }

    pub async fn save(&mut self, position: Position) -> Result<(), Cause> {
        let json = serde_json::to_vec(&position)?;
        self.context
            .publish(self.subject.clone(), json.into())
            .await?
            .await?;
        self.saved = position;
        Ok(())
    }
}
