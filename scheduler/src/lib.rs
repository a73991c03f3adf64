//! creel's grouped job scheduler: FIFO and PARA, fair, with live limits.
//!
//! Depend on the `creel` crate, which re-exports these names and has the tutorial.

mod builder;
mod context;
mod control;
mod group;
mod handle;
mod id;
mod job;
mod ledger;
mod lines;
mod notice;
mod numbered;
mod record;
mod state;
mod turn;

pub use builder::{Mode, Scheduler, SchedulerBuilder, UnknownMode};
pub use context::{Completion, JobContext};
pub use control::{Cancellation, JobControl, JobError, JobHandle};
pub use group::{GroupInfo, GroupLimits};
pub use handle::SchedulerHandle;
pub use id::{InvalidJobId, JobId, JobInfo};
pub use job::Job;
pub use notice::{GroupChange, JobUpdate};
pub use state::JobState;
