//! Kinds of handlers, and adding and removing them.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use creel::{
    DispatcherHandle, EventContext, EventHandler, MultiListenerHandler, NoHandler, Reason,
    Registration, ServiceHandle,
};

use crate::support::*;

/// Logs its name and the event.
struct Named(&'static str, Log);

impl EventHandler<u32> for Named {
    fn handle(&mut self, event: &u32, _: &mut EventContext) -> Result<()> {
        self.1.push(format!("{} {event}", self.0));
        Ok(())
    }
}

fn add_owner(events: &DispatcherHandle, name: &'static str, log: &Log) -> Option<Registration> {
    let mut named = Named(name, log.clone());
    events.on_owned(move |event: u32, cx| named.handle(&event, cx)).ok()
}

#[test]
fn handlers_get_each_event_in_registration_order_and_the_owner_last() {
    let (tree, events) = running(builder());
    let log = Log::new();
    events.register(Named("a", log.clone()));
    add_owner(&events, "owner", &log).unwrap();
    let mut c = Named("c", log.clone());
    let pair = MultiListenerHandler::new().with(Named("b", log.clone()));
    events.register(pair.on(move |event, cx| c.handle(event, cx)));
    events.register(Named("d", log.clone()));
    events.post_all([1u32, 2]).unwrap();
    tree.stop().unwrap();
    assert_eq!(log.entries().join(","), "a 1,b 1,c 1,d 1,owner 1,a 2,b 2,c 2,d 2,owner 2");
}

#[test]
fn a_type_has_one_owner_at_a_time() {
    let (tree, events) = running(builder());
    let log = Log::new();
    let first = add_owner(&events, "first", &log).unwrap();
    assert!(add_owner(&events, "rival", &log).is_none());
    events.post(1u32).unwrap();
    first.remove();
    add_owner(&events, "next", &log).unwrap();
    events.post(2u32).unwrap();
    tree.stop().unwrap();
    assert_eq!(log.entries(), ["first 1", "next 2"]);
}

#[test]
fn one_value_serves_several_types_without_a_lock() {
    struct Report;
    let (tree, events) = running(builder());
    let log = record::<String>(&events);
    let text = events.local(String::new());
    events.on_with(text, |text, &letter: &char, _| {
        text.push(letter);
        Ok(())
    });
    events.on(move |&word: &&str, cx| {
        cx[text].push_str(word);
        Ok(())
    });
    events.on_with(text, |text, _: &Report, cx| Ok(cx.post(text.clone())?));
    events.post('c').unwrap();
    events.post("reel").unwrap();
    events.post(Report).unwrap();
    tree.stop().unwrap();
    assert_eq!(log.entries(), ["creel"]);
}

#[test]
fn another_dispatchers_local_fails_the_handler() {
    let (tree, events) = running(builder());
    let (_other, others) = build(builder());
    events.local(1u8);
    events.on_with(others.local(2u8), |_, (): &(), _| Ok(()));
    events.post(()).unwrap();
    assert!(failure_of(&tree).to_string().contains("another dispatcher's"));
}

#[test]
fn a_type_without_a_handler_is_refused_by_name_and_handed_back() {
    #[derive(Debug, PartialEq)]
    struct Stray(u8);
    let (tree, events) = running(builder());
    let refused = events.post(Stray(1)).unwrap_err();
    assert!(refused.to_string().contains("Stray"), "{refused}");
    assert_eq!((refused.reason(), refused.into_inner()), (Reason::NoHandler, Stray(1)));
    assert_eq!(events.sender().post(Stray(2)).unwrap_err().reason(), Reason::NoHandler);
    assert_eq!(events.post_all([Stray(3)]).unwrap_err().into_inner(), [Stray(3)]);
    assert_eq!(events.post_after(Stray(4), SECOND).unwrap_err().reason(), Reason::NoHandler);
    events.on(|(): &(), cx| Ok(cx.post(Stray(5))?));
    events.post(()).unwrap();
    assert_eq!(failure_of(&tree).find(), Some(&Reason::NoHandler));
}

#[test]
fn events_posted_before_start_reach_a_handler_added_after_them() {
    let (dispatcher, events) = build(builder());
    events.post(1u32).unwrap();
    let log = record::<u32>(&events);
    started(dispatcher).stop().unwrap();
    assert_eq!(log.entries(), [1]);
}

#[test]
fn start_fails_if_an_event_or_a_timer_still_has_no_handler() {
    let ways: [fn(&DispatcherHandle); 2] = [
        |events| events.post(1u32).unwrap(),
        |events| drop(events.post_after(1u32, SECOND).unwrap()),
    ];
    for post in ways {
        let (dispatcher, events) = build(builder());
        post(&events);
        let tree = ServiceHandle::new(dispatcher);
        tree.init().unwrap();
        let error = tree.start().unwrap_err();
        assert_eq!(error.failure().unwrap().find::<NoHandler>().unwrap().event_type, "u32");
    }
}

#[test]
fn adding_and_removing_take_effect_in_order_with_queued_events() {
    let (tree, events) = running(builder());
    let hold = occupy(&events);
    let log = Log::new();
    let a = events.register(Named("a", log.clone()));
    events.post(1u32).unwrap();
    let b = events.register(Named("b", log.clone()));
    events.post(2u32).unwrap();
    assert!(a.remove() && !a.remove());
    events.post(3u32).unwrap();
    b.remove();
    assert_eq!(events.post(4u32).unwrap_err().reason(), Reason::NoHandler);
    hold.release();
    tree.stop().unwrap();
    assert_eq!(log.entries(), ["a 1", "a 2", "b 2", "b 3"]);
}

#[test]
fn a_handler_can_replace_itself() {
    let (dispatcher, events) = build(builder());
    let log = Log::new();
    let own = Arc::new(OnceLock::<Registration>::new());
    let (mut old, registration) = (Named("old", log.clone()), own.clone());
    let handler = events.on(move |event: &u32, cx| {
        if registration.get().unwrap().remove() {
            cx.handle().register(Named("new", old.1.clone()));
            cx.post(3u32)?;
        }
        old.handle(event, cx)
    });
    own.set(handler).unwrap();
    events.post_all([1u32, 2]).unwrap();
    started(dispatcher).stop().unwrap();
    assert_eq!(log.entries(), ["old 1", "old 2", "new 3"]);
}

#[test]
fn dropping_a_registration_keeps_the_handler() {
    let (tree, events) = running(builder());
    let log = Log::new();
    drop(events.register(Named("a", log.clone())));
    events.post(1u32).unwrap();
    tree.stop().unwrap();
    assert_eq!(log.entries(), ["a 1"]);
}

#[test]
fn every_accepted_event_finds_a_handler_while_handlers_come_and_go() {
    let (tree, events) = running(builder().capacity(64));
    let log = Log::new();
    let poster = events.clone();
    let accepted = background(move || {
        let refusals = (0u32..).map(|n| poster.post(n).err().map(|refused| refused.reason()));
        refusals.take_while(|&no| no != Some(Reason::Stopped)).filter(Option::is_none).count()
    });
    for _ in 0..100 {
        let before = events.status().totals.accepted;
        let registration = events.register(Named("a", log.clone()));
        eventually(|| (events.status().totals.accepted > before).then_some(()));
        registration.remove();
    }
    tree.stop().unwrap();
    assert_eq!((log.entries().len(), events.status().missed), (accepted.join(), 0));
}

#[test]
fn a_by_value_handler_moves_slow_work_to_another_dispatcher() {
    let (slow_tree, slow) = running(builder());
    let (tree, events) = running(builder());
    let (slow_log, quick_log) = (record::<String>(&slow), record::<u32>(&events));
    let hold = occupy(&slow);
    events.on_owned(move |work: String, _| Ok(slow.post(work)?)).unwrap();
    events.post("slow".to_owned()).unwrap();
    events.post(1u32).unwrap();
    tree.stop().unwrap();
    assert_eq!((quick_log.entries().len(), slow_log.entries().len()), (1, 0));
    hold.release();
    slow_tree.stop().unwrap();
    assert_eq!(slow_log.entries(), ["slow"]);
}

#[test]
fn destructors_can_call_the_dispatcher_that_drops_them() {
    type Probe = OnDrop<Box<dyn FnMut() + Send>>;
    let (tree, events) = running(builder());
    let log = Log::<&str>::new();
    let probe = {
        let (events, log) = (events.clone(), log.clone());
        move |name: &'static str| -> Probe {
            let (events, log) = (events.clone(), log.clone());
            OnDrop(Box::new(move || {
                events.status();
                log.push(name);
            }))
        }
    };
    let holding = |probe: Probe| {
        move |_: &Probe, _: &mut EventContext| {
            let _held = &probe;
            Ok(())
        }
    };
    let scenario = background(move || {
        events.on(holding(probe("removed handler"))).remove();
        flush(&events);
        events.on(holding(probe("handler")));
        events.on_owned(|_: Probe, _| Ok(())).unwrap();
        let rival = holding(probe("second owner"));
        events.on_owned(move |event, cx| rival(&event, cx)).unwrap_err();
        events.post(probe("event")).unwrap();
        events.post_after(probe("cancelled timer"), PATIENCE).unwrap().cancel();
        events.post_after(probe("timer"), PATIENCE * 9).unwrap();
        events.local(probe("local"));
        tree.stop().unwrap();
        events.post(probe("late event")).unwrap_err();
        events.on(holding(probe("late handler")));
        events.local(probe("late local"));
    });
    scenario.join();
    let mut dropped = log.entries();
    dropped.sort_unstable();
    assert_eq!(
        dropped.join(", "),
        "cancelled timer, event, handler, late event, late handler, late local, local, \
         removed handler, second owner, timer"
    );
}

