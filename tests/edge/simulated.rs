//! In a simulation, a future waits for the test to step the tree.

use creel::testkit::Simulation;

use crate::subject::{KINDS, Subject};
use crate::task::Task;

#[test]
fn the_steps_of_a_simulation_wake_tasks() {
    for kind in KINDS {
        let (root, engine) = Subject::new(kind);
        let sim = Simulation::new(root).started().unwrap();
        engine.fill();
        let room = Task::pending((engine.submit_async)(1));
        sim.run_until_idle();
        room.finish().unwrap();
        let idle = Task::pending((engine.wait_async)());
        sim.run_until_idle();
        idle.finish().unwrap();
        assert_eq!(engine.run.entries(), [1]);

        engine.fill();
        let refused = Task::pending((engine.submit_async)(2));
        sim.stop().unwrap();
        assert_eq!(refused.finish(), Err(creel::Reason::Stopped));
    }
}
