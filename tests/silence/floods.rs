//! A key that really is silent expires, however busy its dispatcher is.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::common::{background, started};
use crate::support::*;

for_both_watchers!(
    silent_keys_expire_while_posters_keep_the_dispatcher_full,
    silent_keys_expire_beside_an_endless_cascade,
);

fn assert_each_is_lost(events: &creel::DispatcherHandle, log: &crate::common::Log) {
    for node in 0..3 {
        events.post(beat(node)).unwrap();
        log.wait_for(format!("lost {node}"));
    }
}

fn silent_keys_expire_while_posters_keep_the_dispatcher_full(watcher: Watcher) {
    struct Noise;
    let Daemon { root, events, log } = daemon(watcher, INTERVAL);
    events.on(|_: &Noise, _| Ok(()));
    let tree = started(root);
    let posters = [(); 3].map(|()| {
        let events = events.clone();
        background(move || while events.post_all((0..CAPACITY / 2).map(|_| Noise)).is_ok() {})
    });
    assert_each_is_lost(&events, &log);
    tree.stop().unwrap();
    posters.into_iter().for_each(|poster| poster.join());
}

fn silent_keys_expire_beside_an_endless_cascade(watcher: Watcher) {
    struct Again;
    let Daemon { root, events, log } = daemon(watcher, INTERVAL);
    let is_over = Arc::new(AtomicBool::new(false));
    let ends = is_over.clone();
    events.on(move |_: &Again, cx| if ends.load(SeqCst) { Ok(()) } else { Ok(cx.post(Again)?) });
    events.post(Again).unwrap();
    let tree = started(root);
    assert_each_is_lost(&events, &log);
    is_over.store(true, SeqCst);
    tree.stop().unwrap();
}
