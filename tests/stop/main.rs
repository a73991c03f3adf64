//! What a stop promises, in every engine: unfinished work, the budget, and waits that could hang.

#[path = "../common/mod.rs"]
mod common;
mod engines;
mod support;

mod back_pressure;
mod cycles;
mod discarding;
mod failed_handlers;
mod job_cycles;
mod logger;
mod overruns;
mod rights;
mod slow_calls;
mod stored_errors;
mod timers;
mod unfinished;
