//! A supervisor over many restarts: what stays flat, when it gives up, and what it reports.

use crate::heap::live_bytes;
use crate::support::*;

#[test]
fn a_thousand_restarts_under_a_stream_lose_nothing_and_keep_nothing() {
    const RESTARTS: u32 = 1_000;
    const EACH: u32 = 20;
    struct Poll;

    in_own_process(&[], || {
        let (root, desk) = Desk::new(64);
        let (next, alive) = (Arc::new(AtomicU32::new(0)), Arc::new(()));
        let (events, expected, token) = (desk.events.clone(), next.clone(), Arc::downgrade(&alive));
        let factory = move || {
            let (events, expected) = (events.clone(), expected.clone());
            let token = token.upgrade().unwrap();
            part("worker").on(Phase::Init, move |_| {
                let local = events.local((token.clone(), vec![0u8; 1024]));
                events.on(move |&Work(n): &Work, cx| {
                    // An event that is out of turn stalls the count for good.
                    let swapped = expected.compare_exchange(n, n + 1, SeqCst, SeqCst);
                    swapped.map_err(|_| expected.store(u32::MAX, SeqCst)).ok();
                    cx[local].1[0] = 1;
                    ensure!(n % EACH != 0, "the connection broke");
                    Ok(())
                });
                let in_handler = token.clone();
                events.on(move |_: &Poll, _| {
                    let _owned = &in_handler;
                    Ok(())
                });
                events.post_every(HOUR, move || (Poll, &token).0)?;
                events.post_after(Poll, HOUR)?;
                Ok(())
            })
        };
        // The window is short, so that the supervisor's list of failures does not grow.
        let supervisor = Supervisor::new("sup", factory)
            .backoff(Duration::ZERO, Duration::ZERO)
            .budget(u32::MAX, Duration::from_nanos(1));
        let tree = started(root.with(supervisor));
        let stream = |from: u32, to: u32| {
            (from * EACH..to * EACH)
                .for_each(|n| desk.events.post_timeout(Work(n), PATIENCE).unwrap());
            desk.events.flush_timeout(PATIENCE).unwrap();
            assert_eq!(next.load(SeqCst), to * EACH);
            assert_eq!(supervision(&tree).restarts, u64::from(to));
            assert_eq!(desk.events.status().timers, 2);
            assert_eq!(Arc::strong_count(&alive), 4, "the test, a local, a handler and a timer");
            live_bytes()
        };
        let before = stream(0, 100);
        let grown = stream(100, 100 + RESTARTS) - before;
        assert!(grown < 24 << 10, "the heap has grown by {grown} bytes");
        tree.stop().unwrap();
        assert_eq!((Arc::strong_count(&alive), desk.unfinished.entries()), (1, vec![]));
    });
}

#[test]
fn the_defaults_outlast_one_outage_of_two_minutes_after_another() {
    let (root, desk) = Desk::new(8);
    let is_down = Arc::new(AtomicBool::new(false));
    let (own, down) = (desk.clone(), is_down.clone());
    let sim = simulate(root.with(Supervisor::new("sup", move || {
        let is_down = down.load(SeqCst);
        own.worker().on(Phase::Start, move |_| {
            ensure!(!is_down, "no route");
            Ok(())
        })
    })));
    for outage in 0..5 {
        is_down.store(true, SeqCst);
        desk.events.post(Poison).unwrap();
        desk.events.post(Work(outage)).unwrap();
        sim.advance(120 * SECOND);
        assert!(desk.handled.take().is_empty(), "a child that has not started gets no held event");
        is_down.store(false, SeqCst);
        sim.advance(120 * SECOND);
        assert_eq!(desk.handled.take(), [outage]);
    }
    sim.stop().unwrap();
}

#[test]
fn the_defaults_give_up_on_a_child_that_never_stays_up() {
    for uptime in [Duration::ZERO, 50 * SECOND] {
        let (root, desk) = Desk::new(8);
        let own = desk.clone();
        let sim = simulate(root.with(Supervisor::new("sup", move || {
            let events = own.events.clone();
            own.worker()
                .on(Phase::Start, move |_| Ok(events.post_after(Poison, uptime).map(drop)?))
        })));
        sim.advance(HOUR);
        assert_eq!(sim.state(), ServiceState::Stopped, "up for {uptime:?}");
        assert!(failure(sim.stop()).cause().is::<BudgetSpent>());
        assert_eq!(supervision(&sim).restarts, 20);
    }
}

#[test]
fn the_status_shows_restarts_the_last_failure_and_the_next_try() {
    let (root, desk) = Desk::new(8);
    let sim = simulate(root.with(desk.supervised_worker()));
    let read = || {
        let own = supervision(&sim);
        (own.restarts, own.last_failure.is_some_and(|text| text.contains("boom")), own.next_try)
    };
    assert_eq!(read(), (0, false, None));
    desk.events.post(Poison).unwrap();
    sim.advance(SECOND / 4);
    assert_eq!(read(), (0, true, Some(SECOND * 3 / 4)));
    assert!(sim.status().to_string().contains("next try in 750.0ms"));
    sim.advance(SECOND);
    assert_eq!(read(), (1, true, None));
    assert!(sim.status().to_string().contains("restarts 1"));
    sim.stop().unwrap();
}

#[test]
fn a_removed_child_is_not_rebuilt_even_if_it_has_failed_already() {
    for has_failed in [false, true] {
        let (root, desk) = Desk::new(8);
        let sim = simulate(root.with(desk.supervised_worker()));
        let worker = sim.find("app/sup/worker").unwrap();
        if has_failed {
            desk.events.post(Poison).unwrap();
            desk.events.post(Work(1)).unwrap();
            sim.run_until_idle();
        }
        assert_eq!(worker.remove().is_err(), has_failed);
        sim.advance(HOUR);
        let own = supervision(&sim);
        assert_eq!((own.wants_child, own.restarts, own.next_try), (false, 0, None));
        assert!(sim.find("app/sup/worker").is_none());
        assert_eq!(desk.unfinished.entries().len(), usize::from(has_failed));
        assert_eq!(desk.events.post(Work(2)).unwrap_err().reason(), Reason::NoHandler);
        sim.stop().unwrap();
    }
}
