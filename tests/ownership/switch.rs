//! Single moves of a standby supervisor's switch.

use crate::support::*;

fn standby(
    desk: &Arc<Desk>,
    adapt: impl Fn(Probe) -> Probe + Send + 'static,
) -> (Supervisor, Switch) {
    let desk = desk.clone();
    Supervisor::standby("sup", move || adapt(desk.worker()))
}

#[test]
fn off_leaves_queued_events_unfinished_and_refuses_later_ones() {
    let (root, desk) = Desk::new(8);
    let (supervisor, switch) = standby(&desk, |term| term);
    let sim = simulate(root.with(supervisor));
    assert!(!switch.is_on() && desk.events.post(Work(0)).is_err());
    switch.on().unwrap();
    switch.on().unwrap();
    desk.events.post(Work(1)).unwrap();
    sim.run_until_idle();
    desk.events.post(Work(2)).unwrap();
    switch.off().unwrap();
    assert_eq!(desk.events.post(Work(3)).unwrap_err().reason(), Reason::NoHandler);
    switch.on().unwrap();
    sim.stop().unwrap();
    assert_eq!((desk.handled.entries(), desk.unfinished.entries()), (vec![1], vec![2]));
}

#[test]
fn a_term_that_does_not_come_up_or_down_fails_the_caller_and_nothing_else() {
    for phase in [Phase::Init, Phase::Start, Phase::Stop] {
        let (root, desk) = Desk::new(8);
        let (supervisor, switch) = standby(&desk, move |term| term.failing(phase));
        let sim = simulate(root.with(supervisor));
        let failure = failure(switch.on().and_then(|()| switch.off()));
        assert_eq!(places(&failure), [("app/sup/worker", phase)]);
        sim.advance(HOUR);
        assert!(!switch.is_on() && sim.find("app/sup/worker").is_none());
        assert_eq!(desk.events.post(Work(1)).unwrap_err().reason(), Reason::NoHandler);
        sim.stop().unwrap();
    }
}

#[test]
fn a_term_that_fails_later_is_rebuilt_unless_the_switch_goes_off_first() {
    let (root, desk) = Desk::new(8);
    let (supervisor, switch) = standby(&desk, |term| term);
    let sim = simulate(root.with(supervisor));
    switch.on().unwrap();
    for n in [1, 2] {
        sim.advance(HOUR);
        desk.events.post(Poison).unwrap();
        desk.events.post(Work(n)).unwrap();
        sim.run_until_idle();
    }
    switch.off().unwrap();
    sim.advance(HOUR);
    assert!(sim.find("app/sup/worker").is_none());
    assert_eq!((desk.handled.entries(), desk.unfinished.entries()), (vec![1], vec![2]));
    sim.stop().unwrap();
}

#[test]
fn a_terms_own_handler_may_switch_off_and_on_without_an_overlap() {
    let ((root, desk), log) = (Desk::new(8), Log::<String>::new());
    let (events, own) = (desk.events.clone(), log.clone());
    let (supervisor, switch) = Supervisor::standby("sup", move || {
        events.on(|switch: &Switch, _| Ok(switch.off().and_then(|()| switch.on())?));
        own.probe("term")
    });
    let tree = started(root.with(supervisor));
    switch.on().unwrap();
    log.take();
    desk.events.post(switch).unwrap();
    let expected = ["drain term", "stop term", "init term", "start term"];
    assert_eq!(log.wait_until(|all| all.len() == 4), expected);
    tree.stop().unwrap();
}

#[test]
fn off_waits_for_the_terms_handler_that_is_running() {
    let ((root, desk), hold, log) = (Desk::new(8), Hold::new(), Log::<String>::new());
    let (events, own) = (desk.events.clone(), log.clone());
    let (supervisor, switch) = Supervisor::standby("sup", move || {
        let log = own.clone();
        events.on(move |hold: &Hold, _| {
            hold.here();
            log.save("handled")
        });
        own.probe("term")
    });
    let tree = ManualTree::started(root.with(supervisor));
    switch.on().unwrap();
    desk.events.post(hold.clone()).unwrap();
    hold.reached();
    let off = background(move || switch.off());
    tree.reach_wait_for_idle();
    hold.release();
    off.join().unwrap();
    assert_eq!(log.entries()[3..], ["handled", "stop term"]);
}

