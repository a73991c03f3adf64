//! What must hold for each item that an engine has accepted, and for the engine's counters.

use std::time::Instant;

use anyhow::{Result, ensure};
use creel::Stats;

use crate::case::{Case, Fired, Record, Stage};
use crate::checks::Verdict;
use crate::common::{BRIEF, PATIENCE};
use crate::ledger::{End, History};
use crate::plan::{Fault, Kind, Site};
use crate::work::Port;

/// The most items that a stuck call may keep from `on_unfinished`.
const MAX_HELD: usize = 256;

/// How many panics there were at some sites.
fn panics(record: &Record, at: impl Fn(Site) -> bool) -> u64 {
    record.fired.iter().filter(|fired| fired.fault == Fault::Panic && at(fired.site)).count() as u64
}

/// The engine's counters agree with the test's. `all` has those that the ledger's counts are
/// about, and the totals last.
pub(crate) fn counters_are_right(port: &Port, all: &[Stats], record: &Record) -> Result<()> {
    let (own, stats) = (port.ledger.counts(), &all[0]);
    let check = |holds: bool, what: &str| {
        let Port { kind, name, .. } = port;
        ensure!(holds, "wrong counts: {kind:?} {what}: {name} has {own:?} against {stats:?}");
        Ok(())
    };
    for stats in all {
        let ends = stats.finished + stats.merged + stats.cancelled + stats.reported;
        check(stats.accepted == ends && stats.pending == 0, "sum")?;
    }
    let within = |counted: u64, seen: u64, slack: u64| (seen..=seen + slack).contains(&counted);
    check(within(stats.accepted, own.accepted, own.unsure), "accepted")?;
    // Without a callback, the healthy handlers get the unfinished events behind a failed one.
    let shared = if port.kind == Kind::Dispatcher && !port.saves { stats.reported } else { 0 };
    let finished = own.finished.saturating_sub(shared)..=own.finished + own.unwatched;
    check(finished.contains(&stats.finished), "finished")?;
    let unseen = own.unwatched + tasks_without_a_key(port, record);
    let is_seen = port.saves || port.kind == Kind::Scheduler;
    check(!is_seen || within(stats.reported, own.reported, unseen), "reported")?;
    let broken_merges = panics(record, |site| matches!(site, Site::Merge | Site::DropTask));
    check(own.merged.is_none_or(|own| within(stats.merged, own, broken_merges)), "merged")?;
    // A key's cancel takes its failing run too, and a stop cancels all that a monitor watches.
    let cancels_unseen = matches!(port.kind, Kind::Delay | Kind::Monitor);
    let slack = if cancels_unseen { stats.accepted } else { own.unwatched };
    check(within(stats.cancelled, own.cancelled, slack), "cancelled")
}

/// `on_unfinished` takes a key with each task, so it cannot get one whose key cannot be cloned.
fn tasks_without_a_key(port: &Port, record: &Record) -> u64 {
    panics(record, |site| port.kind == Kind::Execute && site == Site::KeyClone)
}

/// No item has two ends, and none runs that should not.
pub(crate) fn no_item_ends_twice(port: &Port) -> Result<()> {
    for (id, history) in port.ledger.histories() {
        let History { is_accepted, attempts, ends, terms, .. } = &history;
        let check = |holds: bool, what: &str| {
            ensure!(holds, "an item {what}: {id:?} of {} has {history:?}", port.name);
            Ok(())
        };
        let has_run = !attempts.is_empty() || ends.iter().any(|&(end, _)| end == End::Ran);
        check(ends.len() <= 1, "ended twice")?;
        check(attempts.len() <= terms.max_attempts.unwrap_or(usize::MAX), "ran too often")?;
        check(*is_accepted != Some(false) || (ends.is_empty() && !has_run), "was refused")?;
        check(!(terms.is_far && has_run), "ran before its time")?;
        let is_handed_over = matches!(ends[..], [(End::HandedOver, _)]);
        check(!(terms.was_stopped && port.saves) || is_handed_over, "was only stopped")?;
    }
    Ok(())
}

/// When the item ran or was handed over, if that was after `stop` had returned.
fn lateness(port: &Port, history: &History) -> Option<Stage> {
    let stage = match history.ends[..] {
        // A job's outcome is told later than the job ends, and a running job is handed over.
        [(End::Ran, _)] if port.kind == Kind::Scheduler => return None,
        [(End::Ran | End::HandedOver, stage)] => stage,
        _ => return None,
    };
    (stage != Stage::Running).then_some(stage)
}

/// Whether this is a hang that can stop a hand-over: in it, in its callback, or under a lock.
fn blocks_hand_over(fired: &Fired) -> bool {
    let is_in_it = fired.site == Site::OnUnfinished || fired.thread.ends_with(":runner");
    fired.fault == Fault::Hang && (is_in_it || fired.site.is_under_lock())
}

