//! creel's grouped job scheduler: FIFO and PARA, fair, with live limits.
//!
//! Depend on the `creel` crate, which re-exports these names and has the tutorial.

mod context;
mod control;
mod error;
mod group;
mod handle;
mod id;
mod id_map;
mod job;
mod job_shared;
mod job_table;
mod mode;
mod notification;
mod outcome;
mod plan;
mod scheduler;
mod small_set;
mod state;
mod work;

pub use context::{Completion, JobContext};
pub use control::{JobControl, JobHandle};
pub use error::JobError;
pub use group::{GroupChange, GroupInfo, GroupLimits};
pub use handle::SchedulerHandle;
pub use id::{InvalidJobId, JobId, JobInfo};
pub use job::Job;
pub use job_table::Cancellation;
pub use mode::{Mode, UnknownMode};
pub use notification::JobUpdate;
pub use scheduler::{Scheduler, SchedulerBuilder};
pub use state::JobState;
