//! The parts that a driver and its executors are made of.

pub mod commit_coordinator;
pub mod ids;
pub mod map_output_tracker;
pub mod map_status;
