//! An in-process event bus that accounts for every event.
