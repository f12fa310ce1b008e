//! Waiting for a server that is away or refuses.

use std::fmt::Display;
use std::time::{Duration, Instant};

use async_nats::Client;
use async_nats::connection::State;

const PAUSE: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Retry {
    warned_at: Option<Instant>,
}

impl Retry {
    pub fn warn(&mut self, action: &str, cause: impl Display) {
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            tracing::warn!("cannot {action}, and will keep trying: {cause}");
        }
    }

    /// Waits out a lost connection too, because the client would hoard each try until it is back.
    pub async fn pause(&mut self, client: &Client, action: &str, cause: impl Display) {
        self.warn(action, cause);
        tokio::time::sleep(PAUSE).await;
        while client.connection_state() != State::Connected {
            self.warn(action, "the NATS server is away");
            tokio::time::sleep(PAUSE).await;
        }
    }
}
