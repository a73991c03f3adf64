//! What creel's engines share: one life cycle, admission, the meter and the worker pool.
//!
//! Depend on the `creel` crate, which re-exports what is meant for users. The rest of this crate is
//! for creel's other crates and may change in any release.

mod ages;
mod engine;
mod gate;
mod handover;
mod identity;
mod life;
mod life_cycle;
mod meter;
mod parts;
mod pool;
mod settings;
mod sleepers;
mod stats;
mod stopwatch;

pub use ages::Ages;
pub use engine::{Engine, Load};
pub use gate::{Gate, NeedsFn, Wait};
pub use handover::{Handover, Unfinished};
pub use identity::Identity;
pub use life::{Life, Stage};
pub use life_cycle::{LifeCycle, Owned};
pub use meter::{Meter, NO_CALL, OTHER_CALL};
pub use parts::Parts;
pub use pool::{Clock, KeyHash, KeyTable, Plan, Pool, State, Worker};
pub use settings::{Limits, Settings};
pub use stats::{Activity, EngineStatus, Stats, Times, Timing};
pub use stopwatch::{Busy, Stopwatch};
