//! creel's keyed task engines: ordered execution, delay with merge and retry, and liveliness.
//!
//! Depend on the `creel` crate, which re-exports these names and has the tutorial.

mod context;
mod delay;
mod execute;
mod key;
mod liveliness;

pub use context::{DelayContext, KeyState, TaskContext};
pub use delay::{DelayBuilder, DelayEngine, DelayHandle};
pub use execute::{ExecuteBuilder, ExecuteEngine, ExecuteHandle};
pub use key::{IntoKey, Key};
pub use liveliness::{LivelinessBuilder, LivelinessHandle, LivelinessMonitor};
