//! What must hold whatever was injected.

use anyhow::{Result, ensure};
use creel::Stats;

use crate::case::{Fired, Record};
use crate::plan::{Fault, Kind, Site};
use crate::work::Port;

const OVERRUN: &str = "not done after";
const UNFINISHED: &str = "accepted work was left undone";

/// What the tree has said of its failures.
pub(crate) struct Verdict {
    /// Stop's error, or nothing.
    pub(crate) error: String,
    pub(crate) log: String,
}

impl Verdict {
    /// The lines of the error, and the failures that a supervisor has handled.
    fn failures(&self) -> impl Iterator<Item = &str> {
        let is_supervised = |line: &&str| line.contains("/child") && line.contains("` failed in ");
        self.error.lines().chain(self.log.lines().filter(is_supervised))
    }

    fn tells(&self, text: &str) -> bool {
        self.failures().any(|line| line.contains(text))
    }

    pub(crate) fn overran(&self) -> bool {
        self.tells(OVERRUN)
    }

    /// A stuck runner is named by its hook, and another thread by itself or by its service's hook.
    pub(crate) fn names(&self, thread: &str) -> bool {
        let engine = format!("/{}` failed in", thread.split('-').next().unwrap_or(thread));
        self.failures().filter(|line| line.contains(OVERRUN)).any(|line| {
            let is_hook = !line.contains("in the wait for idle");
            line.contains(&format!("`{thread}`"))
                || (is_hook && (thread.ends_with(":runner") || line.contains(&engine)))
        })
    }
}

pub(crate) fn hooks_run_once_and_in_order(record: &Record) -> Result<()> {
    use Site::{Drain, Init, Start, Stop};
    for hooks in &record.hooks {
        let is_legal = matches!(
            hooks[..],
            [] | [Init, Stop] | [Init, Start, Stop] | [Init, Start, Drain, Stop]
        );
        ensure!(is_legal, "a service's hooks were {hooks:?}");
    }
    Ok(())
}

pub(crate) fn no_fault_is_lost(record: &Record, verdict: &Verdict) -> Result<()> {
    // Once work is given up, the stop fails for that, and what goes wrong with that work is logged.
    let gave_up = verdict.overran() || verdict.tells(UNFINISHED);
    for Fired { site, fault, message, thread, after_stop } in &record.fired {
        if matches!(fault, Fault::Hang | Fault::Stop) || record.handled.contains(message) {
            continue;
        }
        // The error of a job that has been cancelled or timed out is no outcome any more.
        let is_moot = matches!(site, Site::Job | Site::HandOff | Site::Completion | Site::DropJob);
        // A machine whose first hook fails is dropped, and a panic in that takes the error's place.
        let is_moot = is_moot || (*site == Site::RouterHook && verdict.tells(" at DropMachine "));
        // Of the values that are dropped together, the first to panic fails the service.
        let is_repeat = site.is_destructor() && verdict.tells(&format!(" at {site:?} "));
        // On a job that has ended, the submitter calls it, even once the scheduler has stopped.
        let is_inline = !thread.starts_with("Scheduler") && !thread.ends_with(":runner");
        let is_late = *after_stop || (*site == Site::OnComplete && is_inline);
        let may_be_logged = site.is_only_logged(*fault) || is_repeat || gave_up || is_late;
        let is_told = verdict.tells(message) || (may_be_logged && verdict.log.contains(message));
        ensure!(is_told || is_moot, "a fault was lost: {message}");
    }
    Ok(())
}

pub(crate) fn no_failure_is_made_up(verdict: &Verdict, may_overrun: bool) -> Result<()> {
    for line in verdict.failures().chain(verdict.log.lines().filter(|l| l.contains("panicked"))) {
        // A callback that returns after its deadline finds its service gone.
        let is_late = [OVERRUN, "takes no more work", "is stopping or has stopped"];
        let is_late =
            may_overrun && verdict.overran() && is_late.iter().any(|text| line.contains(text));
        let has_cause = is_late || line.contains("injected") || line.contains(UNFINISHED);
        ensure!(has_cause, "a failure from nowhere: {line}");
    }
    Ok(())
}

/// How many panics there were at some sites.
fn count(record: &Record, at: impl Fn(Site) -> bool) -> u64 {
    record.fired.iter().filter(|fired| fired.fault == Fault::Panic && at(fired.site)).count() as u64
}

/// `all` has the counters that the port's tally is about, and then any others.
pub(crate) fn nothing_accepted_vanishes(
    port: &Port,
    all: &[Stats],
    record: &Record,
    verdict: &Verdict,
) -> Result<()> {
    let (own, stats) = (port.tally.get(), &all[0]);
    let check = |holds: bool, what: &str| {
        ensure!(
            holds,
            "wrong counts: {:?} {what}: {} has {own:?} against {stats:?}",
            port.kind,
            port.name
        );
        Ok(())
    };
    for stats in all {
        let ends = stats.finished + stats.merged + stats.cancelled + stats.reported;
        check(stats.accepted == ends && stats.pending == 0, "sum")?;
    }
    let within = |counted: u64, seen: u64, slack: u64| (seen..=seen + slack).contains(&counted);
    check(within(stats.accepted, own.accepted, own.unsure), "accepted")?;
    // A task whose key panics fails without reaching a callback.
    let keyed = matches!(port.kind, Kind::Execute | Kind::Delay | Kind::Monitor);
    let doomed = count(record, |site| keyed && matches!(site, Site::KeyEq | Site::KeyClone));
    let unseen = doomed + own.unwatched;
    check(within(stats.finished, own.finished, unseen), "finished")?;
    check(within(stats.reported, own.reported, unseen), "reported")?;
    let broken_merges = count(record, |site| matches!(site, Site::Merge | Site::DropTask));
    check(own.merged.is_none_or(|own| within(stats.merged, own, broken_merges)), "merged")?;
    // A key's cancel takes its failing run too, and a stop cancels all that a monitor watches.
    let slack = if keyed && port.kind != Kind::Execute { stats.accepted } else { own.unwatched };
    check(within(stats.cancelled, own.cancelled, slack), "cancelled")?;
    let prefix = format!("/{}` failed in", port.name);
    let is_told = verdict.failures().any(|line| line.contains(&prefix));
    let is_dropped = verdict.log.contains(&format!("{}` was dropped", port.name));
    check(stats.reported == 0 || is_told || is_dropped, "reported without an error")
}
