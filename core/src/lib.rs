//! The ground that creel stands on: time, waiting, thread roles and errors.
//!
//! Depend on the `creel` crate, which re-exports what is meant for users. The rest of this crate is
//! for creel's other crates and may change in any release.

mod deadlines;
mod error;
mod log_line;
mod log_queue;
mod logging;
mod manual_clock;
mod owner;
mod panic;
mod pauses;
mod prefetch;
mod prune;
mod rate;
#[cfg(feature = "serde")]
pub mod reading;
mod retry;
mod role;
mod runtime;
mod signal;
mod simulator;
#[cfg_attr(not(feature = "tracing"), path = "no_spans.rs")]
mod spans;
mod stored;
pub mod sync;
mod text;
mod time;
mod trace;
mod wait;
mod wait_graph;

pub use deadlines::{DeadlineKey, DeadlineQueue};
pub use error::{InvalidSetting, Reason, Refused, WaitError, note_held_value, refusal};
pub use log_line::Facts;
pub use log_queue::LogQueue;
pub use logging::{Level, log_line};
pub use manual_clock::ManualClock;
pub use owner::{Owner, Party, Tenancy, WorkerId};
pub use panic::{Panic, catch, catch_panic, dispose, dispose_or_log};
pub use pauses::Pauses;
pub use prefetch::{prefetch_block, push_prefetching, starts_block};
pub use prune::prune_before_growing;
pub use rate::{Limiter, Rate};
pub use retry::{Retry, RetryPolicy};
pub use role::{Duty, FindTenant, Rights, Role};
pub use runtime::{DropGuard, EventQueue, Runtime};
pub use signal::{Signal, Watch, has_woken_task};
pub use simulator::{Actor, ArcName, Simulator};
pub use stored::{messages_of, storable};
pub use text::{chain_text, one_line, short_type_name};
pub use time::Time;
pub use trace::{Cause, InSpan, Span, Tracer};
pub use wait::{Waiter, block, sleep, wait_for, wait_until};
pub use wait_graph::{Awaited, Blocked, Needs, WaitKind};
