//! Events that wait for the successor of a supervised child.

use crate::support::*;

/// A supervised worker that has just failed, and is rebuilt in a second.
fn in_backoff(capacity: usize) -> (Simulation, Arc<Desk>) {
    let (root, desk) = Desk::new(capacity);
    let sim = simulate(root.with(desk.supervised_worker()));
    desk.events.post(Poison).unwrap();
    sim.run_until_idle();
    (sim, desk)
}

#[test]
fn held_events_fill_the_capacity_for_their_own_types_while_others_go_on() {
    let ((sim, desk), others) = (in_backoff(4), Log::<u32>::new());
    let log = others.clone();
    desk.events.on(move |&Other(n): &Other, _| log.save(n));
    for n in 0..4 {
        desk.events.try_post(Work(n)).unwrap();
        sim.run_until_idle();
    }
    for n in 0..10 {
        assert_eq!(desk.events.try_post(Work(9)).unwrap_err().reason(), Reason::Full);
        desk.events.try_post(Other(n)).unwrap();
        sim.run_until_idle();
    }
    assert_eq!((others.entries().len(), desk.handled.entries()), (10, vec![]));
    assert_eq!(desk.events.status().totals.pending, 4);
    desk.events.post(Work(4)).unwrap();
    sim.run_until_idle();
    assert_eq!((sim.now(), desk.handled.entries()), (SECOND, vec![0, 1, 2, 3, 4]));
    sim.stop().unwrap();
}

#[test]
fn held_events_of_several_types_keep_their_order_through_another_failure() {
    let (sim, desk) = in_backoff(8);
    desk.events.post(Work(1)).unwrap();
    desk.events.post(Poison).unwrap();
    desk.events.post(Work(2)).unwrap();
    sim.advance(SECOND);
    assert_eq!(desk.handled.entries(), [1]);
    desk.events.post(Work(3)).unwrap();
    sim.advance(HOUR);
    assert_eq!((desk.handled.entries(), supervision(&sim).restarts), (vec![1, 2, 3], 2));
    sim.stop().unwrap();
}

#[test]
fn an_event_that_another_handler_also_gets_goes_on_to_that_one() {
    let ((sim, desk), seen) = (in_backoff(8), Log::<u32>::new());
    sim.advance(SECOND);
    let log = seen.clone();
    desk.events.on(move |&Work(n): &Work, _| log.save(n));
    desk.events.post(Poison).unwrap();
    desk.events.post(Work(1)).unwrap();
    sim.run_until_idle();
    assert_eq!(seen.entries(), [1]);
    sim.advance(SECOND);
    desk.events.post(Work(2)).unwrap();
    sim.stop().unwrap();
    assert_eq!((seen.entries(), desk.handled.entries()), (vec![1, 2], vec![2]));
}

#[test]
fn a_handlers_post_and_an_outsiders_timer_wait_for_the_successor_too() {
    let (sim, desk) = in_backoff(8);
    desk.events.on(|&Other(n): &Other, cx| Ok(cx.post(Work(n))?));
    desk.events.post_after(Work(2), SECOND / 2).unwrap();
    desk.events.post(Other(1)).unwrap();
    sim.advance(SECOND);
    assert_eq!(desk.handled.entries(), [1, 2]);
    sim.stop().unwrap();
}

#[test]
fn a_flush_waits_for_held_events_and_only_if_there_are_any() {
    let (sim, desk) = in_backoff(8);
    desk.events.flush().unwrap();
    assert_eq!(sim.now(), Duration::ZERO);
    desk.events.post(Work(1)).unwrap();
    assert_eq!(desk.events.flush_timeout(SECOND / 2), Err(WaitError::TimedOut));
    desk.events.flush().unwrap();
    assert_eq!((sim.now(), desk.handled.entries()), (SECOND, vec![1]));
    sim.stop().unwrap();
}

type Question = Request<(), u32>;

/// A supervised worker that answers with its own number. `adapt` changes each successor.
fn answering(desk: &Arc<Desk>, adapt: impl Fn(Probe) -> Probe + Send + 'static) -> Supervisor {
    let (desk, mut built) = (desk.clone(), 0);
    let factory = move || {
        built += 1;
        desk.events.on(move |request: &Question, _| {
            request.reply(built);
            Ok(())
        });
        if built == 1 { desk.worker() } else { adapt(desk.worker()) }
    };
    Supervisor::new("sup", factory).backoff(Duration::ZERO, Duration::ZERO)
}

#[test]
fn a_request_during_a_rebuild_is_answered_by_the_successor() {
    let ((root, desk), hold) = (Desk::new(8), Hold::new());
    let own = hold.clone();
    let tree = started(root.with(answering(&desk, move |next| next.held(Phase::Start, &own))));
    desk.events.post(Poison).unwrap();
    hold.reached();
    let events = desk.events.clone();
    let asked = background(move || events.request::<_, u32>((), PATIENCE).unwrap());
    eventually(|| (desk.events.status().totals.pending == 1).then_some(()));
    hold.release();
    assert_eq!(asked.join(), 2);
    tree.stop().unwrap();
}

