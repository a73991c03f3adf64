//! One budget for a whole stop: each step's share, and budgets within budgets.

use std::time::Duration;

use creel::Phase::{Drain, Stop};
use creel::testkit::Simulation;
use creel::{Completion, CompositeService, Deadlines, Job, Scheduler};
use crossbeam_channel::{Sender, unbounded};

use crate::common::{Hold, Log, ManualTree, PATIENCE, background, failures};
use crate::probe::{failure, places};

const SECOND: Duration = Duration::from_secs(1);

fn budget(seconds: u32) -> Deadlines {
    Deadlines::default().stop(seconds * SECOND)
}

fn within(name: &str, deadlines: Deadlines) -> CompositeService {
    CompositeService::new(name).with_deadlines(deadlines)
}

/// A scheduler that never becomes idle, because the completion of its job is kept in `kept`.
fn never_idle(name: &str, kept: &Sender<Completion<()>>) -> Scheduler {
    let (scheduler, kept) = (Scheduler::builder(name), kept.clone());
    let job = Job::detached(move |done| Ok(kept.send(done)?)).group("g");
    scheduler.handle().submit_job(job).unwrap();
    scheduler.build()
}

/// The failures of such schedulers, each given with its share of the budget.
fn never_idle_failures(schedulers: &[(&str, &str)]) -> Vec<String> {
    let blocker = "blocked by the completion of detached job `g_1`";
    let failures = schedulers.iter().flat_map(|(path, share)| {
        [
            format!("`{path}` failed in the wait for idle: not done after {share}; {blocker}"),
            format!("`{path}` failed in stop: accepted work was left undone (items: 1)"),
        ]
    });
    failures.collect()
}

#[test]
fn a_healthy_hook_runs_in_order_behind_twenty_hung_steps_within_a_fifth_over_the_budget() {
    for (phase, deadlines, total) in [(Stop, Deadlines::default(), 25), (Drain, budget(5), 5)] {
        let (log, last) = (Log::new(), Hold::new());
        let hung: Vec<_> = (0..20).map(|n| (format!("r/{n}"), Hold::new())).collect();
        let root = log.probe("r").within(deadlines).with(log.probe("healthy").held(Stop, &last));
        let root = hung.iter().rev().fold(root, |root, (path, hold)| {
            root.with(log.probe(&path["r/".len()..]).held(phase, hold))
        });
        let tree = ManualTree::started(root);
        tree.request_stop();
        for (_, hold) in &hung {
            hold.reached();
            tree.advance_to_overrun();
        }
        last.reached();
        tree.advance(total * SECOND / 200);
        last.release();
        let expected: Vec<_> = hung.iter().map(|(path, _)| (path.as_str(), phase)).collect();
        assert_eq!(places(&failure(tree.wait_timeout(PATIENCE))), expected);
        assert!(log.of(Stop).ends_with(&["healthy".into(), "r".into()]));
        assert!(tree.now() <= total * SECOND * 6 / 5, "{:?}", tree.now());
        hung.iter().for_each(|(_, hold)| hold.release());
    }
}

#[test]
fn steps_that_return_spend_the_budget_too() {
    let (log, slow, hung) = (Log::new(), Hold::new(), Hold::new());
    let root = log.probe("r").held(Stop, &hung).with(log.probe("slow").held(Drain, &slow));
    let tree = ManualTree::started(root);
    tree.request_stop();
    slow.reached();
    tree.advance(15 * SECOND);
    slow.release();
    hung.reached();
    assert_eq!(tree.status().hook.unwrap().elapsed, Duration::ZERO);
    tree.advance_to_overrun();
    assert_eq!(failures(tree.wait_timeout(PATIENCE)), ["`r` failed in stop: not done after 8s"]);
    assert_eq!(tree.now(), 23 * SECOND);
    hung.release();
}

