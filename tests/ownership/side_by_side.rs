//! Hooks of separate subtrees, which do not wait for each other.

use crate::support::*;

fn three(child: impl Fn(usize, &str) -> Probe) -> CompositeService {
    let names = ["a", "b", "c"].into_iter().enumerate();
    names.fold(app().independent(), |root, (index, name)| root.with(child(index, name)))
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

/// Makes the hook wait until `count` services are in it.
fn meeting(service: Probe, phase: Phase, log: &Log, count: usize) -> Probe {
    let (log, prefix) = (log.clone(), format!("{phase} "));
    service.on(phase, move |_| {
        log.wait_until(|all| all.iter().filter(|line| line.starts_with(&prefix)).count() == count);
        Ok(())
    })
}

#[test]
fn independent_children_are_in_each_hook_at_the_same_time() {
    for count in [3, 12] {
        let log = Log::<String>::new();
        let root = (0..count).fold(app().independent(), |root, n| {
            let phases = [Phase::Init, Phase::Start, Phase::Stop].into_iter();
            let child = log.probe(&n.to_string());
            root.with(phases.fold(child, |child, phase| meeting(child, phase, &log, count)))
        });
        ManualTree::started(root).stop().unwrap();
    }
}

#[test]
fn a_failure_in_any_independent_start_rolls_all_back() {
    for (bad, path) in ["app/a", "app/b", "app/c"].into_iter().enumerate() {
        let log = Log::<String>::new();
        let tree = ManualTree::new(three(|index, name| {
            let child = meeting(log.probe(name), Phase::Start, &log, 3);
            if index == bad { child.failing(Phase::Start) } else { child }
        }));
        tree.init().unwrap();
        assert_eq!(places(&failure(tree.start())), [(path, Phase::Start)]);
        assert_eq!(sorted(log.of(Phase::Stop)), ["a", "b", "c"]);
    }
}

#[test]
fn a_hang_in_any_independent_start_rolls_the_others_back_at_its_deadline() {
    for (bad, name) in ["a", "b", "c"].into_iter().enumerate() {
        let (log, hold) = (Log::<String>::new(), Hold::new());
        let root = three(|index, name| {
            let child = meeting(log.probe(name), Phase::Start, &log, 3);
            if index == bad { child.held(Phase::Start, &hold) } else { child }
        });
        let tree = ManualTree::new(root.with_deadlines(Deadlines::default().start(5 * SECOND)));
        tree.init().unwrap();
        let own = tree.clone();
        let start = background(move || own.start());
        hold.reached();
        let up = || tree.children().iter().filter(|c| c.state() == ServiceState::Started).count();
        eventually(|| (up() == 2).then_some(()));
        tree.advance(5 * SECOND);
        let expected = format!("`app/{name}` failed in start: not done after 5s");
        assert_eq!(failures(start.join()), [expected]);
        let stopped = log.of(Phase::Stop);
        assert!(stopped.len() == 2 && !stopped.contains(&name.to_owned()), "{stopped:?}");
        hold.release();
    }
}

#[test]
fn starts_that_hang_beside_one_that_fails_are_given_up_within_the_stop_budget() {
    let (log, hold) = (Log::<String>::new(), Hold::new());
    let tree = ManualTree::new(three(|index, name| {
        let child = meeting(log.probe(name), Phase::Start, &log, 3);
        if index == 1 { child.failing(Phase::Start) } else { child.held(Phase::Start, &hold) }
    }));
    tree.init().unwrap();
    let own = tree.clone();
    let start = background(move || own.start());
    eventually(|| tree.status().stopping.then_some(()));
    tree.advance_to_overrun();
    let failure = failure(start.join());
    let mut failed = places(&failure);
    failed[1..].sort_by_key(|(path, _)| *path);
    assert_eq!(failed, ["app/b", "app/a", "app/c"].map(|path| (path, Phase::Start)));
    assert_eq!(log.of(Phase::Stop), ["b"]);
    assert!(tree.now() <= 25 * SECOND);
    hold.release();
}

#[test]
fn a_simulations_seed_picks_the_order_of_independent_children_and_replays_it() {
    let run = |seed| {
        let log = Log::<String>::new();
        let sim = Simulation::with_seed(three(|_, name| log.probe(name)), seed);
        sim.started().unwrap().stop().unwrap();
        log
    };
    let mut orders = std::collections::BTreeSet::new();
    for seed in 0..100 {
        let log = run(seed);
        assert_eq!(log.entries(), run(seed).entries());
        assert!(log.entries()[..3].iter().all(|line| line.starts_with("init")));
        orders.insert(log.of(Phase::Start));
    }
    assert_eq!(orders.len(), 6);
}

#[test]
fn a_slow_rebuild_holds_up_no_other_subtree() {
    let (hold, slow) = (Hold::new(), Log::new());
    let (own, lent) = (hold.clone(), slow.clone());
    let supervisor = Supervisor::new("slow", move || match lent.entries().is_empty() {
        true => part("client").lending(&lent),
        false => part("client").held(Phase::Start, &own),
    });
    let (root, desk) = Desk::new(8);
    let tree = started(root.with(supervisor).with(desk.supervised_worker().backoff(BRIEF, BRIEF)));
    slow.first().fail(Boom);
    hold.reached();
    desk.events.post(Poison).unwrap();
    desk.events.post(Work(1)).unwrap();
    desk.handled.wait_for(1);
    tree.add_child(part("late")).unwrap().remove().unwrap();
    assert!(tree.status().find("app/slow/client").unwrap().hook.is_some());
    hold.release();
    tree.stop().unwrap();
}

#[test]
fn a_hook_that_takes_ten_seconds_is_logged_once_with_its_blocker() {
    let (lines, hold) = (logged(), Hold::new());
    let own = hold.clone();
    let tree = ManualTree::new(part("dawdler").on(Phase::Init, move |cx| {
        let _waiting = cx.blocker("the database");
        own.here();
        Ok(())
    }));
    let own = tree.clone();
    let init = background(move || own.init());
    hold.reached();
    tree.advance(10 * SECOND);
    let expected = "WARN `dawdler` has been in init for 10s; blocked by the database";
    lines.wait_for(expected);
    tree.advance(HOUR);
    hold.release();
    init.join().unwrap();
    tree.stop().unwrap();
    assert_eq!(logged_about("dawdler"), [expected]);
}
