//! Engines of your own, with the stop, the status and the simulation of creel's.
//!
//! Write a [`Plan`], which holds the work and decides what runs next, and give it to an [`Engine`],
//! which has the threads, the lock and the life cycle. [`ExecuteEngine`](crate::ExecuteEngine),
//! [`DelayEngine`](crate::DelayEngine) and [`LivelinessMonitor`](crate::LivelinessMonitor) are built
//! this way. For work that stays on a service's own threads, a [`WorkTracker`] is enough.
//! The manual's page on engines builds one.

pub use creel_core::{Cause, DropGuard, EventQueue, Time};
pub use creel_engine::{
    Admission, Config, Engine, EngineHandle, EngineRef, KeyHash, KeyTable, Moment, Plan,
    PlanContext, Settings, Silence, Stage, Ticket, Timetable, Wait, WorkTracker, Worker,
};