/// Stops `r/{outer, part/{b, a}, early}`. `early` takes 5 s, and then `a`, `b` and `outer` hang.
#[track_caller]
fn assert_shares(root: Deadlines, part: Deadlines, shares_in_millis: [u64; 3]) {
    let (log, early, holds) = (Log::new(), Hold::new(), [(); 3].map(|()| Hold::new()));
    let hung = |name, index: usize| log.probe(name).held(Stop, &holds[index]);
    let part = within("part", part).with(hung("b", 1)).with(hung("a", 0));
    let root = within("r", root).with(hung("outer", 2)).with(part);
    let tree = ManualTree::started(root.with(log.probe("early").held(Stop, &early)));
    tree.request_stop();
    early.reached();
    tree.advance(5 * SECOND);
    early.release();
    let shares = shares_in_millis.map(Duration::from_millis);
    for (hold, share) in holds.iter().zip(shares) {
        hold.reached();
        tree.advance(share);
    }
    let expected = ["r/part/a", "r/part/b", "r/outer"].into_iter().zip(shares);
    let expected =
        expected.map(|(path, share)| format!("`{path}` failed in stop: not done after {share:?}"));
    assert_eq!(failures(tree.wait_timeout(PATIENCE)), expected.collect::<Vec<_>>());
    holds.iter().for_each(Hold::release);
}

#[test]
fn services_that_set_no_budget_share_that_of_the_nearest_ancestor() {
    assert_shares(budget(105), Deadlines::default(), [80_000, 16_000, 3200]);
    assert_shares(budget(105), Deadlines::default().start(SECOND), [80_000, 16_000, 3200]);
}

#[test]
fn a_shorter_budget_is_charged_only_for_its_own_steps_which_its_parent_pays_for_too() {
    assert_shares(Deadlines::default(), budget(10), [8000, 1600, 8320]);
}

#[test]
fn a_budget_that_is_set_cuts_a_longer_one_below_it() {
    assert_shares(budget(25), budget(100), [16_000, 3200, 640]);
}

#[test]
fn the_default_budget_neither_cuts_nor_pays_for_a_longer_one_below_it() {
    assert_shares(Deadlines::default(), budget(100), [80_000, 16_000, 16_000]);
}

#[test]
fn a_subtree_that_stops_alone_has_the_whole_of_the_inherited_budget_and_spends_none_of_the_roots() {
    let (log, inner, outer) = (Log::new(), Hold::new(), Hold::new());
    let root = log.probe("r").within(budget(10)).held(Stop, &outer);
    let tree = ManualTree::started(root.with(log.probe("a").held(Stop, &inner)));
    let child = tree.find("r/a").unwrap();
    let remover = background(move || child.remove());
    inner.reached();
    tree.advance(8 * SECOND);
    assert_eq!(failures(remover.join()), ["`r/a` failed in stop: not done after 8s"]);
    tree.request_stop();
    outer.reached();
    tree.advance(8 * SECOND);
    assert_eq!(failures(tree.wait_timeout(PATIENCE)), ["`r` failed in stop: not done after 8s"]);
    [inner, outer].iter().for_each(Hold::release);
}

#[test]
fn engines_are_waited_for_together_and_by_default_for_up_to_twenty_seconds() {
    let (kept, _completions) = unbounded();
    let root = CompositeService::new("r").with(never_idle("a", &kept)).with(never_idle("b", &kept));
    let sim = Simulation::new(root).started().unwrap();
    assert_eq!(failures(sim.stop()), never_idle_failures(&[("r/b", "20s"), ("r/a", "20s")]));
    assert!((19 * SECOND..=20 * SECOND).contains(&sim.now()), "{:?}", sim.now());
}

#[test]
fn each_engine_is_waited_for_within_its_own_budget() {
    let (kept, _completions) = unbounded();
    let root = CompositeService::new("r")
        .with(within("long", budget(100)).with(never_idle("jobs", &kept)))
        .with(never_idle("jobs", &kept))
        .with(within("short", budget(5)).with(never_idle("jobs", &kept)));
    let sim = Simulation::new(root).started().unwrap();
    let expected = [("r/short/jobs", "4s"), ("r/jobs", "20s"), ("r/long/jobs", "80s")];
    assert_eq!(failures(sim.stop()), never_idle_failures(&expected));
    assert!((76 * SECOND..=80 * SECOND).contains(&sim.now()), "{:?}", sim.now());
}

#[test]
fn an_engine_with_an_endless_budget_is_waited_for_beyond_the_default() {
    let (kept, completions) = unbounded();
    let forever = Deadlines::default().stop(Duration::MAX);
    let engines = within("engines", forever).with(never_idle("jobs", &kept));
    let sim = Simulation::new(CompositeService::new("r").with(engines)).started().unwrap();
    sim.request_stop();
    sim.advance(3600 * SECOND);
    completions.try_recv().unwrap().complete(Ok(()));
    sim.wait().unwrap();
}