#[test]
fn a_successors_start_that_waits_for_the_dispatcher_gets_the_held_events_early() {
    let ((root, desk), hold, seen) = (Desk::new(8), Hold::new(), Log::<(u32, Vec<u32>)>::new());
    let (own, held, log) = (desk.clone(), hold.clone(), seen.clone());
    let tree = started(root.with(answering(&desk, move |next| {
        let (desk, log) = (own.clone(), log.clone());
        next.held(Phase::Start, &held).on(Phase::Start, move |_| {
            desk.events.flush_timeout(PATIENCE)?;
            log.save((desk.events.request((), PATIENCE)?, desk.handled.entries()))
        })
    })));
    desk.events.post(Poison).unwrap();
    desk.events.post(Work(1)).unwrap();
    hold.release();
    assert_eq!(seen.first(), (2, vec![1]));
    tree.stop().unwrap();
}

#[test]
fn a_failed_childs_worker_that_was_waiting_for_room_does_not_hold_up_the_successor() {
    let ((root, desk), hold, engines) = (Desk::new(3), Hold::new(), Log::new());
    let (own, log) = (desk.clone(), engines.clone());
    let supervisor = Supervisor::new("sup", move || {
        let events = own.events.clone();
        let post = move |_: &u8, n| Ok(events.post_all([n, n + 1].map(Work))?);
        let engine = ExecuteEngine::builder("engine").processor(post).build();
        log.push(engine.handle());
        own.events.on(|hold: &Hold, _| {
            hold.here();
            Err(Boom.into())
        });
        own.worker().with(engine)
    });
    let tree = ManualTree::started(root.with(supervisor.backoff(BRIEF, BRIEF)));
    desk.events.post(hold.clone()).unwrap();
    desk.events.post_all([1, 2].map(Work)).unwrap();
    let tasks: ExecuteHandle<u8, u32> = engines.first();
    tasks.submit(0, 3).unwrap();
    eventually(|| tasks.status().running.iter().find_map(|call| call.waits_for.clone()));
    hold.release();
    assert_eq!(desk.handled.wait_until(|all| all.len() == 4), [1, 2, 3, 4]);
    tree.stop().unwrap();
}

#[test]
fn a_successors_start_may_post_to_its_own_handlers_when_held_events_fill_the_capacity() {
    let ((root, desk), hold) = (Desk::new(2), Hold::new());
    let (events, own) = (desk.events.clone(), hold.clone());
    let tree = started(root.with(answering(&desk, move |next| {
        let events = events.clone();
        next.held(Phase::Start, &own).on(Phase::Start, move |_| Ok(events.post(Work(3))?))
    })));
    desk.events.post(Poison).unwrap();
    hold.reached();
    [1, 2].into_iter().for_each(|n| desk.events.post_timeout(Work(n), PATIENCE).unwrap());
    hold.release();
    assert_eq!(desk.handled.wait_until(|all| all.len() == 3), [1, 2, 3]);
    tree.stop().unwrap();
}

#[test]
fn held_events_are_unfinished_if_no_successor_comes() {
    type End = fn(&Simulation) -> Result<(), ServiceError>;
    let ends: [End; 3] =
        [|sim| sim.stop(), |sim| sim.stop_now(), |sim| sim.find("app/sup").unwrap().remove()];
    for end in ends {
        let (sim, desk) = in_backoff(8);
        desk.events.post_all([1, 2].map(Work)).unwrap();
        sim.run_until_idle();
        end(&sim).unwrap();
        sim.run_until_idle();
        assert_eq!((desk.handled.entries(), desk.unfinished.entries()), (vec![], vec![1, 2]));
        assert!(desk.events.post(Work(3)).is_err());
        sim.stop().unwrap();
    }
}

#[test]
fn held_events_are_unfinished_when_the_budget_is_spent() {
    let (root, desk) = Desk::new(8);
    let sim = simulate(root.with(desk.supervised_worker().budget(0, HOUR)));
    desk.events.post(Poison).unwrap();
    desk.events.post(Work(1)).unwrap();
    assert!(failure(sim.wait()).cause().is::<BudgetSpent>());
    assert_eq!(desk.unfinished.entries(), [1]);
}

#[test]
fn held_events_outlast_the_rebuild_of_their_supervisor() {
    let (root, desk) = Desk::new(8);
    let own = desk.clone();
    let outer = Supervisor::new("outer", move || own.supervised_worker().budget(0, HOUR));
    let sim = simulate(root.with(outer));
    desk.events.post(Poison).unwrap();
    desk.events.post(Work(1)).unwrap();
    sim.run_until_idle();
    desk.events.post(Work(2)).unwrap();
    sim.advance(HOUR);
    assert_eq!((desk.handled.entries(), desk.unfinished.entries()), (vec![1, 2], vec![]));
    sim.stop().unwrap();
}

#[test]
fn held_events_that_are_being_delivered_outlast_the_rebuild_of_their_supervisor() {
    let (root, desk) = Desk::new(8);
    let own = desk.clone();
    let outer = Supervisor::new("outer", move || {
        let events = own.events.clone();
        own.worker().on(Phase::Init, move |cx| {
            let (whole, events) = (cx.clone(), events.clone());
            let inner = Supervisor::new("inner", move || {
                let whole = whole.clone();
                events.on(move |&Other(n): &Other, cx| {
                    ensure!(n > 0);
                    if n == 1 {
                        whole.fail(Boom);
                        return Ok(());
                    }
                    Ok(cx.post(Work(n))?)
                });
                CompositeService::new("relay")
            });
            Ok(cx.add_child(inner).map(drop)?)
        })
    });
    let sim = simulate(root.with(outer));
    desk.events.post_all([0, 1, 2, 3].map(Other)).unwrap();
    sim.advance(HOUR);
    assert_eq!(desk.handled.entries(), [2, 3]);
    sim.stop().unwrap();
}
