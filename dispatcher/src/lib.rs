//! creel's ordered event dispatcher, with timers and routing to state machines.
//!
//! Depend on the `creel` crate, which re-exports these names and has the tutorial.

mod alarm;
mod batch;
mod callbacks;
mod catch_up;
mod consumer;
mod context;
mod control;
mod counters;
mod cursor;
mod directory;
mod dispatcher;
mod engine;
mod flush;
mod flush_wait;
mod handle;
mod handler;
mod hold;
mod inbox;
mod local;
mod machine_search;
mod posting;
mod queue;
mod register;
mod request;
mod route;
mod router;
mod shared;
mod tenancy;
mod tenant;
mod thread;
mod timer;
mod timers;
mod unfinished;

pub use context::EventContext;
pub use dispatcher::{AsyncDispatcher, DispatcherBuilder};
pub use engine::NoHandler;
pub use handle::{DispatcherHandle, EventSender};
pub use handler::{EventHandler, MultiListenerHandler};
pub use local::Local;
pub use register::{AlreadyOwned, Registration};
pub use request::{Request, RequestError};
pub use router::{Change, Late, Machines, Router, To};
pub use timer::Timer;
