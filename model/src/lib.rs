//! Runs creel's own code under the shuttle model checker, which picks the thread to run at each
//! lock, atomic and condition variable. In this folder, run `cargo test`.
//!
//! `SCHEDULES` sets how many schedules each strategy tries for each scenario, and `SEED` which.
//! The same values repeat a run exactly.
//!
//! The clock stands still, so a lost wake-up is a deadlock. For the same reason nothing that needs
//! time to pass is checked: timers, deadlines, samples, and a blocked thread's time of holding out for more room. Atomics are
//! all sequentially consistent, so an ordering that is too weak goes unseen too.

#![cfg(test)]

#[cfg(not(creel_shuttle))]
compile_error!("run this in `model/`, and add `--cfg creel_shuttle` to RUSTFLAGS if that is set");

mod cycles;
mod dispatcher;
mod halted;
mod harness;
mod life_cycle;
mod ownership;
mod pool;
mod scheduler;
mod side_by_side;
mod stop;
mod subject;
mod unfinished;
mod wakers;
