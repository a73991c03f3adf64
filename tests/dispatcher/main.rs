//! The dispatcher, through the public API.

#[path = "../common/mod.rs"]
mod common;

mod capacity;
mod cycles;
mod failure;
mod flush;
mod handlers;
mod order;
mod request;
mod router;
mod status;
mod stop;
mod support;
mod timers;
