//! Time in which the process was frozen counts against no key.

use std::process::{self, Command};
use std::time::Duration;

use crate::common::{Hold, PATIENCE, in_own_process, started};
use crate::monitor::{Ping, registered_from_outside};
use crate::support::*;

for_both_watchers!(
    a_key_can_be_heard_again_after_a_freeze_of_an_idle_process,
    a_key_can_be_heard_again_after_a_freeze_in_a_handler,
);

/// Only time in which the process runs counts towards this.
const LONG_INTERVAL: Duration = Duration::from_secs(2);

/// Freezes this process for longer than [`LONG_INTERVAL`].
fn freeze() {
    let script = format!("kill -STOP {0}; sleep 2.5; kill -CONT {0}", process::id());
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

fn beat_after(watcher: Watcher, pause: impl FnOnce(&creel::DispatcherHandle)) {
    in_own_process(&[], || {
        let Daemon { root, events, log } = daemon(watcher, LONG_INTERVAL);
        let tree = started(root);
        events.post_all([beat(1), beat(2)]).unwrap();
        events.flush_timeout(PATIENCE).unwrap();
        outlast_intervals(1);
        pause(&events);
        // The watcher has its turn before the heartbeat.
        outlast_intervals(1);
        events.post(beat(1)).unwrap();
        assert_second_beat_counted(&log);
        tree.stop().unwrap();
    });
}

fn a_key_can_be_heard_again_after_a_freeze_of_an_idle_process(watcher: Watcher) {
    beat_after(watcher, |_| freeze());
}

fn a_key_can_be_heard_again_after_a_freeze_in_a_handler(watcher: Watcher) {
    beat_after(watcher, |events| {
        let hold = Hold::new();
        events.post(Stall(hold.clone())).unwrap();
        hold.reached();
        freeze();
        hold.release();
    });
}

#[test]
fn a_freeze_does_not_use_up_a_monitors_wait_for_a_first_ping() {
    in_own_process(&[], || {
        let ((root, events, log), hold) = (registered_from_outside(), Hold::new());
        events.post(Stall(hold.clone())).unwrap();
        events.post(Ping(1)).unwrap();
        let tree = started(root);
        outlast_intervals(7);
        freeze();
        outlast_intervals(1);
        hold.release();
        let entries = log.wait_until(|entries| entries.len() == 3);
        assert_eq!(entries, ["ping 1: true", "lost 2", "lost 1"]);
        tree.stop().unwrap();
    });
}
