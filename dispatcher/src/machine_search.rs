//! How a search for a machine reaches the routers.

use creel_engine::FoundMachine;

/// A router that is a handler itself, and not inside another.
pub trait OwnRouter {
    /// Says that the dispatcher can reach the router, which may then keep its machines to itself.
    fn note_reachable(&mut self);

    /// The machines with this id, unless the router shares them.
    fn find(&self, id: &str) -> Vec<FoundMachine>;
}

/// The machines of a router that shares them.
pub(crate) trait Search: Send + Sync {
    fn find(&self, id: &str) -> Vec<FoundMachine>;
}
