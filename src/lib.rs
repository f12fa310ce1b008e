//! An in-process event bus that accounts for every event.

mod bus;
pub use bus::*;

#[cfg(feature = "runtime")]
pub mod context;
#[cfg(feature = "runtime")]
pub mod dataset;
#[cfg(feature = "runtime")]
pub mod env;
#[cfg(feature = "eventlog")]
pub mod eventlog;
#[cfg(feature = "eventlog")]
pub mod events;
#[cfg(feature = "nats")]
pub mod nats;
#[cfg(feature = "runtime")]
pub mod scheduler;
