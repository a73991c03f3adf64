//! creel's service tree: life cycle, supervision, launcher and status.
//!
//! Depend on the `creel` crate, which re-exports these names and has the tutorial.

mod agenda;
mod budget;
mod check;
mod composite;
mod context;
mod deadlines;
#[cfg(all(unix, feature = "signals"))]
mod disposition;
mod error;
mod handle;
mod health;
mod idle;
mod launch;
mod listener;
mod node;
mod operations;
mod printer;
mod provided;
mod reloader;
mod reloading;
mod runner;
mod service;
#[cfg(all(unix, feature = "signals"))]
mod signal_claim;
#[cfg(all(unix, feature = "signals"))]
mod signals;
mod simulated_engine;
mod simulated_tree;
mod starting;
mod state;
mod status;
mod step;
mod step_run;
mod stopping;
mod supervising;
mod supervision;
mod supervisor;
mod switch;
#[cfg(target_os = "linux")]
mod systemd;
mod tenancies;
mod threads;
mod token;
mod tree;
mod watchdog;

pub use composite::CompositeService;
pub use context::{Blocker, ServiceContext};
pub use deadlines::Deadlines;
pub use error::{BudgetSpent, Failure, InvalidChild, Overrun, Phase, ServiceError};
pub use handle::{ServiceHandle, TreeRuntime};
pub use health::Health;
pub use launch::launch;
pub use listener::{StateChange, Subscription};
pub use provided::Provided;
pub use reloader::Reloader;
pub use service::{Observer, Service, check_is_own};
pub use state::ServiceState;
pub use status::{Status, SupervisorStatus};
pub use supervisor::Supervisor;
pub use switch::Switch;
pub use token::StopToken;