#[test]
fn a_batchs_iterator_a_timers_function_and_on_unfinished_can_call_their_dispatcher() {
    let (own, log) = (Arc::new(OnceLock::<DispatcherHandle>::new()), Log::<&str>::new());
    let (events, seen) = (own.clone(), log.clone());
    let look = move |what: &'static str| {
        events.get().unwrap().status();
        seen.save(what)
    };
    background(move || {
        let (sim, events) = simulated(builder().discard_on_stop().on_unfinished(look.clone()));
        own.set(events.clone()).unwrap();
        events.on(|(): &(), _| Ok(()));
        events.on(|_: &&str, _| Ok(()));
        events.post_all(["iterator"].into_iter().map(|what| look(what).unwrap())).unwrap();
        events.post_every(SECOND, move || look("timer").unwrap()).unwrap();
        sim.advance(SECOND);
        events.post_all(["unfinished"; 100]).unwrap();
        sim.stop().unwrap();
    })
    .join();
    assert_eq!(log.entries()[..3], ["iterator", "timer", "unfinished"]);
}

#[test]
fn a_large_handler_passes_through_no_stack_of_the_tree() {
    let (tree, events) = running(builder());
    let (own, log) = (events.clone(), Log::<u8>::new());
    let seen = log.clone();
    let register = move || {
        let table = [7u8; 4 << 20];
        own.on(move |&index: &usize, _| seen.save(table[index]));
    };
    std::thread::Builder::new().stack_size(256 << 20).spawn(register).unwrap().join().unwrap();
    events.post(3usize).unwrap();
    tree.stop().unwrap();
    assert_eq!(log.entries(), [7]);
}
