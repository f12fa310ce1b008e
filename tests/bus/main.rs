//! The bus, through its public interface. A test that checks a promise has its number in its name.

mod asynchronous;
mod flushing;
mod lifecycle;
mod model;
mod overflow;
mod panics;
mod payloads;
mod posting;
mod properties;
mod receivers;
mod reentry;
mod stress;
mod support;
