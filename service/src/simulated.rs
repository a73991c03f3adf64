use std::sync::Arc;

use creel_core::sync::Mutex;
use creel_core::{Actor, Duty, Time};
use creel_engine::LifeCycle;

use crate::node::Node;
use crate::threads::role_for;

/// How many steps a simulated engine may take without the clock moving or the test taking a turn.
const MAX_STEPS: u64 = 10_000_000;

/// Stands in for an engine's threads in a simulation.
pub(crate) struct SimulatedEngine {
    engine: LifeCycle,
    node: Arc<Node>,
    /// The simulator's epoch, and the steps taken in it.
    steps: Mutex<(u64, u64)>,
}

impl SimulatedEngine {
    pub(crate) fn new(engine: LifeCycle, node: Arc<Node>) -> Self {
        Self { engine, node, steps: Mutex::new((0, 0)) }
    }

    fn count_step(&self, epoch: u64) -> u64 {
        let mut steps = self.steps.lock();
        *steps = (epoch, if steps.0 == epoch { steps.1 + 1 } else { 1 });
        steps.1
    }
}

impl Actor for SimulatedEngine {
    fn step(&self, pick: u64) -> bool {
        let _role =
            role_for(&self.node, Duty::Worker(self.engine.parts().identity.worker(0))).enter();
        let stepped = self.engine.step(pick);
        let epoch = self.node.runtime().simulator().map_or(0, |simulator| simulator.epoch());
        if stepped && self.count_step(epoch) == MAX_STEPS {
            self.engine.fail(anyhow::anyhow!("an endless cascade: {MAX_STEPS} steps in no time"));
        }
        stepped
    }

    fn next_time(&self) -> Time {
        self.engine.next_time()
    }
}
