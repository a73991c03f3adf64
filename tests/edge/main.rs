//! The `_async` forms: tasks at the edge of a synchronous tree.

#[path = "../common/mod.rs"]
mod common;

mod dropping;
mod executors;
mod room;
mod server;
mod simulated;
mod stopping;
mod subject;
mod task;
mod wakers;
