//! What creel's engines share: the clock, the deadline queue, the retry policy, admission and
//! counters.
//!
//! Depend on the `creel` crate, which re-exports what is meant for users. The rest of this crate is
//! for creel's other crates and may change in any release.

mod deadlines;
mod error;
mod gate;
mod retry;
mod role;
mod runtime;
mod signal;
mod simulator;
mod stats;
mod stretch;
pub mod sync;
mod time;
mod trace;
mod waits;

pub use deadlines::{DeadlineKey, DeadlineQueue};
pub use error::{
    Erased, InvalidSetting, Panic, Reason, Refused, WaitError, catch, contain, drop_apart,
    drop_each, erase,
};
pub use gate::{Gate, Limits, Patience, Stage};
pub use retry::RetryPolicy;
pub use role::{Role, RoleGuard};
pub use runtime::Runtime;
pub use signal::{Signal, Watch};
pub use simulator::{Actor, Simulator};
pub use stats::{Activity, EngineStatus, Stats, Timing, one_line, short_type_name};
pub use stretch::{claim_stretch, push_claiming, starts_stretch};
pub use time::Time;
pub use trace::{Cause, Span, SpanGuard, Tracer};
