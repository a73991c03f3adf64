//! The worker pool: the threads and the lock of every engine with workers. What to run next is each
//! engine's [`Plan`].

mod clock;
mod plan;
mod table;
mod threads;
mod worker;
mod workers;

pub use clock::Clock;
pub use plan::Plan;
pub use table::{KeyHash, KeyTable};
pub use threads::{Pool, State};
pub use worker::Worker;
