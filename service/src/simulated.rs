use std::sync::Arc;

use creel_core::sync::Mutex;
use creel_core::{Actor, Duty, Role, Simulator, Time};
use creel_engine::LifeCycle;

use crate::node::Node;
use crate::threads::role_for;

/// How many steps a simulated engine may take without the clock moving or the test taking a turn.
const MAX_STEPS: u64 = 10_000_000;

/// Stands in for an engine's threads in a simulation.
pub(crate) struct SimulatedEngine {
    engine: LifeCycle,
    /// Only the simulation's thread takes this lock, and holds it for a step.
    steps: Mutex<Steps>,
}

struct Steps {
    /// That of the engine's first worker.
    role: Option<Role>,
    /// The simulator's epoch, and the steps taken in it.
    epoch: u64,
    count: u64,
}

impl SimulatedEngine {
    pub(crate) fn new(engine: LifeCycle, node: &Arc<Node>) -> Self {
        let role = Some(role_for(node, Duty::Worker(engine.parts().identity.worker(0))));
        Self { engine, steps: Mutex::new(Steps { role, epoch: 0, count: 0 }) }
    }
}

impl Actor for SimulatedEngine {
    fn step(&self, pick: u64) -> bool {
        let mut steps = self.steps.lock();
        Role::swap(&mut steps.role);
        let stepped = self.engine.step(pick);
        Role::swap(&mut steps.role);
        let simulator = self.engine.parts().identity.runtime().and_then(|tree| tree.simulator());
        if let Some(epoch) = simulator.filter(|_| stepped).map(Simulator::epoch) {
            steps.count = if steps.epoch == epoch { steps.count + 1 } else { 1 };
            steps.epoch = epoch;
            if steps.count == MAX_STEPS {
                self.engine
                    .fail(anyhow::anyhow!("an endless cascade: {MAX_STEPS} steps in no time"));
            }
        }
        stepped
    }

    fn next_time(&self) -> Time {
        self.engine.next_time()
    }
}
