use creel::Phase::{Drain, Init, Start, Stop};
use creel::ServiceState::{Inited, NotInited, Started, Stopped};
use creel::{CompositeService, InvalidChild, ServiceError, ServiceHandle};

use crate::common::{Log, OnDrop, PATIENCE, background, started};
use crate::probe::{failure, places};

fn names(parent: &ServiceHandle) -> Vec<String> {
    parent.children().iter().map(|child| child.name().to_owned()).collect()
}

fn chain(depth: usize) -> CompositeService {
    (1..depth).fold(CompositeService::new("n"), |below, _| CompositeService::new("n").with(below))
}

#[test]
fn a_service_adds_children_from_its_init_and_they_come_up_in_its_place() {
    let log = Log::new();
    let added = log.probe("added");
    let a = log.probe("a").with(log.probe("given"));
    let a = a.on(Init, |cx| Ok(cx.add_child(added).map(drop)?));
    started(log.probe("r").with(a).with(log.probe("b"))).stop().unwrap();
    assert_eq!(log.of(Init), ["r", "a", "given", "added", "b"]);
    assert_eq!(log.of(Start), log.of(Init));
    assert_eq!(log.of(Stop), ["b", "added", "given", "a", "r"]);
}

#[test]
fn a_late_child_is_brought_up_to_its_parents_state() {
    let log = Log::new();
    let tree = ServiceHandle::new(log.probe("r"));
    assert_eq!(tree.add_child(log.probe("a")).unwrap().state(), NotInited);
    tree.init().unwrap();
    assert_eq!(tree.add_child(log.probe("b")).unwrap().state(), Inited);
    tree.start().unwrap();
    log.take();
    assert_eq!(tree.add_child(log.probe("c").with(log.probe("d"))).unwrap().state(), Started);
    assert_eq!(log.take(), ["init c", "init d", "start c", "start d"]);
    tree.stop().unwrap();
    assert_eq!(log.of(Drain), ["d", "c", "b", "a", "r"]);
}

#[test]
fn a_child_added_to_an_ancestor_during_start_is_up_when_start_returns() {
    let log = Log::new();
    let late = log.probe("late");
    let a = log.probe("a").on(Start, |cx| Ok(cx.root().add_child(late).map(drop)?));
    let _tree = started(log.probe("r").with(a).with(log.probe("b")));
    assert_eq!(log.of(Start), ["r", "a", "b", "late"]);
}

#[test]
fn a_stopping_parent_refuses_a_child() {
    let log = Log::new();
    let late = log.probe("late");
    let tree = started(log.probe("r").on(Drain, |cx| {
        assert!(matches!(cx.add_child(late), Err(ServiceError::Stopping { .. })));
        Ok(())
    }));
    tree.stop().unwrap();
    let error = tree.add_child(log.probe("later")).unwrap_err();
    assert_eq!(error.to_string(), "`r` is stopping or has stopped");
    assert_eq!(log.of(Init), ["r"]);
}

#[test]
fn a_stop_in_the_middle_of_a_hook_that_adds_children_is_still_a_clean_stop() {
    for phase in [Init, Start] {
        let log = Log::new();
        let child = log.probe("child");
        let tree = ServiceHandle::new(log.probe("r").on(phase, |cx| {
            cx.request_stop();
            Ok(cx.add_child(child).map(drop)?)
        }));
        let _ = tree.init().and_then(|()| tree.start());
        tree.wait_timeout(PATIENCE).unwrap();
        tree.find("r/child").unwrap().wait_timeout(PATIENCE).unwrap();
        assert_eq!(log.of(Init), ["r"]);
    }
}

#[test]
fn a_late_child_that_fails_to_come_up_is_rolled_back_alone_and_the_caller_hears() {
    for phase in [Init, Start] {
        let log = Log::new();
        let tree = started(log.probe("r"));
        let child = log.probe("a").with(log.probe("b").failing(phase));
        assert_eq!(places(&failure(tree.add_child(child))), [("r/a/b", phase)]);
        assert_eq!(log.of(Stop), ["b", "a"]);
        assert!(tree.children().is_empty());
        tree.add_child(log.probe("a")).unwrap();
        tree.stop().unwrap();
    }
}

#[test]
fn a_late_child_that_nobody_waits_for_fails_its_parent() {
    let log = Log::new();
    let child = log.probe("a").failing(Start);
    let tree =
        ServiceHandle::new(log.probe("r").on(Start, |cx| Ok(cx.add_child(child).map(drop)?)));
    let _ = tree.init().and_then(|()| tree.start());
    assert_eq!(places(&failure(tree.wait_timeout(PATIENCE))), [("r/a", Start)]);
}

#[test]
fn a_late_child_that_fails_once_it_is_up_fails_the_tree() {
    let (log, contexts) = (Log::new(), Log::new());
    let tree = started(log.probe("r"));
    tree.add_child(log.probe("a").lending(&contexts)).unwrap();
    contexts.entries()[0].fail(crate::probe::Boom);
    assert_eq!(failure(tree.wait_timeout(PATIENCE)).path(), "r/a");
}

#[test]
fn children_are_listed_in_order_and_found_by_their_full_path() {
    let log = Log::new();
    let z = log.probe("z").with(log.probe("größe 1"));
    let tree = ServiceHandle::new(log.probe("r").with(z).with(log.probe("a")));
    assert_eq!(names(&tree), ["z", "a"]);
    for path in ["r", "r/a", "r/z/größe 1"] {
        assert_eq!(tree.find(path).unwrap().path(), path);
    }
    for path in ["", "a", "r/", "ra", "r//a", "r/a/", "r/b", "rr/a"] {
        assert!(tree.find(path).is_none(), "{path}");
    }
    assert!(tree.find("r/z").unwrap().find("r/a").is_none());
}

