//! The runtime, through the context.

mod caching;
mod examples;
mod failures;
mod lifecycle;
mod parts;
mod pipelines;
mod scheduling;
mod sharing;
mod support;
mod text;
