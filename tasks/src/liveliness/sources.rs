//! The dispatchers in which a ping may be waiting.

use std::sync::Weak;

use creel_core::{Duty, EventQueue, Role};
use creel_engine::{EngineHandle, Plan};

#[derive(Default)]
pub(super) struct Sources {
    /// Those whose handlers have registered or pinged a key.
    pub(super) known: Vec<Weak<dyn EventQueue>>,
    /// The engine whose thread was the last such caller.
    last_engine: Option<u64>,
    /// A ping has come, from anywhere. Until then, any dispatcher may be holding the first.
    pub(super) has_heard: bool,
}

impl Sources {
    /// True if the caller is a handler of a dispatcher that was not known.
    #[inline]
    pub(super) fn note_caller(&mut self, monitor: &EngineHandle<impl Plan>, is_ping: bool) -> bool {
        self.has_heard |= is_ping;
        if let Some(Duty::Worker(worker)) = Role::duty()
            && self.last_engine.replace(worker.engine) != Some(worker.engine)
            && let Some(queue) = monitor.callers_queue()
            && !self.known.iter().any(|other| other.ptr_eq(&queue))
        {
            self.known.retain(|other| other.strong_count() > 0);
            self.known.push(queue);
            return true;
        }
        false
    }
}
