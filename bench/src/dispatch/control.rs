//! The calls around the events: `flush`, `status`, and starting and stopping.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use creel::{DispatcherHandle, ServiceHandle};

use super::{
    Load, Workload, dispatcher,
    workloads::{Mixed14, Plain, Small},
};
use crate::harness::{Figures, Row, Totals, percentiles};

const SMALL: Plain<Small> = Plain::NEW;
const LIVES: u64 = 200;

pub fn rows() -> Vec<Row> {
    vec![
        Row::latency("flush: after each post").creel(flush_each),
        Row::latency("flush: under a flood").creel(|| under_flood(|_, events| Ok(events.flush()?))),
        Row::latency("status: under a flood").creel(|| {
            under_flood(|root, _| {
                ensure!(root.status().engine.is_some_and(|engine| engine.event_types.len() == 14));
                Ok(())
            })
        }),
        Row::latency("life: start a dispatcher, post once, stop")
            .creel(|| lives(life))
            .peer("a thread and a channel", || lives(life_by_hand)),
    ]
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

fn flush_each() -> Figures {
    let (load, totals) = (Load::new(SMALL, 5_000, 1), Totals::default());
    let (root, events) = dispatcher(|events| SMALL.register(events, &totals))?;
    let once = |index| {
        SMALL.post(&events, index);
        timed(|| Ok(events.flush()?))
    };
    let times = (0..load.posts).map(once).collect::<Result<_>>()?;
    root.stop()?;
    totals.check(load.expected())?;
    percentiles(times)
}

/// Times `call`, now and then, while another thread posts 14 types as fast as it can.
fn under_flood(call: impl Fn(&ServiceHandle, &DispatcherHandle) -> Result<()>) -> Figures {
    let (totals, enough) = (Totals::default(), AtomicBool::new(false));
    let (root, events) = dispatcher(|events| Mixed14.register(events, &totals))?;
    let flood =
        || (0..).take_while(|_| !enough.load(Relaxed)).map(|i| Mixed14.post(&events, i)).count();
    let once = |_| {
        thread::sleep(Duration::from_micros(200));
        timed(|| call(&root, &events))
    };
    let (times, posts) = thread::scope(|scope| {
        let poster = scope.spawn(flood);
        let times: Result<_> = (0..200).map(once).collect();
        enough.store(true, Relaxed);
        (times, poster.join().expect("the poster panicked"))
    });
    root.stop()?;
    totals.check(Load::new(Mixed14, posts as u64, 1).expected())?;
    percentiles(times?)
}

fn lives(life: fn(u64, &Totals) -> Result<()>) -> Figures {
    let totals = Totals::default();
    let times = (0..LIVES).map(|index| timed(|| life(index, &totals))).collect::<Result<_>>()?;
    totals.check(Load::new(SMALL, LIVES, 1).expected())?;
    percentiles(times)
}

fn life(index: u64, totals: &Totals) -> Result<()> {
    let (root, events) = dispatcher(|events| SMALL.register(events, totals))?;
    SMALL.post(&events, index);
    Ok(root.stop()?)
}

fn life_by_hand(index: u64, totals: &Totals) -> Result<()> {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let mut tally = totals.tally();
    let thread =
        thread::spawn(move || receiver.iter().for_each(|e| SMALL.handle(&e, &mut tally, drop)));
    sender.send(SMALL.event(index))?;
    drop(sender);
    thread.join().expect("the loop panicked");
    Ok(())
}
