use creel::{AsyncDispatcher, CompositeService, DispatcherBuilder, DispatcherHandle, WaitError};

use crate::harness::{Log, assert_finished, check, spawn, start, until_stopped};

/// Who posted it, and its number.
type Event = (char, u32);

fn builder() -> DispatcherBuilder {
    AsyncDispatcher::builder("events")
}

fn logging(builder: DispatcherBuilder) -> (AsyncDispatcher, DispatcherHandle, Log<Event>) {
    let dispatcher = builder.build();
    let (events, log) = (dispatcher.handle(), Log::new());
    let seen = log.clone();
    events.on(move |event: &Event, _| {
        seen.push(*event);
        Ok(())
    });
    (dispatcher, events, log)
}

/// Gives each event of `parent` a follow-up of `child`.
fn follow(events: &DispatcherHandle, parent: char, child: char, through_handle: bool) {
    events.on(move |&(source, n): &Event, cx| match (source == parent, through_handle) {
        (true, true) => Ok(cx.handle().post((child, n))?),
        (true, false) => Ok(cx.post((child, n))?),
        (false, _) => Ok(()),
    });
}

#[test]
fn a_post_wakes_a_parked_dispatcher() {
    check(|| {
        let (dispatcher, events, log) = logging(builder());
        let tree = start(dispatcher)?;
        let posters = ['a', 'b'].map(|source| {
            let (events, log) = (events.clone(), log.clone());
            spawn(move || {
                for n in 0..3_u32 {
                    events.post((source, n)).unwrap();
                    log.wait_for((source, n));
                }
            })
        });
        posters.into_iter().for_each(|join| join());
        tree.stop()?;
        assert_eq!([log.of('a'), log.of('b')], [[0, 1, 2]; 2]);
        assert_finished(events.status(), 6);
        Ok(())
    });
}

#[test]
fn room_wakes_the_posters_that_a_full_queue_blocks() {
    for capacity in [1, 2] {
        check(move || {
            let (dispatcher, events, log) = logging(builder().capacity(capacity));
            let tree = start(dispatcher)?;
            let posters = ['a', 'b'].map(|source| {
                let events = events.clone();
                spawn(move || until_stopped(3, |n| events.post((source, n))))
            });
            let pending = events.status().totals.pending;
            assert!(pending <= capacity as u64, "{pending} events are pending");
            posters.into_iter().for_each(|join| assert_eq!(join(), [0, 1, 2]));
            tree.stop()?;
            assert_eq!([log.of('a'), log.of('b')], [[0, 1, 2]; 2]);
            assert_finished(events.status(), 6);
            Ok(())
        });
    }
}

#[test]
fn a_post_that_races_with_stop_is_handled_or_refused() {
    for capacity in [1, 64] {
        check(move || {
            let (dispatcher, events, log) = logging(builder().capacity(capacity));
            let tree = start(dispatcher)?;
            let posters = ['a', 'b'].map(|source| {
                let events = events.clone();
                spawn(move || until_stopped(4, |n| events.post((source, n))))
            });
            tree.stop()?;
            let handled = [log.of('a'), log.of('b')];
            assert_eq!(posters.map(|join| join()), handled);
            assert_finished(events.status(), handled.concat().len());
            Ok(())
        });
    }
}

