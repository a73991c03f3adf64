//! Work that is accepted and not run goes to `on_unfinished`, or fails the stop.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use creel::{BudgetSpent, Phase, ServiceHandle, Supervisor};

use crate::support::*;

/// Stops an engine that is running item 0 of 4, lets that item end, and returns the failures.
fn stop_with_backlog(settings: Settings) -> (Engine, Vec<String>) {
    let (service, engine) = settings.discarding().build();
    let hold = engine.hold_at(0);
    engine.submit_all(0..4);
    let tree = ManualTree::started(service);
    hold.reached();
    tree.request_stop();
    tree.reach_wait_for_idle();
    hold.release();
    (engine, failures(tree.wait_timeout(PATIENCE)))
}

#[test]
fn a_stop_that_hands_all_its_backlog_over_is_clean_and_logs_nothing() {
    logged();
    for kind in kinds() {
        let (engine, failures) = stop_with_backlog(kind.named("saves-all"));
        assert_eq!(failures, [""; 0]);
        assert_eq!((engine.ran.entries(), engine.saved.entries()), (vec![0], vec![1, 2, 3]));
        assert_eq!(engine.counts(), [1, 3, 0]);
    }
    assert_eq!(logged_about("saves-all"), [""; 0]);
}

#[test]
fn without_a_callback_the_backlog_fails_the_stop() {
    for kind in kinds() {
        let (engine, failures) = stop_with_backlog(kind.named("e").without_on_unfinished());
        assert_eq!((failures, engine.counts()), (vec![undone("e", 3)], [1, 3, 0]));
    }
}

#[test]
fn an_error_of_the_callback_fails_the_stop_for_that_item_and_the_others_are_still_saved() {
    for kind in kinds() {
        let (engine, failures) = stop_with_backlog(kind.named("e").on_unfinished(|item| {
            ensure!(item != 2, "disk full");
            Ok(())
        }));
        assert_eq!(failures, [undone("e", 1) + ": `on_unfinished` failed: disk full"]);
        assert_eq!((engine.saved.entries(), engine.counts()), (vec![1, 3], [1, 3, 0]));
    }
}

#[test]
fn a_panic_of_the_callback_counts_as_its_error() {
    for kind in kinds() {
        let (engine, failures) = stop_with_backlog(kind.named("e").on_unfinished(|item| {
            assert!(item == 3, "disk full");
            Ok(())
        }));
        assert_eq!(failures, [undone("e", 2) + ": `on_unfinished` failed: panicked: disk full"]);
        assert_eq!(engine.saved.entries(), [3]);
    }
}

#[test]
fn launch_exits_with_success_exactly_if_the_backlog_was_saved() {
    in_own_process(&[], || {
        for kind in kinds() {
            let [saving, losing] = [kind.named("e"), kind.named("e").without_on_unfinished()];
            for (settings, code) in [(saving, ExitCode::SUCCESS), (losing, ExitCode::FAILURE)] {
                let (service, engine) = settings.build();
                engine.submit_all(0..3);
                let quits = hooked("quits", Phase::Start, |cx| {
                    cx.root().request_stop_now();
                    Ok(())
                });
                assert_eq!(creel::launch(root().with(quits).with(service)), code);
            }
        }
    });
}

#[test]
fn the_work_of_an_engine_that_a_failed_start_never_reached_is_handed_over() {
    for kind in kinds() {
        let (service, engine) = kind.named("e").build();
        engine.submit_all(0..3);
        let fails = hooked("fails", Phase::Start, |_| anyhow::bail!("no port"));
        let tree = ServiceHandle::new(root().with(fails).with(service));
        tree.init().unwrap();
        assert_eq!(failures(tree.start()), ["`r/fails` failed in start: no port"]);
        assert_eq!((engine.saved.entries(), engine.counts()), (vec![0, 1, 2], [0, 3, 0]));
    }
}

#[test]
fn what_the_callback_gives_to_another_engine_is_run_in_either_order_of_the_two() {
    for ((from, to), journal_first) in pairs().flat_map(|pair| [(pair, true), (pair, false)]) {
        let (journal_service, journal) = to.named("journal").capacity(2).build();
        let writer = journal.clone();
        let settings = from.named("e").on_unfinished(move |item| Ok(writer.submit(item)?));
        let (service, engine) = settings.discarding().build();
        let hold = engine.hold_at(0);
        engine.submit_all(0..20);
        let tree = ManualTree::started(match journal_first {
            true => root().with(journal_service).with(service),
            false => root().with(service).with(journal_service),
        });
        hold.reached();
        tree.request_stop();
        tree.reach_wait_for_idle();
        hold.release();
        tree.wait_timeout(PATIENCE).unwrap();
        assert_eq!(journal.ran.entries(), Vec::from_iter(1..20));
    }
}

#[test]
fn each_child_of_a_supervisor_that_gives_up_hands_its_backlog_over() {
    for kind in kinds() {
        let (children, engines) = crossbeam_channel::unbounded();
        let supervisor = Supervisor::new("s", move || {
            let (service, engine) = kind.named("e").discarding().build();
            let hold = engine.hold_at(0);
            engine.submit_all(0..3);
            children.send((engine, hold.clone())).unwrap();
            root().with(service).with(hooked("crashes", Phase::Start, move |cx| {
                Ok(cx.spawn("thread", move |_| {
                    hold.reached();
                    anyhow::bail!("crashed")
                })?)
            }))
        });
        let supervisor = supervisor.budget(2, HOUR).backoff(Duration::ZERO, Duration::ZERO);
        let tree = ManualTree::started(supervisor);
        let engines = [(); 3].map(|()| {
            let (engine, hold) = engines.recv_timeout(PATIENCE).unwrap();
            tree.reach_wait_for_idle();
            hold.release();
            engine
        });
        assert_eq!(failures(tree.wait_timeout(PATIENCE)).len(), 1);
        assert!(tree.failure().unwrap().cause().is::<BudgetSpent>());
        for engine in engines {
            assert_eq!((engine.saved.entries(), engine.counts()), (vec![1, 2], [1, 2, 0]));
        }
    }
}
