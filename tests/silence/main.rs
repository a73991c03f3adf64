//! Silence is not death: when a state's timeout and a liveliness monitor expire a key, and when not.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod floods;
mod monitor;
#[cfg(unix)]
mod pauses;
mod signs_of_life;
mod stops;
