//! What a dispatcher allocates, keeps, and does while idle.

use std::{thread, time::Duration};

use crossbeam_channel::{Receiver, bounded};

use super::{
    CAPACITY, Load, Workload, dispatcher,
    workloads::{Mixed14, Plain, Small, Words},
};
use crate::harness::{
    Figures, Row,
    Target::AtMost,
    Totals, Unit,
    meters::{Heap, wake_ups},
};

/// How long a dispatcher is given to notice that it is idle.
const SETTLE: Duration = Duration::from_millis(500);
/// Long enough to catch a poll once a second.
const WATCH: Duration = Duration::from_millis(1200);

pub fn rows() -> Vec<Row> {
    // Buffers that grow are not an allocation per event. Even a block of 31 events at a time, as in
    // an unbounded channel, would count 32 here.
    let steady = |name| {
        Row::counted(name).figure("allocations per 1,000 events", Unit::Number).limit(AtMost(1.0))
    };
    vec![
        steady("memory: steady state").creel(|| allocations(Plain::<Small>::NEW)),
        steady("memory: steady state, 14 types").creel(|| allocations(Mixed14)),
        Row::counted("memory: a burst of 256-byte events")
            .figure("held at its peak", Unit::Bytes)
            .figure("share held once idle", Unit::Number)
            .limit(AtMost(0.02))
            .figure("wake-ups once idle", Unit::Number)
            .limit(AtMost(0.0))
            .creel(burst),
    ]
}

fn allocations(work: impl Workload) -> Figures {
    let (load, totals) = (Load::new(work, 2_000_000, 1), Totals::default());
    let (root, events) = dispatcher(|events| work.register(events, &totals))?;
    let half = load.posts / 2;
    (0..half).for_each(|index| work.post(&events, index));
    let heap = Heap::watch();
    (half..load.posts).for_each(|index| work.post(&events, index));
    events.flush()?;
    let allocations = heap.allocations();
    root.stop()?;
    totals.check(load.expected())?;
    Ok(vec![allocations * 1000.0 / half as f64])
}

/// Holds the dispatcher up until its sender is dropped.
struct Hold(Receiver<()>);

fn burst() -> Figures {
    let (load, totals) =
        (Load::new(Plain::<Words<32>>::NEW, CAPACITY as u64 - 1, 1), Totals::default());
    let (root, events) = dispatcher(|events| {
        load.work.register(events, &totals);
        events.on(|hold: &Hold, _| {
            hold.0.iter().for_each(drop);
            Ok(())
        })
    })?;
    let (release, hold) = bounded(0);
    let heap = Heap::watch();
    events.post(Hold(hold))?;
    (0..load.posts).for_each(|index| load.work.post(&events, index));
    let peak = heap.growth();
    drop(release);
    events.flush()?;

    thread::sleep(SETTLE);
    let before = wake_ups()?;
    thread::sleep(WATCH);
    let figures = vec![peak, heap.growth() / peak, (wake_ups()? - before) as f64];
    root.stop()?;
    totals.check(load.expected())?;
    Ok(figures)
}
