use std::any::type_name;

use creel::testkit::{AttachError, Entry, Gap, Recorder, Simulation};
use creel::{ServiceHandle, To, events};

use crate::common::{Hold, background, started};
use crate::{HOUR, Say, app, panic_of, recorded, say, saying};

#[test]
fn entries_have_type_label_thread_times_and_cause_on_real_threads() {
    let (app, [front, back]) = app(["front", "back"]);
    front.on(move |n: &u32, _| Ok(back.post(say(n))?));
    let tree = ServiceHandle::new(app);
    let recorder = saying().attach(&tree).unwrap();
    front.post(7u32).unwrap();
    tree.init().unwrap();
    tree.start().unwrap();
    tree.stop().unwrap();

    let recording = recorder.recording().unwrap();
    let facts = |e: &Entry| format!("{:?}", (e.id(), e.cause(), e.label(), e.engine(), e.thread()));
    let entries: Vec<_> = recording.entries().collect();
    assert_eq!(facts(entries[0]), r#"(1, None, None, "app/front", "front")"#);
    assert_eq!(facts(entries[1]), r#"(2, Some(1), Some("7"), "app/back", "back")"#);
    assert_eq!([entries[0].type_name(), entries[1].type_name()], ["u32", type_name::<Say>()]);
    assert!(entries[0].began() < entries[0].ended().unwrap());
    assert!(entries[0].began() < entries[1].began());
}

#[test]
fn every_cause_is_right_when_many_threads_post() {
    struct Parent(u32);
    let (app, [front, back]) = app(["front", "back"]);
    front.on(move |Parent(n), cx| {
        cx.post(say(n))?;
        cx.handle().post(say(n))?;
        Ok(back.post_all([say(n), say(n)])?)
    });
    let tree = ServiceHandle::new(app);
    let recorder = saying().label(|Parent(n)| *n).attach(&tree).unwrap();
    tree.init().unwrap();
    tree.start().unwrap();
    let posters = [0, 2000, 4000].map(|first| {
        let front = front.clone();
        background(move || (first..first + 2000).for_each(|n| front.post(Parent(n)).unwrap()))
    });
    posters.into_iter().for_each(|poster| poster.join());
    tree.stop().unwrap();

    let recording = recorder.recording().unwrap();
    assert_eq!(recording.entries().len(), 5 * 6000);
    assert!(recording.of_type::<Parent>().entries().all(|parent| parent.cause().is_none()));
    let children = recording.of_type::<Say>();
    for child in children.entries() {
        let parent = children.cause_of(child).unwrap();
        assert_eq!((parent.type_name(), parent.label()), (type_name::<Parent>(), child.label()));
    }
}

#[test]
fn a_timers_event_is_caused_by_the_handler_that_set_it() {
    let (sim, events, recorder) = recorded(saying());
    events.on(|_: &u8, cx| Ok(cx.post_after(say("rang"), HOUR).map(drop)?));
    events.post(0u8).unwrap();
    sim.advance(HOUR);
    events.post(say("from the\ntest")).unwrap();
    sim.run_until_idle();
    let table = [
        "   1        0s  app/events  u8\n",
        "   2     3600s  app/events  rang  (from 1)\n",
        "   3     3600s  app/events  from the\\ntest\n",
    ];
    assert_eq!(recorder.recording().unwrap().to_string(), table.concat());
}

#[test]
fn routed_events_are_labelled_by_kind_and_keyed_by_id() {
    struct Start;
    struct Kill;
    events! { enum TaskEvent { Start, Kill } }
    type ToTask = To<u32, TaskEvent>;
    let (sim, events, recorder) = recorded(Recorder::builder().routed::<u32, TaskEvent>());
    events.on(|_: &ToTask, _| Ok(()));
    events.post_all([ToTask::new(1, Start), ToTask::new(2, Start), ToTask::new(1, Kill)]).unwrap();
    sim.run_until_idle();
    let recording = recorder.recording().unwrap();
    recording.assert_order(["Start for 1", "Start for 2", "Kill for 1"]);
    recording.assert_order_for(1, ["Start", "Kill"]);
}

#[test]
fn a_handler_that_is_still_running_has_no_end() {
    let (app, [events]) = app(["events"]);
    let (hold, tree) = (Hold::new(), ServiceHandle::new(app));
    let recorder = Recorder::attach(&tree).unwrap();
    events.on(|hold: &Hold, _| {
        hold.here();
        Ok(())
    });
    tree.init().unwrap();
    tree.start().unwrap();
    events.post(hold.clone()).unwrap();
    hold.reached();
    let recording = recorder.recording().unwrap();
    assert_eq!(recording.entries().map(Entry::ended).collect::<Vec<_>>(), [None]);
    assert!(recording.to_chrome_trace().contains(r#""finished":false"#));
    // The end of an entry that has been cleared is not taken for another's.
    recorder.clear();
    hold.release();
    events.post(say("")).unwrap();
    tree.stop().unwrap();
    recorder.recording().unwrap().assert_order(["Say"]);
}

#[test]
fn past_the_limit_no_assertion_passes_until_the_recorder_is_cleared() {
    let (sim, events, recorder) = recorded(saying().limit(2));
    events.post_all(["a", "b"].map(say)).unwrap();
    sim.run_until_idle();
    recorder.recording().unwrap().assert_order(["a", "b"]);

    events.post_all(["c", "d", "e"].map(say)).unwrap();
    sim.run_until_idle();
    let incomplete = recorder.recording().unwrap_err();
    assert_eq!(incomplete.gap, Gap::Truncated { limit: 2, dropped: 3 });
    let partial = incomplete.partial.of_engine("app/events");
    assert_eq!(partial.entries().len(), 2);
    for text in [
        panic_of(|| partial.assert_order(["a", "b"])),
        panic_of(|| partial.assert_before("a", "b")),
        panic_of(|| partial.assert_order_for("key", [""; 0])),
        partial.to_string(),
        partial.to_chrome_trace(),
        partial.to_mermaid().replace("#32;", " "),
    ] {
        assert!(text.contains("incomplete") && text.contains("3 more were dropped"), "{text}");
    }

    recorder.clear();
    events.post(say("f")).unwrap();
    sim.run_until_idle();
    let recording = recorder.recording().unwrap();
    recording.assert_order(["f"]);
    assert_eq!(recording.entries().next().unwrap().id(), 6);
}

#[test]
fn a_label_that_panics_spoils_the_recording_and_not_the_dispatcher() {
    let (sim, events, recorder) = recorded(saying().label(|n: &u8| 10 / n));
    events.on(|_: &u8, _| Ok(()));
    events.post_all([0u8, 5]).unwrap();
    sim.stop().unwrap();
    assert_eq!(events.status().totals.finished, 2);
    let incomplete = recorder.recording().unwrap_err();
    let message = "the label or key function of `u8` panicked: attempt to divide by zero";
    assert_eq!(incomplete.gap.to_string(), message);
    assert_eq!(format!("{:?}", incomplete.partial), r#"["u8", "2"]"#);
}

#[test]
fn a_recorder_that_would_miss_work_is_refused() {
    assert_eq!(Recorder::attach(&started(app(["events"]).0)).unwrap_err(), AttachError::Started);
    let sim = Simulation::new(app(["events"]).0);
    assert_eq!(Recorder::attach(&sim.children()[0]).unwrap_err(), AttachError::NotRoot);
    sim.init().unwrap();
    Recorder::attach(&sim).unwrap();
    assert_eq!(Recorder::attach(&sim).unwrap_err(), AttachError::AlreadyAttached);
}

#[test]
fn of_type_tells_apart_two_types_of_one_name() {
    let (sim, events, recorder) = recorded(saying());
    let other_name = {
        struct Tick;
        events.on(|_: &Tick, _| Ok(()));
        events.post_all([Tick, Tick]).unwrap();
        type_name::<Tick>()
    };
    struct Tick;
    assert_eq!(type_name::<Tick>(), other_name);
    events.on(|_: &Tick, _| Ok(()));
    events.post(Tick).unwrap();
    sim.run_until_idle();
    assert_eq!(recorder.recording().unwrap().of_type::<Tick>().entries().len(), 1);
}
