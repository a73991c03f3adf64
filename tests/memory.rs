//! What the dispatcher allocates and keeps. The counts are the whole process's, so each test has a
//! process of its own.

mod common;
#[path = "common/heap.rs"]
mod heap;

use std::time::Duration;

use common::{Hold, PATIENCE, eventually, in_own_process, started};
use creel::{AsyncDispatcher, DispatcherHandle, EventContext, Router, Table, To, events, states};
use heap::{allocations, live_bytes};

/// What the dispatcher's idle buffers may hold together.
const SLACK: isize = 256 << 10;

const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
fn await_return_to(before: isize) {
    eventually(|| (live_bytes() - before < SLACK).then_some(()));
}

fn with_dispatcher(capacity: usize, test: impl FnOnce(&DispatcherHandle)) {
    in_own_process(&[], || {
        let dispatcher = AsyncDispatcher::builder("events").capacity(capacity).build();
        let events = dispatcher.handle();
        let tree = started(dispatcher);
        test(&events);
        tree.stop().unwrap();
    });
}

#[test]
fn a_steady_stream_allocates_nothing_for_each_event() {
    with_dispatcher(1024, |events| {
        events.on(|&n: &u64, cx| Ok(cx.post([n, n])?));
        events.on(|_: &[u64; 2], _| Ok(()));
        events.on(|_: &[u64; 2], _| Ok(()));
        events.on_owned(|_: u8, _| Ok(())).unwrap();
        let sender = events.sender();
        let stream = |rounds: u64| {
            for n in 0..rounds {
                events.post(n).unwrap();
                sender.post(0u8).unwrap();
            }
            events.flush_timeout(PATIENCE).unwrap();
        };
        stream(10_000);
        let before = allocations();
        stream(100_000);
        // Buffers may still grow, and the tree samples a busy dispatcher ten times a second.
        let made = allocations() - before;
        assert!(made < 3000, "{made} allocations for 300,000 events");
    });
}

#[test]
fn a_queued_event_has_no_room_for_a_timestamp() {
    with_dispatcher(1 << 20, |events| {
        events.on(|hold: &Hold, _| {
            hold.here();
            Ok(())
        });
        events.on(|_: &u8, _| Ok(()));
        let hold = Hold::new();
        events.post(hold.clone()).unwrap();
        hold.reached();
        let before = live_bytes();
        (0..100_000).for_each(|_| events.post(0u8).unwrap());
        let grown = live_bytes() - before;
        hold.release();
        assert!(grown < 400_000, "{grown} bytes for 100,000 events of one byte");
    });
}

#[test]
fn the_memory_of_a_burst_is_given_back() {
    with_dispatcher(1 << 20, |events| {
        events.on(|hold: &Hold, _| {
            hold.here();
            Ok(())
        });
        events.on(|&event: &[u64; 8], cx| Ok(cx.post(event[0])?));
        events.on(|_: &u64, _| Ok(()));
        let (before, hold) = (live_bytes(), Hold::new());
        events.post(hold.clone()).unwrap();
        for n in 0..50_000u64 {
            events.post([n; 8]).unwrap();
            events.post(n).unwrap();
        }
        assert!(live_bytes() - before > 10 * SLACK);
        hold.release();
        events.flush_timeout(PATIENCE).unwrap();
        await_return_to(before);
    });
}

#[test]
fn the_memory_that_a_flush_needs_to_follow_a_burst_is_given_back() {
    with_dispatcher(1 << 20, |events| {
        events.on(|(): &(), _| Ok(()));
        events.on(|&left: &u32, cx| match left {
            0 => Ok(cx.handle().post_all(vec![(); 100_000])?),
            _ => Ok(cx.post(left - 1)?),
        });
        let before = live_bytes();
        events.post(50_000u32).unwrap();
        events.flush_timeout(PATIENCE).unwrap();
        await_return_to(before);
    });
}

#[test]
fn a_timer_set_and_cancelled_a_million_times_leaves_memory_flat() {
    with_dispatcher(1024, |events| {
        events.on(|_: &u32, _| Ok(()));
        // With an earlier timer set, the others do not wake the dispatcher.
        events.post_after(0u32, HOUR / 2).unwrap();
        let before = live_bytes();
        for n in 0..1_000_000u32 {
            let timer = match n % 10 {
                0 => events.post_every(HOUR, move || n).unwrap(),
                _ => events.post_after(n, HOUR).unwrap(),
            };
            assert!(timer.cancel());
        }
        assert!(live_bytes() - before < 16 << 10);
    });
}

#[test]
fn handlers_that_come_and_go_leave_memory_flat() {
    with_dispatcher(1024, |events| {
        let before = live_bytes();
        for _ in 0..20_000 {
            events.on(|_: &u32, _| Ok(())).remove();
        }
        events.flush_timeout(PATIENCE).unwrap();
        await_return_to(before);
    });
}

#[test]
fn a_router_gives_back_the_memory_of_finished_machines() {
    states! { enum Door { New, Opened, Closed } }
    struct Open;
    struct Close;
    events! { enum DoorEvent { Open, Close } }
    type ToDoor = To<u32, DoorEvent>;

    with_dispatcher(1024, |events| {
        let table = Table::<Door, DoorEvent, u64, EventContext>::builder(Door::New)
            .arc::<Open>(Door::New, Door::Opened)
            .arc::<Close>(Door::Opened, Door::Closed)
            .timeout(Door::Opened, HOUR, || Close)
            .finals(Door::Closed);
        let router = Router::new(table.build().unwrap()).create_on::<Open>(|_: &u32, _, _| Ok(0));
        events.register(router);
        let before = live_bytes();
        (0..30_000).for_each(|id| events.post(ToDoor::new(id, Open)).unwrap());
        assert!(live_bytes() - before > 10 * SLACK);
        (0..30_000).for_each(|id| events.post(ToDoor::new(id, Close)).unwrap());
        events.flush_timeout(PATIENCE).unwrap();
        await_return_to(before);
    });
}
