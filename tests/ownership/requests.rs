//! Who waits for `add_child`, `stop` and `remove`, and in which order those happen.

use crate::support::*;

/// A service whose thread runs `work` once the test lets it go.
fn with_thread(
    service: Probe,
    go: &Hold,
    work: impl FnOnce(&ServiceContext) -> anyhow::Result<()> + Send + 'static,
) -> Probe {
    let go = go.clone();
    service.on(Phase::Start, move |cx| {
        let own = cx.clone();
        Ok(cx.spawn("thread", move |_| {
            go.here();
            work(&own)
        })?)
    })
}

#[test]
fn a_spawned_thread_waits_and_takes_the_failure_while_the_tree_runs_on() {
    let (go, seen) = (Hold::new(), Log::<String>::new());
    let log = seen.clone();
    let tree = started(app().with(with_thread(part("ha"), &go, move |cx| {
        log.push(failure(cx.add_child(part("a").failing(Phase::Start))).to_string());
        for end in [ServiceHandle::remove, ServiceHandle::stop] {
            let child = cx.add_child(part("a").failing(Phase::Stop))?;
            log.push(child.state().to_string());
            log.push(failure(end(&child)).to_string());
        }
        Ok(())
    })));
    go.release();
    let (up, stop) = (ServiceState::Started.to_string(), "`app/ha/a` failed in stop: boom");
    let expected = ["`app/ha/a` failed in start: boom", &up, stop, &up, stop];
    assert_eq!(seen.wait_until(|all| all.len() == 5), expected);
    assert!(!tree.status().stopping);
    tree.stop().unwrap();
}

#[test]
fn a_thread_that_removes_its_own_subtree_returns_at_once() {
    let (go, log) = (Hold::new(), Log::<String>::new());
    let own = log.clone();
    let tree = started(app().with(with_thread(part("a"), &go, move |cx| {
        cx.handle().remove()?;
        own.save("returned")
    })));
    go.release();
    log.wait_for("returned");
    eventually(|| tree.find("app/a").is_none().then_some(()));
    tree.stop().unwrap();
}

#[test]
fn a_thread_whose_own_stop_is_in_the_way_gets_an_error_that_does_not_fail_it() {
    let (go, answers) = (Hold::new(), Log::<Result<(), ServiceError>>::new());
    let log = answers.clone();
    let tree = started(app().with(part("other")).with(with_thread(part("ha"), &go, move |cx| {
        // What stops with the caller cannot be waited for.
        cx.root().find("app/other").unwrap().remove()?;
        let answer = cx.root().add_child(part("late")).map(drop);
        log.push(answer.clone());
        Ok(answer?)
    })));
    tree.request_stop();
    go.release();
    assert!(matches!(answers.first(), Err(ServiceError::Stopping { .. })));
    tree.wait_timeout(PATIENCE).unwrap();
}

#[test]
fn a_handler_may_remove_a_child_and_add_its_namesake_again_and_again() {
    let ((root, desk), log, hold) = (Desk::new(8), Log::<String>::new(), Hold::new());
    let tree = started(root.with(log.probe("a").held(Phase::Stop, &hold)));
    let (parent, own) = (tree.clone(), log.clone());
    let asked = desk.in_handler(move || {
        parent.find("app/a").unwrap().remove()?;
        parent.add_child(own.probe("a")).map(drop)
    });
    asked.first().unwrap();
    hold.reached();
    assert_eq!(log.take(), ["init a", "start a", "drain a", "stop a"]);
    hold.release();
    assert_eq!(log.wait_until(|all| all.len() == 2), ["init a", "start a"]);

    let parent = tree.clone();
    let last = desk.in_handler(move || {
        (0..10).try_fold(parent.clone(), |_, _| {
            parent.find("app/a").unwrap().remove()?;
            parent.add_child(part("a"))
        })
    });
    let last = last.first().unwrap();
    eventually(|| (last.state() == ServiceState::Started).then_some(()));
    assert_eq!(tree.children().len(), 2);
    tree.stop().unwrap();
}

#[test]
fn one_services_requests_that_do_not_wait_keep_their_order() {
    for seed in 0..20 {
        let ((root, desk), log) = (Desk::new(8), Log::<String>::new());
        let sim = Simulation::with_seed(root.with(log.probe("a")), seed).started().unwrap();
        let (parent, own) = (ServiceHandle::clone(&sim), log.clone());
        desk.in_handler(move || {
            parent.add_child(own.probe("b")).unwrap();
            parent.find("app/a").unwrap().remove().unwrap();
            parent.add_child(own.probe("c")).unwrap();
        });
        sim.run_until_idle();
        let expected = ["init b", "start b", "drain a", "stop a", "init c", "start c"];
        assert_eq!(log.entries()[2..], expected);
    }
}

#[test]
fn start_passes_over_a_child_that_was_stopped_before_it() {
    let log = Log::<String>::new();
    let sim = Simulation::new(app().with(log.probe("a")).with(log.probe("b")));
    sim.init().unwrap();
    let stopped = sim.find("app/a").unwrap();
    stopped.stop().unwrap();
    sim.start().unwrap();
    assert_eq!((log.of(Phase::Start), stopped.state()), (vec!["b".into()], ServiceState::Stopped));
}
