//! A stop keeps its deadlines whatever the logger does. Each test needs a process of its own.

use std::time::Duration;

use anyhow::bail;
use creel::Phase;

use crate::support::*;

struct Logger(Box<dyn Fn() + Send + Sync>);

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, _: &log::Record<'_>) {
        (self.0)();
    }

    fn flush(&self) {}
}

/// Runs `test` with a logger that calls `misbehave`. The log gets an entry for each line.
fn with_logger(misbehave: fn(), test: impl FnOnce(Log<()>)) {
    in_own_process(&[], || {
        let lines = Log::new();
        let log = lines.clone();
        let logger = Logger(Box::new(move || {
            log.push(());
            misbehave();
        }));
        log::set_logger(Box::leak(Box::new(logger))).unwrap();
        log::set_max_level(log::LevelFilter::Trace);
        test(lines);
    });
}

fn block() {
    loop {
        std::thread::park();
    }
}

/// A stop that logs a slow call, two overruns, unfinished work and a hook's error.
fn stop_with_much_to_log(lines: Log<()>) {
    let (service, engine) = Kind::Execute.named("e").warn_after(Duration::from_millis(1)).build();
    let (call, hook, stopped) = (engine.hold_at(0), Hold::new(), Log::<()>::new());
    let (inside, log) = (hook.clone(), stopped.clone());
    let root = root()
        .with(hooked("healthy", Phase::Stop, move |_| log.save(())))
        .with(hooked("fails", Phase::Stop, |_| bail!("no disk")))
        .with(hooked("hangs", Phase::Stop, move |_| {
            inside.here();
            Ok(())
        }));
    engine.submit(0).unwrap();
    let tree = ManualTree::started(root.with(service));
    call.reached();
    lines.wait_for(());
    tree.request_stop();
    tree.reach_wait_for_idle();
    tree.advance_to_overrun();
    hook.reached();
    tree.advance_to_overrun();
    let expected = [
        "`r/e` failed in the wait for idle: not done after 20s; blocked by a task of key `all`",
        &undone("r/e", 1),
        "`r/hangs` failed in stop: not done after 4s",
        "`r/fails` failed in stop: no disk",
    ];
    assert_eq!(failures(tree.wait_timeout(PATIENCE)), expected);
    assert_eq!(stopped.entries().len(), 1);
}

#[test]
fn a_logger_that_blocks_holds_up_no_step_of_a_stop() {
    with_logger(block, stop_with_much_to_log);
}

#[test]
fn a_logger_that_panics_changes_nothing_in_a_stop() {
    with_logger(|| panic!("broken pipe"), stop_with_much_to_log);
}

/// The failure of a callback or a thread is logged, and the stop that follows needs no deadline.
fn fail_in_work(_: Log<()>) {
    for kind in kinds().filter(|&kind| kind != Kind::Scheduler) {
        let (service, engine) = kind.named("e").build();
        engine.on(|item| if item == 0 { bail!("bad item") } else { Ok(()) });
        engine.submit_all(0..3);
        let tree = ManualTree::new(service);
        tree.init().unwrap();
        let _ = tree.start();
        assert_eq!(failures(tree.wait_timeout(PATIENCE)).len(), 1);
        assert_eq!([engine.ran.entries(), engine.saved.entries()].concat(), [0, 1, 2]);
    }
    let tree = ManualTree::started(spawning("s", || bail!("bad input")));
    let expected = ["`s` failed in its work: thread `thread`: bad input"];
    assert_eq!(failures(tree.wait_timeout(PATIENCE)), expected);
}

#[test]
fn a_logger_that_blocks_does_not_trap_the_thread_that_has_failed() {
    with_logger(block, fail_in_work);
}

#[test]
fn a_logger_that_panics_adds_no_failure_to_that_of_a_callback_or_a_thread() {
    with_logger(|| panic!("broken pipe"), fail_in_work);
}
