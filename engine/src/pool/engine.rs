use derive_where::derive_where;

use super::config::Config;
use super::handle::EngineHandle;
use super::plan::Plan;
use super::threads::Pool;
use crate::life_cycle::{EngineRef, Owned};

/// A service that runs a [`Plan`] on a pool of workers, with the stop, the status and the simulation
/// of creel's own engines.
#[derive_where(Debug)]
#[must_use = "an engine that is dropped takes no work; give it to a tree"]
pub struct Engine<P: Plan>(Owned<Pool<P>>);

impl<P: Plan> Engine<P> {
    /// An engine that is yet to be given to a tree. A setting that makes no sense makes `init` fail.
    pub fn new(name: impl Into<String>, plan: P, config: Config<P>) -> Self {
        let engine = Self(Owned::new(Pool::new(&name.into(), plan)));
        engine.configure(config);
        engine
    }

    /// Replaces the configuration. This is for a builder that gives out a handle before it has all
    /// its callbacks.
    pub fn configure(&self, config: Config<P>) {
        self.0.configure(config);
    }

    /// A handle to submit work with.
    pub fn handle(&self) -> EngineHandle<P> {
        EngineHandle(self.0.clone())
    }

    /// The engine's name.
    pub fn name(&self) -> &str {
        self.0.parts.identity.name()
    }

    /// What a type that wraps this engine returns from `Service::engine`.
    pub fn engine_ref(&self) -> EngineRef {
        self.0.engine_ref()
    }
}
