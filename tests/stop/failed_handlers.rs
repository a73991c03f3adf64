//! The work that is queued behind a callback that has failed.

use anyhow::ensure;
use creel::{AsyncDispatcher, DispatcherBuilder, DispatcherHandle, ServiceHandle};

use crate::support::*;

const FAILED: &str = "`e` failed in its work: the handler of `u32` registered at \
                      tests/stop/failed_handlers: bad item";

/// Posts 0 to 999 and then a `char`, to a handler that fails at 2 and to healthy ones.
fn fail_at_two(builder: DispatcherBuilder) -> (DispatcherHandle, Vec<u32>, Vec<String>) {
    let (dispatcher, healthy, other_type) =
        (builder.build(), Log::<u32>::new(), Log::<char>::new());
    let (events, numbers, chars) = (dispatcher.handle(), healthy.clone(), other_type.clone());
    events.on(|&item: &u32, _| {
        ensure!(item != 2, "bad item");
        Ok(())
    });
    events.on(move |&item: &u32, _| numbers.save(item));
    events.on(move |&item: &char, _| chars.save(item));
    events.post_all(0..1000u32).unwrap();
    events.post('a').unwrap();
    let tree = ServiceHandle::new(dispatcher);
    tree.init().unwrap();
    let _ = tree.start();
    let failures = failures(tree.wait_timeout(PATIENCE));
    assert_eq!(other_type.entries(), ['a']);
    (events, healthy.entries(), failures)
}

#[test]
fn events_behind_a_failed_handler_go_whole_to_the_callback() {
    let saved = Log::<u32>::new();
    let log = saved.clone();
    let builder = AsyncDispatcher::builder("e").on_unfinished(move |item: u32| log.save(item));
    let (events, healthy, failures) = fail_at_two(builder);
    assert_eq!((healthy, saved.entries()), (vec![0, 1, 2], Vec::from_iter(3..1000)));
    assert_eq!(failures, [FAILED]);
    let totals = events.status().totals;
    assert_eq!([totals.finished, totals.reported, totals.pending], [4, 997, 0]);
}

#[test]
fn without_a_callback_they_reach_the_healthy_handlers_and_still_count_as_unfinished() {
    let (events, healthy, failures) = fail_at_two(AsyncDispatcher::builder("e"));
    assert_eq!(healthy, Vec::from_iter(0..1000));
    assert_eq!(failures, [FAILED.to_owned(), undone("e", 997)]);
    let totals = events.status().totals;
    assert_eq!([totals.finished, totals.reported, totals.pending], [4, 997, 0]);
}

#[test]
fn those_that_the_callback_fails_to_save_are_counted_in_one_failure() {
    let builder = AsyncDispatcher::builder("e").on_unfinished(|item: u32| {
        ensure!(item >= 10, "disk full");
        Ok(())
    });
    let unsaved = undone("e", 7) + ": `on_unfinished` failed: disk full";
    assert_eq!(fail_at_two(builder).2, [FAILED.to_owned(), unsaved]);
}

#[test]
fn after_a_callbacks_error_every_item_is_either_run_or_handed_over() {
    for kind in kinds() {
        let (service, engine) = kind.named("e").build();
        engine.on(|item| {
            ensure!(item != 2, "bad item");
            Ok(())
        });
        engine.submit_all(0..1000);
        let tree = ServiceHandle::new(service);
        tree.init().unwrap();
        let _ = tree.start();
        // A job's error belongs to the job.
        assert_eq!(failures(tree.stop()).len(), usize::from(kind != Kind::Scheduler));
        let (ran, saved) = (engine.ran.entries(), engine.saved.entries());
        assert_eq!(engine.counts(), [ran.len() as u64, saved.len() as u64, 0]);
        assert_eq!([ran, saved].concat(), Vec::from_iter(0..1000));
    }
}
