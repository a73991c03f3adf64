//! The keyed task engines, through the public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/heap.rs"]
mod heap;

mod capacity;
mod control;
mod cycles;
mod delay;
mod execute;
mod liveliness;
mod model;
mod races;
mod resources;
mod retry;
mod settings;
mod stop;
mod support;
mod user_code;
