//! creel's ordered event dispatcher, with timers and routing to state machines.
//!
//! Depend on the `creel` crate, which re-exports these names and has the tutorial.

mod batch;
mod builder;
mod consumer;
mod context;
mod counters;
mod directory;
mod engine;
mod flush;
mod handle;
mod handler;
mod inbox;
mod leftovers;
mod local;
mod post;
mod register;
mod request;
mod route;
mod router;
mod timer;
mod worker;

pub use builder::{AsyncDispatcher, DispatcherBuilder};
pub use context::EventContext;
pub use engine::NoHandler;
pub use handle::{DispatcherHandle, EventSender};
pub use handler::{EventHandler, MultiListenerHandler};
pub use local::Local;
pub use register::{AlreadyOwned, Registration};
pub use request::{Request, RequestError};
pub use router::{Late, Router, To};
pub use timer::Timer;
