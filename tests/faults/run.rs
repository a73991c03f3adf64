//! The course of one case.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use creel::{Deadlines, ServiceHandle};
use creel_service::TreeRuntime;
use fastrand::Rng;

use crate::case::{Case, Fired, Record, Stage};
use crate::checks::{self, Verdict};
use crate::common::{PATIENCE, eventually};
use crate::plan::{AMPLE_BUDGET, Plan, Site};
use crate::{clock, items, logged, tree};

/// Returns the faults that were reached.
pub(crate) fn case(seed: u64) -> Result<Vec<Fired>> {
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::new(seed, &mut rng);
    let deadlines = Deadlines::default().start(plan.budget).stop(plan.budget);
    let case = Case::new(seed, rng, plan.clone());
    logged::open(&case);
    let tree = ServiceHandle::new(tree::random(&case).with_deadlines(deadlines));
    tree.runtime().manual_deadlines();

    let mut verdict = Verdict::default();
    let checked = live(&case, tree, &mut verdict).and_then(|()| {
        let record = case.record();
        checks::hooks_run_once_and_in_order(&record)?;
        ensure!(record.overlaps.is_empty() || verdict.overran(), "overlap: {:?}", record.overlaps);
        checks::no_fault_is_lost(&record, &verdict)?;
        checks::no_failure_is_made_up(&verdict, plan.budget < AMPLE_BUDGET)
    });
    let fired = case.change(|record| {
        record.stage = Stage::Released;
        record.fired.clone()
    });
    let log = logged::close(&case);
    checked.map(|()| fired.clone()).map_err(|error| {
        let stop = verdict.error;
        anyhow::anyhow!("{error:#}\nseed {seed}: {plan:?}\n{fired:?}\nstop: {stop}\nlog: {log}")
    })
}

/// Brings the tree up, feeds it and stops it, and returns stop's error.
fn drive(case: &Arc<Case>, tree: &ServiceHandle) -> String {
    let feed = || {
        let feeder = case.clone();
        case.outside(move || (0..4 + feeder.pick(16)).for_each(|_| feeder.send(2)));
    };
    for _ in 0..2 {
        let own = case.track(Site::DropListener);
        tree.listen_subtree(move |_| own.case().pass(Site::Listener));
    }
    if case.plan.backlog > 0 {
        let (feeder, (sent, done)) = (case.clone(), crossbeam_channel::bounded::<()>(0));
        case.outside(move || {
            feeder.send_backlogs();
            drop(sent);
            feeder.change(|_| ());
        });
        let is_done = || done.try_recv().is_err_and(|error| error.is_disconnected());
        case.wait(PATIENCE, |record| is_done() || record.hanging > 0);
    }
    if case.one_in(3) {
        feed();
    }
    if !case.one_in(30) && tree.init().is_ok() && !case.one_in(30) && tree.start().is_ok() {
        feed();
        // The stop comes at any moment: at once, right after the first fault, or once that has had
        // its consequences.
        let time = Duration::from_millis([0, 5, 20, 20][case.pick(4)]);
        let lingers = case.one_in(2);
        case.wait(time, |record| !lingers && !record.fired.is_empty());
    }
    feed();
    case.record().stopping = true;
    let stopped = if case.one_in(6) { tree.stop_now() } else { tree.stop() };
    case.change(|record| record.stage = record.stage.max(Stage::Returned));
    stopped.err().map(|error| error.to_string()).unwrap_or_default()
}

/// Runs the tree until all of it is gone.
fn live(case: &Arc<Case>, tree: ServiceHandle, verdict: &mut Verdict) -> Result<()> {
    let root = tree.find(&case.name).unwrap();
    case.record().root = Some(root.clone());
    let runtime = root.runtime().clone();
    let read_log = || {
        eventually(|| runtime.log_queue.try_join().then_some(()));
        logged::lines(case)
    };
    let (sender, stopped) = crossbeam_channel::bounded(1);
    let driver = case.clone();
    case.outside(move || _ = sender.send(drive(&driver, &tree)));
    verdict.clock_moved = clock::run_until_stopped(case, &root, case.plan.budget)?;
    let left: Vec<_> = case.record().threads.values().cloned().collect();
    verdict.error = stopped.recv_timeout(PATIENCE)?;
    verdict.log = read_log();

    // A service's thread that ends early is let go and not joined, so it may be on its way out.
    let is_joined = left.iter().all(|name| name.ends_with("-thread"));
    ensure!(is_joined || verdict.overran(), "threads were not joined: {left:?}");
    let all_named = |record: &Record| record.threads.values().all(|name| verdict.names(name));
    ensure!(case.wait(PATIENCE, all_named), "a thread is not named: {:?}", case.record().threads);

    for port in case.read(|record| record.ports.clone()) {
        items::the_backlog_comes_without_the_stuck_call(case, &port, verdict)?;
    }

    case.change(|record| record.stage = Stage::Released);
    // The handles are still there, and keep nothing but the tree's failures.
    let is_over = |record: &Record| {
        let is_gone = |(&site, &count)| count == 0 || site == Site::DropError;
        record.threads.is_empty() && record.values.iter().all(is_gone)
    };
    while let Some(outsider) = case.change(|record| record.outsiders.pop()) {
        crate::common::background(|| outsider.join()).join().unwrap();
    }
    let describe = || case.change(|record| format!("{:?} {:?}", record.values, record.threads));
    ensure!(case.wait(PATIENCE, is_over), "values or threads remain: {}", describe());
    verdict.log = read_log();

    let ports = std::mem::take(&mut case.record().ports);
    for port in &ports {
        let stats = (port.stats)();
        items::no_item_ends_twice(port)?;
        items::no_item_vanishes(port, &stats, &case.record(), verdict)?;
        items::counters_are_right(port, &stats, &case.record())?;
    }
    let handles = case.change(|record| (record.root.take(), record.witness.take()));
    case.outside(|| drop((ports, root, handles)));
    let is_empty = |record: &Record| record.values.values().all(|&count| count == 0);
    ensure!(case.wait(PATIENCE, is_empty), "errors remain: {}", describe());
    while let Some(outsider) = case.change(|record| record.outsiders.pop()) {
        outsider.join().unwrap();
    }
    verdict.log = read_log();
    Ok(())
}
