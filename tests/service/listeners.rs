use creel::Phase::Start;
use creel::{ServiceHandle, StateChange};

use crate::common::{Log, OnDrop, logged, logged_about, started};

fn record(heard: &Log) -> impl FnMut(&StateChange<'_>) + Send + use<> {
    let heard = heard.clone();
    move |change| heard.push(format!("{} {}>{}", change.path, change.from, change.to))
}

fn live(tree: &ServiceHandle) {
    tree.init().unwrap();
    tree.start().unwrap();
    tree.stop().unwrap();
}

#[test]
fn a_listener_has_heard_each_change_of_its_service_when_the_call_returns() {
    let (log, heard) = (Log::new(), Log::new());
    let tree = ServiceHandle::new(log.probe("r").with(log.probe("a")));
    tree.listen(record(&heard));
    tree.init().unwrap();
    assert_eq!(heard.take(), ["r NotInited>Inited"]);
    tree.start().unwrap();
    assert_eq!(heard.take(), ["r Inited>Started"]);
    tree.stop().unwrap();
    assert_eq!(heard.take(), ["r Started>Stopped"]);
}

#[test]
fn a_subtree_listener_hears_all_below_it_in_order_and_late_children_too() {
    let (log, heard) = (Log::new(), Log::new());
    let tree = started(log.probe("r").with(log.probe("a")).with(log.probe("other")));
    let a = tree.find("r/a").unwrap();
    a.listen_subtree(record(&heard));
    a.add_child(log.probe("b").with(log.probe("c"))).unwrap();
    tree.stop().unwrap();
    let expected = [
        "r/a/b/c NotInited>Inited",
        "r/a/b NotInited>Inited",
        "r/a/b/c Inited>Started",
        "r/a/b Inited>Started",
        "r/a/b/c Started>Stopped",
        "r/a/b Started>Stopped",
        "r/a Started>Stopped",
    ];
    assert_eq!(heard.entries(), expected);
}

#[test]
fn a_listener_hears_no_start_of_a_service_whose_start_failed() {
    let heard = Log::new();
    let tree = ServiceHandle::new(Log::new().probe("a").failing(Start));
    tree.listen(record(&heard));
    tree.init().unwrap();
    tree.start().unwrap_err();
    assert_eq!(heard.entries(), ["a NotInited>Inited", "a Inited>Stopped"]);
}

#[test]
fn a_removed_listener_hears_no_more() {
    let heard = Log::new();
    let tree = ServiceHandle::new(Log::new().probe("a"));
    let subscription = tree.listen(record(&heard));
    tree.init().unwrap();
    subscription.remove();
    live(&tree);
    assert_eq!(heard.entries(), ["a NotInited>Inited"]);
}

#[test]
fn a_listener_can_remove_itself_and_add_another() {
    let (first, second) = (Log::new(), Log::new());
    let tree = ServiceHandle::new(Log::new().probe("a"));
    let (root, mut note, heard) = (tree.find("a").unwrap(), record(&first), second.clone());
    tree.listen(move |change| {
        note(change);
        change.subscription.remove();
        root.listen(record(&heard));
    });
    live(&tree);
    assert_eq!(first.entries(), ["a NotInited>Inited"]);
    assert_eq!(second.entries(), ["a Inited>Started", "a Started>Stopped"]);
}

#[test]
fn a_listener_that_panics_is_logged_silences_nobody_and_fails_nothing() {
    logged();
    let (own, other) = (Log::new(), Log::new());
    let tree = ServiceHandle::new(Log::new().probe("heard"));
    let (mut note, bomb) = (record(&own), OnDrop(|| panic!("in its destructor too")));
    tree.listen(move |change| {
        let _owned = &bomb;
        note(change);
        panic!("boom");
    });
    tree.listen(record(&other));
    live(&tree);
    assert_eq!(other.entries().len(), 3);
    assert_eq!(own.entries(), other.entries());
    assert_eq!(logged_about("heard")[..3], ["ERROR a listener of `heard` panicked: boom"; 3]);
}