#[test]
fn follow_ups_and_outside_posts_have_one_order() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Post {
        Began,
        Returned,
    }
    struct Seed;

    check(|| {
        let (dispatcher, events, log) = logging(builder());
        let posts = Log::new();
        let inside = posts.clone();
        events.on(move |_: &Seed, cx| {
            for event in [('f', 0), ('f', 1), ('f', 2)] {
                inside.push((Post::Began, event));
                cx.post::<Event>(event)?;
                inside.push((Post::Returned, event));
            }
            Ok(())
        });
        let tree = start(dispatcher)?;
        events.post(Seed)?;
        for event in [('o', 0), ('o', 1), ('o', 2)] {
            posts.push((Post::Began, event));
            events.post::<Event>(event)?;
            posts.push((Post::Returned, event));
        }
        tree.stop()?;
        let (posts, handled) = (posts.all(), log.all());
        assert_eq!([log.of('f'), log.of('o')], [[0, 1, 2]; 2]);
        let when = |entry| posts.iter().position(|&other| other == entry).unwrap();
        for (at, &first) in handled.iter().enumerate() {
            for &later in &handled[at + 1..] {
                let overtook = when((Post::Returned, later)) < when((Post::Began, first));
                assert!(!overtook, "{first:?} overtook {later:?}: {posts:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn flush_covers_earlier_events_and_their_follow_ups_while_others_post() {
    for through_handle in [false, true] {
        check(move || {
            let (dispatcher, events, log) = logging(builder());
            follow(&events, 'a', 'A', through_handle);
            follow(&events, 'A', 'Z', !through_handle);
            follow(&events, 'b', 'B', through_handle);
            let tree = start(dispatcher)?;
            let flushers = [('a', 'Z'), ('b', 'B')].map(|(source, last)| {
                let (events, log) = (events.clone(), log.clone());
                spawn(move || {
                    for n in 0..2 {
                        events.post((source, n)).unwrap();
                        events.flush().unwrap();
                        assert_eq!(log.of(last), Vec::from_iter(0..=n));
                    }
                })
            });
            assert_eq!(until_stopped(2, |n| events.post(('c', n))), [0, 1]);
            flushers.into_iter().for_each(|join| join());
            tree.stop()?;
            assert_finished(events.status(), 12);
            Ok(())
        });
    }
}

#[test]
fn a_flush_that_races_with_stop_sees_its_events_handled() {
    check(|| {
        let (dispatcher, events, log) = logging(builder());
        follow(&events, 'a', 'A', false);
        let tree = start(dispatcher)?;
        let stopper = spawn(move || tree.stop());
        let accepted = until_stopped(2, |n| events.post(('a', n)));
        events.flush()?;
        assert_eq!(log.of('A'), accepted);
        stopper()?;
        assert_finished(events.status(), 2 * accepted.len());
        Ok(())
    });
}

#[test]
fn a_flush_that_races_with_a_discarding_stop_succeeds_only_if_its_events_are_handled() {
    check(|| {
        let (dispatcher, events, log) = logging(builder().discard_on_stop());
        let tree = start(dispatcher)?;
        let stopper = spawn(move || tree.stop());
        let accepted = until_stopped(2, |n| events.post(('a', n)));
        match events.flush() {
            Ok(()) => assert_eq!(log.of('a'), accepted),
            Err(error) => assert_eq!(error, WaitError::Stopped),
        }
        assert_eq!(stopper().is_ok(), log.of('a') == accepted);
        Ok(())
    });
}

#[test]
fn two_full_dispatchers_that_post_to_each_other_finish() {
    for stop_at_once in [false, true] {
        check(move || {
            let [(left, to_left, left_log), (right, to_right, right_log)] =
                ["left", "right"].map(|name| logging(AsyncDispatcher::builder(name).capacity(1)));
            for (from, to) in [(&to_left, to_right.clone()), (&to_right, to_left.clone())] {
                from.on(move |&(source, n): &Event, _| match source {
                    's' => (0..2_u32).try_for_each(|n| Ok(to.post(('x', n))?)),
                    'x' => Ok(to.post(('y', n))?),
                    _ => Ok(()),
                });
                from.post::<Event>(('s', 0))?;
            }
            let tree = start(CompositeService::new("root").with(left).with(right))?;
            if !stop_at_once {
                left_log.wait_for(('y', 1));
                right_log.wait_for(('y', 1));
            }
            tree.stop()?;
            for (events, log) in [(to_left, left_log), (to_right, right_log)] {
                assert_eq!([log.of('x'), log.of('y')], [[0, 1]; 2]);
                assert_finished(events.status(), 5);
            }
            Ok(())
        });
    }
}

#[test]
fn flush_returns_while_a_later_event_holds_the_dispatcher_up() {
    struct HoldUp;

    check(|| {
        let (dispatcher, events, log) = logging(builder());
        let steps = Log::new();
        let (first, later) = (steps.clone(), steps.clone());
        events.on(move |_: &Event, _| {
            first.wait_for("posted");
            Ok(())
        });
        events.on(move |_: &HoldUp, _| {
            later.wait_for("flushed");
            Ok(())
        });
        let tree = start(dispatcher)?;
        events.post::<Event>(('a', 0))?;
        let (flusher, flushed) = (events.clone(), steps.clone());
        let flusher = spawn(move || {
            flusher.flush().unwrap();
            assert_eq!(log.all(), [('a', 0)]);
            flushed.push("flushed");
        });
        // Nothing shows that a flush has begun. It takes a few steps, and is offered a thousand.
        (0..1000).for_each(|_| shuttle::thread::yield_now());
        events.post(HoldUp)?;
        steps.push("posted");
        flusher();
        tree.stop()?;
        assert_finished(events.status(), 2);
        Ok(())
    });
}
