use std::time::Duration;

use creel::Phase::{Drain, Init, Start, Stop};
use creel::{AsyncDispatcher, ServiceHandle};

use crate::common::{Hold, Log, background, eventually, started};

#[test]
fn the_status_names_a_hook_while_it_hangs() {
    for phase in [Init, Start, Drain, Stop] {
        let (log, hold) = (Log::new(), Hold::new());
        let held = hold.clone();
        let stuck = log.probe("stuck").on(phase, move |cx| {
            let _blocker = cx.blocker("the disk");
            held.here();
            Ok(())
        });
        let tree = ServiceHandle::new(log.probe("r").with(stuck));
        let clone = tree.clone();
        let life = background(move || clone.init().and(clone.start()).and(clone.stop()));
        hold.reached();
        let status = tree.status();
        let stuck = status.find("r/stuck").unwrap();
        let hook = stuck.hook.as_ref().unwrap();
        assert_eq!((&*hook.what, &*hook.thread), (&*format!("the {phase} hook"), "r:runner"));
        assert_eq!(stuck.blockers, ["the disk"]);
        assert_eq!((&status.hook, stuck.stopping), (&None, matches!(phase, Drain | Stop)));
        assert!(status.to_string().contains(&format!("running the {phase} hook, for ")));
        eventually(|| {
            (tree.status().children[0].hook.as_ref()?.elapsed > hook.elapsed).then_some(())
        });
        assert_eq!(tree.children()[0].blockers(), ["the disk"]);
        hold.release();
        life.join().unwrap();
        assert!(tree.children()[0].blockers().is_empty());
    }
}

#[test]
fn the_status_names_a_handler_while_it_hangs_and_keeps_the_counters_after_stop() {
    struct Stall;
    let (dispatcher, hold) = (AsyncDispatcher::new("events"), Hold::new());
    let (events, held) = (dispatcher.handle(), hold.clone());
    events.on(move |_: &Stall, _| {
        held.here();
        Ok(())
    });
    let tree = started(Log::new().probe("r").with(dispatcher));
    events.post_all([Stall, Stall]).unwrap();
    hold.reached();
    let engine = || tree.status().children.remove(0).engine.unwrap();
    let handler = eventually(|| engine().running.pop().filter(|run| run.elapsed > Duration::ZERO));
    assert!(handler.what.contains("Stall") && handler.what.contains(file!()), "{handler}");
    assert!(tree.status().to_string().contains("accepted 2, finished 0, pending 2"));
    hold.release();
    tree.stop().unwrap();
    assert_eq!((engine().totals.finished, engine().running), (2, vec![]));
}

#[test]
fn the_status_prints_as_a_tree_in_which_a_users_text_stays_on_its_line() {
    let (log, contexts) = (Log::new(), Log::new());
    let a = log.probe("a").lending(&contexts).with(log.probe("b"));
    let tree = started(log.probe("r").with(a).with(AsyncDispatcher::new("events")));
    let _blocker = contexts.entries()[0].blocker("two\n└─ lines");
    let expected = "\
r [Started]
├─ a [Started]
│  │ blocked by two\\n└─ lines
│  └─ b [Started]
└─ events [Started]
     accepted 0, finished 0
";
    assert_eq!(tree.status().to_string(), expected);
}

#[test]
fn each_failure_shows_at_the_service_that_had_it() {
    let log = Log::new();
    let a = log.probe("a").failing(Stop).with(log.probe("b").failing(Drain));
    let tree = started(log.probe("r").with(a));
    tree.stop().unwrap_err();
    let status = tree.status();
    let failures = ["r", "r/a", "r/a/b"].map(|path| status.find(path).unwrap().failure.as_deref());
    assert_eq!(failures, [None, Some("stop: boom"), Some("drain: boom")]);
}

#[cfg(feature = "serde")]
#[test]
fn the_status_serialises() {
    let tree = started(Log::new().probe("r").with(AsyncDispatcher::new("events")));
    let json = serde_json::to_value(tree.status()).unwrap();
    assert_eq!(json["state"], "Started");
    assert_eq!(json["children"][0]["path"], "r/events");
    assert_eq!(json["children"][0]["engine"]["totals"]["accepted"], 0);
}