#[test]
fn removing_a_child_stops_only_its_subtree_and_frees_its_name() {
    let log = Log::new();
    let a = log.probe("a").with(log.probe("b"));
    let tree = started(log.probe("r").with(a).with(log.probe("c")));
    log.take();
    let a = tree.find("r/a").unwrap();
    a.remove().unwrap();
    assert_eq!(log.take(), ["drain b", "drain a", "stop b", "stop a"]);
    tree.add_child(log.probe("a")).unwrap();
    a.remove().unwrap();
    assert_eq!((names(&tree), a.state()), (vec!["c".into(), "a".into()], Stopped));
    tree.stop().unwrap();
    assert_eq!(log.of(Stop), ["a", "c", "r"]);
}

#[test]
fn a_failure_while_a_child_is_removed_goes_to_the_caller_and_spares_the_tree() {
    let log = Log::new();
    let tree = started(log.probe("r").with(log.probe("a").failing(Stop)));
    assert_eq!(places(&failure(tree.children()[0].remove())), [("r/a", Stop)]);
    assert!(tree.children().is_empty());
    tree.stop().unwrap();
}

#[test]
fn a_child_can_remove_itself_from_its_own_thread() {
    let (log, contexts) = (Log::new(), Log::new());
    let tree = started(log.probe("r").with(log.probe("a").lending(&contexts)));
    let cx = contexts.take().remove(0);
    let child = cx.handle();
    cx.spawn("leaver", move |_| Ok(child.remove()?)).unwrap();
    cx.handle().wait_timeout(PATIENCE).unwrap();
    assert!(tree.children().is_empty());
    assert_eq!(tree.state(), Started);
}

#[test]
fn children_that_race_with_start_and_stop_are_stopped_exactly_if_they_were_inited() {
    for round in 0..100 {
        let log = Log::new();
        let tree = ServiceHandle::new(log.probe("r").with(log.probe("given")));
        let adders = [0, 1].map(|adder| {
            let (tree, log) = (tree.clone(), log.clone());
            background(move || {
                for n in 0..20 {
                    match tree.add_child(log.probe(&format!("{adder}-{n}"))) {
                        Ok(child) if n % 2 == 0 => child.remove().unwrap(),
                        Ok(_) | Err(ServiceError::Stopping { .. }) => {}
                        Err(error) => panic!("{error}"),
                    }
                }
            })
        });
        tree.init().unwrap();
        tree.start().unwrap();
        log.wait_until(|entries| entries.len() >= round % 40);
        tree.stop().unwrap();
        let sorted = |phase| {
            let mut names = log.of(phase);
            names.sort();
            assert!(names.is_sorted_by(|a, b| a < b), "a hook ran twice: {names:?}");
            names
        };
        assert_eq!(sorted(Init), sorted(Stop));
        assert_eq!(sorted(Start), sorted(Drain));
        adders.into_iter().for_each(|adder| adder.join());
        assert!(tree.children().iter().all(|child| child.state() == Stopped));
    }
}

#[test]
fn a_duplicate_or_malformed_name_fails_init_before_any_hook_runs() {
    let malformed = ["", "a/b", "line\nbreak", "nul\0"].map(|n| (n, InvalidChild::Name(n.into())));
    for (name, expected) in
        [("a", InvalidChild::Duplicate("r/a".into()))].into_iter().chain(malformed)
    {
        let log = Log::new();
        let tree = ServiceHandle::new(log.probe("r").with(log.probe("a")).with(log.probe(name)));
        assert_eq!(failure(tree.find("r").unwrap().init()).find(), Some(&expected));
        assert_eq!((tree.state(), log.take()), (Stopped, vec![]));

        let tree = started(log.probe("r").with(log.probe("a")));
        let error = tree.add_child(log.probe(name)).unwrap_err();
        assert!(matches!(error, ServiceError::InvalidChild(found) if found == expected));
        assert_eq!(names(&tree), ["a"]);
        tree.stop().unwrap();
    }
}

#[test]
fn a_malformed_name_of_the_root_fails_init() {
    let tree = ServiceHandle::new(CompositeService::new("nul\0"));
    assert_eq!(failure(tree.init()).find(), Some(&InvalidChild::Name("nul\0".into())));
}

#[test]
fn a_tree_may_be_128_levels_deep_and_no_deeper() {
    let tree = started(chain(128));
    let leaf = tree.find(&["n"; 128].join("/")).unwrap();
    let error = leaf.add_child(CompositeService::new("x")).unwrap_err();
    assert_eq!(error.to_string(), "`x` would make the tree more than 128 levels deep");
    assert_eq!(tree.status().to_string().lines().count(), 128);
    tree.stop().unwrap();
    for depth in [129, 100_000] {
        let failure = failure(ServiceHandle::new(chain(depth)).init());
        assert_eq!(failure.find(), Some(&InvalidChild::TooDeep("n".into())));
    }
}

#[test]
fn destructors_of_refused_and_removed_children_can_use_the_tree() {
    let log = Log::new();
    let tree = started(log.probe("r"));
    let child = || {
        let (root, dropped) = (tree.find("r").unwrap(), log.clone());
        log.probe("a").owning(OnDrop(move || dropped.push(format!("drop {}", root.status().name))))
    };
    let (first, duplicate, late, clone) = (child(), child(), child(), tree.clone());
    background(move || {
        let first = clone.add_child(first).unwrap();
        clone.add_child(duplicate).unwrap_err();
        first.remove().unwrap();
        clone.stop().unwrap();
        clone.add_child(late).unwrap_err();
    })
    .join();
    assert_eq!(log.entries().iter().filter(|line| *line == "drop r").count(), 3);
}
