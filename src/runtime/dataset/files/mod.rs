//! Reading and writing files.
//!
//! To read, the driver lists the files ([`listing`]) and cuts them into [`splits`], and a task gets
//! its share as [`blocks`] of whole lines. To write, tasks make [`parts`], and the driver moves them
//! into place ([`commit`]). Each format has a module that does both.

mod blocks;
mod cells;
mod commit;
mod csv;
mod input;
mod input_file;
mod json;
mod listing;
mod output;
#[cfg(feature = "parquet")]
mod parquet;
mod parts;
mod splits;
mod text;
mod transcoder;

pub use input::Input;
pub use output::{Compression, Output};
pub use parts::Partitioned;