#[test]
fn a_stop_while_a_term_comes_up_starts_nothing() {
    let (log, hold) = (Log::<String>::new(), Hold::new());
    let (own, held) = (log.clone(), hold.clone());
    let (supervisor, switch) = Supervisor::standby("sup", move || {
        own.probe("term").held(Phase::Init, &held).with(own.probe("below"))
    });
    let tree = started(app().with(supervisor));
    let own = switch.clone();
    let on = background(move || own.on());
    hold.reached();
    tree.request_stop();
    hold.release();
    assert!(matches!(on.join(), Err(ServiceError::Stopping { .. })));
    tree.wait_timeout(PATIENCE).unwrap();
    assert!(matches!(switch.on(), Err(ServiceError::Stopping { .. })));
    assert_eq!(log.entries(), ["init term", "stop term"]);
}

#[test]
fn a_stop_between_two_terms_does_not_build_the_second() {
    let (log, hold) = (Log::<String>::new(), Hold::new());
    let (own, held) = (log.clone(), hold.clone());
    let (supervisor, switch) = Supervisor::standby("sup", move || {
        own.push("built");
        own.probe("term").held(Phase::Stop, &held)
    });
    let tree = started(app().with(supervisor));
    switch.on().unwrap();
    let (first, second) = (switch.clone(), switch.clone());
    let off = background(move || first.off());
    hold.reached();
    let on = background(move || second.on());
    eventually(|| switch.is_on().then_some(()));
    tree.request_stop();
    hold.release();
    off.join().unwrap();
    assert!(matches!(on.join(), Err(ServiceError::Stopping { .. })));
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(log.entries(), ["built", "init term", "start term", "drain term", "stop term"]);
}

#[test]
fn an_off_while_the_factory_runs_starts_nothing() {
    let (log, hold) = (Log::<String>::new(), Hold::new());
    let (own, held) = (log.clone(), hold.clone());
    let (supervisor, switch) = Supervisor::standby("sup", move || {
        held.here();
        own.probe("term")
    });
    let tree = started(app().with(supervisor));
    let (first, second) = (switch.clone(), switch.clone());
    let on = background(move || first.on());
    hold.reached();
    let off = background(move || second.off());
    eventually(|| (!switch.is_on()).then_some(()));
    hold.release();
    on.join().and(off.join()).unwrap();
    assert!(tree.find("app/sup/term").is_none() && log.entries().is_empty());
}

#[test]
fn a_thread_that_is_stuck_in_an_off_fails_the_tree_and_no_term_follows() {
    let (log, hold) = (Log::<String>::new(), Hold::new());
    let (own, held) = (log.clone(), hold.clone());
    let (supervisor, switch) = Supervisor::standby("sup", move || {
        let held = held.clone();
        own.probe("term").on(Phase::Start, move |cx| {
            Ok(cx.spawn("stuck", move |_| {
                held.here();
                Ok(())
            })?)
        })
    });
    let tree = ManualTree::started(app().with(supervisor));
    switch.on().unwrap();
    let (first, second) = (switch.clone(), switch.clone());
    let off = background(move || first.off());
    log.wait_for("stop term");
    let on = background(move || second.on());
    eventually(|| switch.is_on().then_some(()));
    tree.advance_to_overrun();
    assert!(failure(off.join()).cause().is::<Overrun>());
    assert!(on.join().is_err());
    assert_eq!(places(&failure(tree.wait_timeout(PATIENCE))), [("app/sup/term", Phase::Stop)]);
    assert_eq!(log.of(Phase::Init), ["term"]);
    hold.release();
}
