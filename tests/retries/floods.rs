//! Nobody starves under a flood. Where it can, a test counts what passes the one who waits.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use creel::{AsyncDispatcher, DispatcherHandle, ExecuteEngine, ServiceHandle};

use crate::common::{Background, Hold, Log, PATIENCE, background, eventually, started};
use crate::support::NOW;

struct Work;

/// A dispatcher that three threads keep full until it stops.
fn flooded(capacity: usize) -> (ServiceHandle, DispatcherHandle, [Background<()>; 3]) {
    let dispatcher = AsyncDispatcher::builder("events").capacity(capacity).build();
    let events = dispatcher.handle();
    events.on(|_: &Work, _| {
        (0..200).for_each(|_| std::hint::spin_loop());
        Ok(())
    });
    let tree = started(dispatcher);
    let flood = [(); 3].map(|()| {
        let events = events.clone();
        background(move || while events.post(Work).is_ok() {})
    });
    eventually(|| (events.status().totals.finished > 2 * capacity as u64).then_some(()));
    (tree, events, flood)
}

#[test]
fn a_single_post_gets_room_in_a_tiny_queue() {
    let (tree, events, flood) = flooded(4);
    (0..50).for_each(|_| assert!(events.post_timeout(Work, PATIENCE).is_ok()));
    tree.stop().unwrap();
    flood.into_iter().for_each(Background::join);
}

#[test]
fn a_batch_gets_room_whatever_its_size() {
    let (tree, events, flood) = flooded(1000);
    for size in [500, 1000, 3000] {
        assert!(events.post_all_timeout((0..size).map(|_| Work), PATIENCE).is_ok());
    }
    tree.stop().unwrap();
    flood.into_iter().for_each(Background::join);
}

#[test]
fn due_timers_get_as_large_a_share_as_a_full_queue() {
    const MANY: u64 = 30_000;
    struct Lapse;
    let dispatcher = AsyncDispatcher::new("events");
    let (events, fired, rounds) = (dispatcher.handle(), Arc::new(AtomicU64::new(0)), Log::new());
    let (count, log, mut handled) = (fired.clone(), rounds.clone(), 0);
    events.on(move |_: &Lapse, _| {
        count.fetch_add(1, SeqCst);
        Ok(())
    });
    events.on(move |_: &Work, cx| {
        handled += 1;
        if fired.load(SeqCst) < MANY {
            cx.post(Work)?;
        } else if handled > 0 {
            log.push(std::mem::replace(&mut handled, i64::MIN));
        }
        Ok(())
    });
    for _ in 0..MANY {
        assert!(events.post(Work).is_ok() && events.post_after(Lapse, NOW).is_ok());
    }
    let tree = started(dispatcher);
    let passed: i64 = rounds.wait_until(|all| !all.is_empty())[0];
    assert!(passed < 5 * MANY as i64, "{passed} events passed the timers");
    tree.stop().unwrap();
}

#[test]
fn a_stalled_key_that_fills_the_engine_keeps_no_other_from_an_idle_worker() {
    let hold = Hold::new();
    let held = hold.clone();
    let engine = ExecuteEngine::builder("pushes")
        .capacity(8)
        .processor(move |&client: &&str, (): ()| {
            if client == "slow" {
                held.here();
            }
            Ok(())
        })
        .build();
    let (pushes, tree) = (engine.handle(), started(engine));
    let producer = pushes.clone();
    let flood = background(move || while producer.submit("slow", ()).is_ok() {});
    eventually(|| (pushes.status().totals.pending == 8).then_some(()));
    (0..100).for_each(|_| pushes.submit_timeout("healthy", (), PATIENCE).unwrap());
    assert!(pushes.status().totals.pending <= 9);
    hold.release();
    tree.stop().unwrap();
    flood.join();
}
