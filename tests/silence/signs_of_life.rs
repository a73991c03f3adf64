//! An expiry does not overtake a sign of life that is on its way.

use creel::testkit::Simulation;
use creel::{DispatcherHandle, Service, ServiceContext, Supervisor};

use crate::common::{Hold, background, eventually, started};
use crate::support::*;

for_both_watchers!(
    a_heartbeat_behind_a_stalled_handler_counts,
    a_heartbeat_that_is_a_late_follow_up_counts,
    a_heartbeat_that_waits_for_room_counts,
    a_heartbeat_that_waits_for_a_successor_counts,
);

/// Each event is posted before the start, and so before any deadline.
fn stall_ahead_of<E: Send + 'static>(watcher: Watcher, sign_of_life: E) {
    let (Daemon { root, events, log }, hold) = (daemon(watcher, INTERVAL), Hold::new());
    events.post_all([beat(1), beat(2)]).unwrap();
    events.post(Stall(hold.clone())).unwrap();
    events.post(sign_of_life).unwrap();
    let tree = started(root);
    hold.reached();
    outlast_intervals(3);
    hold.release();
    assert_second_beat_counted(&log);
    tree.stop().unwrap();
}

fn a_heartbeat_behind_a_stalled_handler_counts(watcher: Watcher) {
    stall_ahead_of(watcher, beat(1));
}

fn a_heartbeat_that_is_a_late_follow_up_counts(watcher: Watcher) {
    stall_ahead_of(watcher, Relay { node: 1, hops: 30 });
}

fn a_heartbeat_that_waits_for_room_counts(watcher: Watcher) {
    let Daemon { root, events, log } = daemon(watcher, INTERVAL);
    let (before_beats, after_beats) = (Hold::new(), Hold::new());
    events.post(Stall(before_beats.clone())).unwrap();
    events.post_all([beat(1), beat(2)]).unwrap();
    events.post(Stall(after_beats.clone())).unwrap();
    let tree = started(root);
    // A batch as large as the capacity gets in only when the dispatcher is empty.
    let agent = events.clone();
    let poster = background(move || agent.post_all((0..CAPACITY).map(|_| beat(1))).unwrap());
    // Once room is kept for that batch, there is none even for an empty one.
    eventually(|| events.try_post_all((0..0).map(beat)).err());
    before_beats.release();
    after_beats.reached();
    outlast_intervals(3);
    after_beats.release();
    poster.join();
    let entries = log.wait_until(|entries| entries.len() >= CAPACITY + 4);
    assert_eq!(entries[CAPACITY + 2..], ["lost 2", "lost 1"]);
    tree.stop().unwrap();
}

/// Passes a node's heartbeat on, and fails on `None`.
struct Gateway(DispatcherHandle);

impl Service for Gateway {
    fn name(&self) -> &str {
        "gateway"
    }

    fn init(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.0.on(|node: &Option<u32>, cx| match node {
            Some(node) => Ok(cx.post(beat(*node))?),
            None => anyhow::bail!("a malformed packet"),
        });
        Ok(())
    }
}

fn a_heartbeat_that_waits_for_a_successor_counts(watcher: Watcher) {
    let Daemon { root, events, log } = daemon(watcher, INTERVAL);
    let own = events.clone();
    let supervisor = Supervisor::new("supervisor", move || Gateway(own.clone()));
    let sim = Simulation::new(root.with(supervisor.backoff(20 * INTERVAL, 20 * INTERVAL)))
        .started()
        .unwrap();
    events.post_all([Some(1u32), Some(2)]).unwrap();
    sim.run_until_idle();
    events.post_all([None, Some(1u32)]).unwrap();
    sim.advance(30 * INTERVAL);
    assert_second_beat_counted(&log);
}
