//! Keys that expire when they fall silent.

mod handle;
mod monitor;
mod plan;
mod sources;

pub use handle::LivelinessHandle;
pub use monitor::{LivelinessBuilder, LivelinessMonitor};
