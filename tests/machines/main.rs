//! What tables and routers promise for real work: stays, postponed events, errors, queries and recovery.

#![expect(clippy::unit_arg, reason = "`Ok(list.push(..))` keeps a hook on one line")]

#[path = "../common/mod.rs"]
mod common;
mod support;

mod asking;
mod errors;
mod lines;
mod model;
mod postponing;
mod recovery;
mod task_attempt;
mod wrapping;
