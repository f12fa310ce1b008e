//! An in-process event bus that accounts for every event.

#[cfg(feature = "eventlog")]
pub mod events;
