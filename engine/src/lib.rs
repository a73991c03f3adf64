//! What creel's engines share: one life cycle, admission, the meter and the worker pool.
//!
//! Depend on the `creel` crate, which re-exports what is meant for users. The rest of this crate is
//! for creel's other crates and may change in any release.

mod ages;
mod details;
mod engine_settings;
mod executor;
mod gate;
mod handover;
mod identity;
mod life;
mod life_cycle;
mod line;
mod meter;
mod parts;
mod pool;
mod room;
mod settings;
mod silence;
mod stats;
mod stopwatch;
mod tracker;

pub use ages::Ages;
pub use details::{Details, FoundMachine, JobRow, TableShape};
pub use engine_settings::EngineSettings;
pub use executor::{Executor, Load};
pub use gate::{Admission, Gate, Wait};
pub use handover::{Handover, Unfinished};
pub use identity::Identity;
pub use life::{Life, Stage};
pub use life_cycle::{EngineRef, LifeCycle, Owned};
pub use meter::{Meter, NO_CALL, OTHER_CALL};
pub use parts::Parts;
pub use pool::{CallContext, Timetable, Worker, pool_behind, worker_parts};
pub use pool::{
    Config, Engine, EngineHandle, KeyHash, KeyHasher, KeyTable, Plan, PlanContext, Pool, State,
};
pub use room::NeedsFn;
pub use settings::Settings;
pub use silence::{Moment, Silence};
pub use stats::{Activity, EngineStatus, RouterStatus, Stats, Times, Timing};
pub use stopwatch::{Busy, Stopwatch};
pub use tracker::{Ticket, WorkTracker, track_work};
