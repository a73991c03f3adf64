//! The course of one case.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use creel::{Deadlines, ServiceHandle};
use fastrand::Rng;

use crate::case::{Case, Fired, Record};
use crate::checks::{self, Verdict};
use crate::common::PATIENCE;
use crate::plan::{self, Fault, Site};
use crate::{logged, tree};

/// The deadline where something hangs. A busy machine can overrun it without a hang, which the
/// checks allow for.
const SHORT: Duration = Duration::from_millis(40);

/// Returns the faults that were reached.
pub(crate) fn case(seed: u64) -> Result<Vec<Fired>> {
    let mut rng = Rng::with_seed(seed);
    let injections = plan::injections(seed, &mut rng);
    let kinds = injections.iter().map(|injection| injection.site.needs(&mut rng)).collect();
    let hangs = injections.iter().any(|injection| injection.fault == Fault::Hang);
    let deadline = if hangs { SHORT } else { PATIENCE / 4 };
    let case = Case::new(seed, rng, injections.clone());
    let deadlines = Deadlines::default().start(deadline).stop(deadline);
    let tree = ServiceHandle::new(tree::random(&case, kinds).with_deadlines(deadlines));

    let mut verdict = Verdict { error: String::new(), log: String::new() };
    let checked = live(&case, tree, &mut verdict).and_then(|()| {
        let record = case.record();
        checks::hooks_run_once_and_in_order(&record)?;
        checks::no_fault_is_lost(&record, &verdict)?;
        checks::no_failure_is_made_up(&verdict, hangs)
    });
    let fired = case.change(|record| {
        record.released = true;
        record.fired.clone()
    });
    let log = verdict.log + &logged::take(&case.name);
    checked.map(|()| fired.clone()).map_err(|error| {
        let stop = verdict.error;
        anyhow::anyhow!(
            "{error:#}\nseed {seed}: {injections:?}\n{fired:?}\nstop: {stop}\nlog: {log}"
        )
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
    tree.stop().err().map(|error| error.to_string()).unwrap_or_default()
}

/// Runs the tree until all of it is gone.
fn live(case: &Arc<Case>, tree: ServiceHandle, verdict: &mut Verdict) -> Result<()> {
    case.record().root = tree.find(&case.name);
    let (sender, stopped) = crossbeam_channel::bounded(1);
    let driver = case.clone();
    case.outside(move || _ = sender.send(drive(&driver, &tree)));
    verdict.error = stopped.recv_timeout(PATIENCE).context("stop did not return")?;
    let left: Vec<_> = case.record().threads.values().cloned().collect();
    verdict.log = logged::take(&case.name);

    // A service's thread that ends early is let go and not joined, so it may be on its way out.
    let is_joined = left.iter().all(|name| name.ends_with("-thread"));
    ensure!(is_joined || verdict.overran(), "threads were not joined: {left:?}");
    let all_named = |record: &Record| record.threads.values().all(|name| verdict.names(name));
    ensure!(case.wait(PATIENCE, all_named), "a thread is not named: {:?}", case.record().threads);

    case.change(|record| record.released = true);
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
    verdict.log += &logged::take(&case.name);

    let (ports, root) = case.change(|r| (std::mem::take(&mut r.ports), r.root.take()));
    for port in &ports {
        let stats = (port.stats)();
        checks::nothing_accepted_vanishes(port, &stats, &case.record(), verdict)?;
    }
    case.outside(|| drop((ports, root)));
    let is_empty = |record: &Record| record.values.values().all(|&count| count == 0);
    ensure!(case.wait(PATIENCE, is_empty), "errors remain: {}", describe());
    while let Some(outsider) = case.change(|record| record.outsiders.pop()) {
        outsider.join().unwrap();
    }
    verdict.log += &logged::take(&case.name);
    Ok(())
}