/// A hand-over that has overrun, with nothing stuck in it, ends while the hung calls still hang.
pub(crate) fn the_backlog_comes_without_the_stuck_call(
    case: &Case,
    port: &Port,
    verdict: &Verdict,
) -> Result<()> {
    let is_blocked = case.read(|record| record.fired.iter().any(blocks_hand_over));
    if is_blocked || !port.saves || !verdict.has_overrun(&port.name, "the hand-over") {
        return Ok(());
    }
    let gives_up = Instant::now() + PATIENCE;
    loop {
        let Stats { pending, reported, .. } = (port.stats)()[0];
        let is_handed_over = |history: &History| {
            !history.terms.is_timer && matches!(history.ends[..], [(End::HandedOver, _)])
        };
        let handed_over = port.ledger.histories().into_values().filter(is_handed_over).count();
        if (pending + reported) as usize <= handed_over + MAX_HELD {
            return Ok(());
        }
        ensure!(Instant::now() < gives_up, "a stuck call holds up the hand-over of {}", port.name);
        case.wait(BRIEF, |_| false);
    }
}

/// Each accepted item had its end before `stop` returned, and what was not saved is counted.
pub(crate) fn no_item_vanishes(
    port: &Port,
    all: &[Stats],
    record: &Record,
    verdict: &Verdict,
) -> Result<()> {
    let (name, own, stats) = (&port.name, port.ledger.counts(), &all[0]);
    let mut items = port.ledger.histories();
    items.retain(|_, history| history.is_accepted == Some(true) || !history.ends.is_empty());
    let select = |wanted: &dyn Fn(&History) -> bool| -> Vec<_> {
        items.iter().filter(|(_, history)| wanted(history)).collect()
    };

    // The counters say how many items may have had an end that no callback tells of.
    let seen = select(&|history| {
        let is_run = matches!(history.ends[..], [(end, _)] if end != End::HandedOver);
        is_run && history.is_accepted.is_some() && !history.terms.is_timer
    });
    let unseen =
        (stats.finished + stats.merged + stats.cancelled).saturating_sub(seen.len() as u64);
    let endless = select(&|history| history.ends.is_empty());
    let unexcused = select(&|history| history.ends.is_empty() && !history.terms.may_end_unseen);
    // A cancel that panics as it drops the key cannot return the task.
    let excused = (endless.len() - unexcused.len()) as u64
        + if port.kind == Kind::Delay { own.unsure } else { 0 };
    let dropped = (endless.len() as u64).saturating_sub(unseen.min(excused));
    let is_right = !port.saves || dropped <= tasks_without_a_key(port, record);
    ensure!(is_right, "items vanished: {dropped} of {name}, such as {:?}", first(&unexcused));
    let timers = select(&|history| history.ends.is_empty() && history.terms.is_timer);
    ensure!(timers.is_empty(), "timers vanished: of {name}, {:?}", first(&timers));

    let overran = verdict.has_overrun(name, "");
    let late = select(&|history| lateness(port, history).is_some());
    // A factory that was stuck makes its engines after the stop, and they are dropped at once.
    let is_outside = verdict.overran() && port.built != Stage::Running;
    let may_be_late = overran || is_outside || verdict.has_overrun("Supervisor", "");
    ensure!(late.is_empty() || may_be_late, "items came late: of {name}, {:?}", first(&late));
    let held = select(&|history| lateness(port, history) == Some(Stage::Released));
    let is_blocked = verdict.has_overrun(name, "the hand-over") || !overran;
    let is_blocked = is_blocked && record.fired.iter().any(blocks_hand_over);
    ensure!(held.len() <= MAX_HELD || is_blocked, "a stuck call held {} of {name}", held.len());

    // Machines are handed over last, and have an `Unfinished` of their own.
    let (lost, count) = (own.lost_machines, verdict.unfinished_machines(name));
    ensure!(count >= lost, "`Unfinished` is too low: {name} has {count}, and lost {lost} machines");
    let count = verdict.unfinished(name);
    if !may_be_late {
        let expected = all[all.len() - 1].reported - own.saved + own.lost_timers;
        ensure!(count == expected, "a wrong `Unfinished`: {name} has {count}, not {expected}");
    }
    // An engine whose lock is held for good cannot be counted. Its overrun fails the stop.
    let is_locked = |fired: &Fired| fired.fault == Fault::Hang && fired.site.is_under_lock();
    if overran && record.fired.iter().any(is_locked) {
        return Ok(());
    }
    let is_unsaved = |history: &History| match history.ends[..] {
        _ if history.terms.is_timer => false,
        [(End::HandedOver, _)] => history.saved.is_none_or(|at| overran && at == Stage::Released),
        _ => overran && lateness(port, history) == Some(Stage::Released),
    };
    let unsaved = dropped + select(&is_unsaved).len() as u64;
    ensure!(count >= unsaved, "`Unfinished` is too low: {name} has {count}, and lost {unsaved}");
    Ok(())
}

fn first<T>(items: &[T]) -> &[T] {
    &items[..items.len().min(3)]
}
