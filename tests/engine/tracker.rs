//! Work that a service counts with a `WorkTracker`.

use creel::engine::WorkTracker;
use creel::testkit::Simulation;
use creel::{Service, ServiceContext};

use crate::common::{Log, ManualTree, PATIENCE, started};
use crate::support::{SECOND, counts};

#[derive(Clone)]
struct Server {
    trackers: Log<WorkTracker>,
    /// How much work had finished when the `stop` hook ran.
    finished_at_stop: Log<u64>,
}

impl Server {
    fn new() -> Self {
        Self { trackers: Log::new(), finished_at_stop: Log::new() }
    }

    fn requests(&self) -> WorkTracker {
        self.trackers.entries().remove(0)
    }
}

impl Service for Server {
    fn name(&self) -> &str {
        "server"
    }

    fn start(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        self.trackers.save(cx.work_tracker("requests")?)
    }

    fn stop(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.finished_at_stop.save(self.requests().status().totals.finished)
    }
}

#[test]
fn a_stop_refuses_new_work_and_waits_for_tickets_before_the_stop_hook() {
    let server = Server::new();
    let tree = ManualTree::started(server.clone());
    let ticket = server.requests().begin().unwrap();
    tree.request_stop();
    tree.reach_wait_for_idle();
    server.requests().begin().unwrap_err();
    drop(ticket);
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(server.finished_at_stop.entries(), [1]);
    let status = server.requests().status();
    assert_eq!((counts(&status), status.totals.refused), ([1, 1, 0, 0], 1));
}

#[test]
fn a_stopped_service_refuses_work() {
    let server = Server::new();
    started(server.clone()).stop().unwrap();
    server.requests().begin().unwrap_err();
}

#[test]
fn the_status_has_the_counts_the_oldest_ticket_and_the_times() {
    let server = Server::new();
    let sim = Simulation::new(server.clone()).started().unwrap();
    let status = || sim.status().find("server/requests").unwrap().engine.clone().unwrap();
    let first = server.requests().begin().unwrap();
    sim.advance(SECOND);
    let _second = server.requests().begin().unwrap();
    sim.advance(2 * SECOND);
    assert_eq!((counts(&status()), status().totals.oldest), ([2, 0, 2, 0], Some(3 * SECOND)));
    drop(first);
    assert_eq!((counts(&status()), status().totals.oldest), ([2, 1, 1, 0], Some(2 * SECOND)));
    assert_eq!(status().totals.handling.max, 3 * SECOND);
}

#[test]
fn a_ticket_that_is_kept_overruns_the_stop_and_the_stop_hook_still_runs() {
    let server = Server::new();
    let tree = ManualTree::started(server.clone());
    let _ticket = server.requests().begin().unwrap();
    let expected = [
        "`server/requests` failed in the wait for idle: not done after 20s; \
         blocked by tickets that have not been dropped: 1",
        "`server/requests` failed in stop: accepted work was left undone (items: 1)",
    ];
    assert_eq!(tree.stop_with_overrun(), expected);
    assert_eq!(server.finished_at_stop.entries(), [0]);
}
