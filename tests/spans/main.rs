//! Spans travel with work, close when it is over, and surround creel's warnings.

#[path = "../common/mod.rs"]
mod common;

mod carrying;
mod closing;
mod subscribers;
mod support;
mod warnings;
