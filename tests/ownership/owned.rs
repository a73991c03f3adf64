//! Whose handlers, timers and locals are, and how they end.

use crate::support::*;

#[test]
fn an_owned_handlers_failure_is_its_services() {
    let (root, desk) = Desk::new(8);
    let sim = simulate(root.with(desk.worker()));
    desk.events.post(Poison).unwrap();
    assert_eq!(places(&failure(sim.wait())), [("app/worker", Phase::Run)]);
}

#[test]
fn what_the_factory_adds_is_the_childs() {
    let (root, desk) = Desk::new(8);
    let own = desk.clone();
    let sim = simulate(root.with(Supervisor::new("sup", move || {
        own.add_handlers();
        own.events.post_after(Work(0), HOUR).unwrap();
        part("worker")
    })));
    for n in 1..=3 {
        desk.events.post(Poison).unwrap();
        desk.events.post(Work(n)).unwrap();
    }
    sim.advance(60 * SECOND);
    assert_eq!((desk.handled.entries(), desk.events.status().timers), (vec![1, 2, 3], 1));
    assert_eq!(supervision(&sim).restarts, 3);
}

#[test]
fn what_a_services_thread_and_handler_add_ends_with_it_and_an_outsiders_stays() {
    let ((root, desk), added) = (Desk::new(8), Log::<()>::new());
    let (events, log, alive) = (desk.events.clone(), added.clone(), Arc::new(()));
    let token = alive.clone();
    let owner = part("owner").on(Phase::Start, move |cx| {
        Ok(cx.spawn("setup", move |_| {
            events.on(move |_: &u8, cx| {
                cx.handle().on(|_: &u16, _| Ok(()));
                cx.handle().local(token.clone());
                cx.post_after(0u16, HOUR)?;
                log.save(())
            });
            Ok(events.post(0u8)?)
        })?)
    });
    let tree = started(root.with(owner));
    added.first();
    desk.add_handlers();
    desk.events.post_after(Work(0), HOUR).unwrap();
    assert_eq!((Arc::strong_count(&alive), desk.events.status().timers), (3, 2));
    tree.find("app/owner").unwrap().stop().unwrap();
    desk.events.post(Work(1)).unwrap();
    desk.events.flush_timeout(PATIENCE).unwrap();
    assert_eq!((Arc::strong_count(&alive), desk.events.status().timers), (1, 1));
    assert_eq!(desk.events.post(0u8).unwrap_err().reason(), Reason::NoHandler);
    assert_eq!(desk.events.post(0u16).unwrap_err().reason(), Reason::NoHandler);
    assert_eq!(desk.handled.entries(), [1]);
}

#[test]
fn an_orderly_remove_handles_queued_events_and_their_follow_ups_before_the_stop_hook() {
    for seed in 0..20 {
        let ((root, desk), log) = (Desk::new(8), Log::<String>::new());
        let (events, own) = (desk.events.clone(), log.clone());
        let worker = log.probe("worker").on(Phase::Init, move |_| {
            events.on(|&Other(n): &Other, cx| Ok(cx.post(Work(n))?));
            events.on(move |&Work(n): &Work, cx| {
                own.push(format!("work {n}"));
                if n > 0 {
                    cx.post(Other(n - 1))?;
                }
                Ok(())
            });
            Ok(())
        });
        let sim = Simulation::with_seed(root.with(worker), seed).started().unwrap();
        desk.events.post(Work(3)).unwrap();
        sim.find("app/worker").unwrap().remove().unwrap();
        let mut lines = log.entries().split_off(2);
        lines.retain(|line| line != "drain worker");
        assert_eq!(lines, ["work 3", "work 2", "work 1", "work 0", "stop worker"]);
        assert_eq!(desk.events.post(Work(0)).unwrap_err().reason(), Reason::NoHandler);
        sim.stop().unwrap();
    }
}

#[test]
fn an_orderly_remove_ends_under_a_flood_and_handles_all_that_was_accepted() {
    let (root, desk) = Desk::new(8);
    let tree = started(root.with(desk.worker()));
    let events = desk.events.clone();
    let flood = background(move || (0..).take_while(|&n| events.post(Work(n)).is_ok()).count());
    desk.handled.wait_for(100);
    tree.find("app/worker").unwrap().remove().unwrap();
    let handled = desk.handled.entries();
    assert_eq!(handled, (0..flood.join() as u32).collect::<Vec<_>>());
    tree.stop().unwrap();
}

#[test]
fn a_stop_now_leaves_a_services_queued_events_unfinished() {
    let (root, desk) = Desk::new(8);
    let sim = simulate(root.with(desk.worker()));
    desk.events.post_all([1, 2].map(Work)).unwrap();
    sim.find("app/worker").unwrap().stop_now().unwrap();
    assert_eq!(desk.events.post(Work(3)).unwrap_err().reason(), Reason::NoHandler);
    sim.stop().unwrap();
    assert_eq!((desk.handled.entries(), desk.unfinished.entries()), (vec![], vec![1, 2]));
}

#[test]
fn a_timer_that_ends_with_its_service_is_cancelled_and_handed_over() {
    let saved = Log::<(u32, Duration)>::new();
    let log = saved.clone();
    let dispatcher = AsyncDispatcher::builder("events")
        .on_unfinished_timer(move |Work(n), left| log.save((n, left)))
        .build();
    let (events, own) = (dispatcher.handle(), dispatcher.handle());
    events.on(|_: &Work, _| Err(Boom.into()));
    let owner =
        part("owner").on(Phase::Start, move |_| Ok(own.post_after(Work(7), HOUR).map(drop)?));
    let sim = simulate(app().with(dispatcher).with(owner));
    sim.advance(SECOND);
    sim.find("app/owner").unwrap().remove().unwrap();
    sim.advance(HOUR);
    assert_eq!(saved.entries(), [(7, HOUR - SECOND)]);
    assert_eq!(events.status().totals.cancelled, 1);
    sim.stop().unwrap();
}

#[test]
fn a_stop_of_the_whole_tree_lets_owned_handlers_take_what_a_drain_posts() {
    let (root, desk) = Desk::new(8);
    let events = desk.events.clone();
    let source = part("source").on(Phase::Drain, move |_| Ok(events.post(Work(1))?));
    simulate(root.with(source).with(desk.worker())).stop().unwrap();
    assert_eq!(desk.handled.entries(), [1]);
}
