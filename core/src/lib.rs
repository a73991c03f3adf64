//! The ground that creel stands on: time, waiting, thread roles and errors.
//!
//! Depend on the `creel` crate, which re-exports what is meant for users. The rest of this crate is
//! for creel's other crates and may change in any release.

mod deadlines;
mod error;
mod logging;
mod manual_clock;
mod panic;
mod prefetch;
mod retry;
mod role;
mod runtime;
mod signal;
mod simulator;
mod stored;
pub mod sync;
mod text;
mod time;
mod trace;
mod waits;

pub use deadlines::{DeadlineKey, DeadlineQueue};
pub use error::{InvalidSetting, Reason, Refused, WaitError};
pub use logging::{Level, LogQueue, log_line};
pub use manual_clock::ManualClock;
pub use panic::{Erased, Panic, catch, contain, drop_apart, drop_each, erase};
pub use prefetch::{claim_stretch, push_claiming, starts_stretch};
pub use retry::RetryPolicy;
pub use role::{Duty, Owner, Rights, Role, RoleGuard, WorkerId};
pub use runtime::Runtime;
pub use signal::{Signal, Watch};
pub use simulator::{Actor, Simulator};
pub use stored::{messages_of, note_held_value, storable};
pub use text::{one_line, short_type_name};
pub use time::Time;
pub use trace::{Cause, Span, SpanGuard, Tracer};
pub use waits::{Awaited, Blocked, Needs, Party};
