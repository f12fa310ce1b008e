//! Everything the bus logs. A subscriber is users' code: it may post, and it may panic.

use std::io;
use std::time::Duration;

use super::contain::contain;

/// The shortest time between two reports of drops, or of long waits, for one listener.
pub(crate) const REPORT_INTERVAL: Duration = Duration::from_secs(60);

macro_rules! log {
    ($level:ident, $($fields:tt)*) => {{
        let _ = contain(|| tracing::$level!(target: "flintbus", $($fields)*));
    }};
}

pub(crate) fn dropped(listener: &str, dropped: u64, total: u64) {
    log!(
        warn,
        listener,
        dropped,
        total,
        "a listener fell behind and lost events"
    );
}

pub(crate) fn gave_up(listener: &str, abandoned: u64) {
    log!(
        warn,
        listener,
        abandoned,
        "gave up waiting for a listener; its backlog counts as dropped"
    );
}

pub(crate) fn long_wait(listener: &str, waited: Duration) {
    log!(
        warn,
        listener,
        ?waited,
        "a post is waiting for a full listener"
    );
}

pub(crate) fn listener_panicked(listener: &str, panic: &str) {
    log!(error, listener, panic, "a listener panicked");
}

pub(crate) fn last_flush_failed(listener: &str, error: &io::Error) {
    log!(
        error,
        listener,
        error = error.to_string(),
        "a listener ended without writing everything out"
    );
}

pub(crate) fn destructor_panicked(panic: &str) {
    log!(error, panic, "an event's destructor panicked");
}
