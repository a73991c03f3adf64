//! Nothing expires once a stop has been requested, and a catch-up neither holds up nor outlives a stop.

use std::sync::Arc;

use creel::{Service, ServiceContext};

use crate::common::{Hold, PATIENCE, eventually, started};
use crate::support::*;

for_both_watchers!(
    nothing_expires_during_a_slow_stop,
    a_stop_in_the_middle_of_a_catch_up_is_clean,
    a_stop_now_in_the_middle_of_a_catch_up_ends_and_frees_the_handlers,
);

struct SlowServer(Hold);

impl Service for SlowServer {
    fn name(&self) -> &str {
        "server"
    }

    fn drain(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.0.here();
        Ok(())
    }
}

fn nothing_expires_during_a_slow_stop(watcher: Watcher) {
    let Daemon { root, events, log } = daemon(watcher, INTERVAL);
    let (stall, drain) = (Hold::new(), Hold::new());
    // The stall keeps the node from expiring before the request.
    events.post(beat(1)).unwrap();
    events.post(Stall(stall.clone())).unwrap();
    let tree = started(root.with(SlowServer(drain.clone())));
    stall.reached();
    tree.request_stop();
    stall.release();
    drain.reached();
    outlast_intervals(3);
    drain.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(log.entries(), ["beat 1"]);
}

fn a_stop_in_the_middle_of_a_catch_up_is_clean(watcher: Watcher) {
    stop_in_a_catch_up(watcher, |tree| tree.request_stop());
}

fn a_stop_now_in_the_middle_of_a_catch_up_ends_and_frees_the_handlers(watcher: Watcher) {
    stop_in_a_catch_up(watcher, |tree| tree.request_stop_now());
}

fn stop_in_a_catch_up(watcher: Watcher, request: fn(&creel::ServiceHandle)) {
    /// Stalls the dispatcher again after so many follow-ups, by when a router is catching up.
    struct StallLater(u32);
    let Daemon { root, events, log } = daemon(watcher, INTERVAL);
    let (first, second) = (Hold::new(), Arc::new(Hold::new()));
    let held = second.clone();
    events.on(move |&StallLater(hops): &StallLater, cx| {
        match hops {
            0 => held.here(),
            _ => cx.post(StallLater(hops - 1))?,
        }
        Ok(())
    });
    events.post(beat(1)).unwrap();
    events.post(Stall(first.clone())).unwrap();
    events.post(StallLater(8)).unwrap();
    let tree = started(root);
    first.reached();
    outlast_intervals(3);
    first.release();
    second.reached();
    request(&tree);
    second.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(log.entries(), ["beat 1"]);
    eventually(|| (Arc::strong_count(&second) == 1).then_some(()));
}
