//! The engine with workers, on which the keyed engines, the scheduler and users' own are built.

mod config;
mod context;
mod engine;
mod executor;
mod handle;
mod plan;
mod table;
mod threads;
mod timetable;
mod worker;
mod workers;

pub use config::Config;
pub use context::PlanContext;
pub use engine::Engine;
pub use handle::{EngineHandle, pool_behind};
pub use plan::Plan;
pub use table::{KeyHash, KeyHasher, KeyTable};
pub use threads::{Pool, State};
pub use timetable::Timetable;
pub use worker::{CallContext, Worker, worker_parts};
