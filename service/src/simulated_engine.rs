//! What stands in for an engine's threads in a simulation. It calls the same code as those threads.

use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::Relaxed;
use creel_core::sync::{AtomicBool, BriefMutex};
use creel_core::{Actor, Duty, Role, Time};
use creel_engine::LifeCycle;

use crate::node::Node;
use crate::threads::role_for;

/// How many steps a simulated engine may take without the clock moving or the test taking a turn.
const MAX_STEPS: u64 = 10_000_000;

pub(crate) struct SimulatedEngine {
    engine: LifeCycle,
    /// The engine is not called under this lock.
    workers: BriefMutex<Workers>,
    /// The plan has panicked in `may_have_work`. That gives the tree work, so it counts as a step.
    has_panicked: AtomicBool,
}

struct Workers {
    /// The workers that are in no step, each with its role. The last takes the next step.
    free: Vec<(usize, Option<Role>)>,
    /// How many there are, in steps or not.
    count: usize,
    /// The role of a worker but for its number.
    role: Role,
    /// When the running calls were sampled, unless a step has begun since.
    sampled: Option<Time>,
    /// The simulator's epoch, and the steps taken in it.
    steps: (u64, u64),
}

impl SimulatedEngine {
    pub(crate) fn new(engine: LifeCycle, node: &Arc<Node>) -> Self {
        let workers = Workers {
            free: Vec::new(),
            count: 0,
            role: role_for(node, Duty::Watchdog),
            sampled: None,
            steps: (0, 0),
        };
        Self { engine, workers: BriefMutex::new(workers), has_panicked: AtomicBool::new(false) }
    }

    /// A step as one of the workers, if one is free.
    fn work(&self, pick: u64) -> bool {
        let (identity, mut workers) = (&self.engine.parts().identity, self.workers.lock());
        if workers.free.is_empty() && workers.count < self.engine.simulated_workers() {
            let worker = (
                workers.count,
                Some(Role {
                    duty: Duty::Worker(identity.worker(workers.count)),
                    ..workers.role.clone()
                }),
            );
            workers.free.push(worker);
            workers.count += 1;
        }
        let Some((index, mut role)) = workers.free.pop() else { return false };
        let sampled = workers.sampled.take();
        drop(workers);
        Role::swap(&mut role);
        let stepped = self.engine.step(index, pick);
        Role::swap(&mut role);

        let mut workers = self.workers.lock();
        workers.free.push((index, role));
        let Some(simulator) = identity.simulator().filter(|_| stepped) else {
            workers.sampled = sampled;
            return false;
        };
        let (epoch, (last_epoch, count)) = (simulator.epoch(), workers.steps);
        workers.steps = (epoch, if epoch == last_epoch { count + 1 } else { 1 });
        if workers.steps.1 == MAX_STEPS {
            drop(workers);
            self.engine.fail(anyhow::anyhow!("an endless cascade: {MAX_STEPS} steps in no time"));
        }
        true
    }
}

impl Actor for SimulatedEngine {
    fn may_have_work(&self) -> bool {
        self.engine.parts().meter.is_busy()
            || self.engine.is_ready().unwrap_or_else(|| {
                self.has_panicked.store(true, Relaxed);
                true
            })
    }

    fn step(&self, pick: u64) -> bool {
        let parts = self.engine.parts();
        if self.has_panicked.load(Relaxed) {
            return self.has_panicked.swap(false, Relaxed);
        }
        // Between steps, only a call that waits keeps an engine busy.
        if parts.meter.is_busy() {
            let now = parts.life.now();
            if self.workers.lock().sampled.replace(now) != Some(now) {
                self.engine.sample(Duration::ZERO);
                return true;
            }
        }
        self.work(pick)
    }

    fn next_time(&self) -> Time {
        self.engine.next_time()
    }

    fn engine_path(&self) -> Option<&str> {
        Some(self.engine.parts().identity.path())
    }
}
