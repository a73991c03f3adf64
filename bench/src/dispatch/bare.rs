//! The bare loop: a thread that matches on one enum from a channel.

use std::{sync::mpsc, thread, time::Instant};

use disruptor::{BusySpinWithSpinLoopHint, Producer, build_multi_producer, build_single_producer};

use super::{CAPACITY, Load, Workload};
use crate::harness::{Figures, Tally, Totals};

pub fn crossbeam_unbounded<W: Workload>(load: &Load<W>) -> Figures {
    let (sender, receiver) = crossbeam_channel::unbounded();
    channel(load, move |event| sender.send(event).unwrap(), || receiver.recv().unwrap())
}

pub fn crossbeam_bounded<W: Workload>(load: &Load<W>) -> Figures {
    let (sender, receiver) = crossbeam_channel::bounded(CAPACITY);
    channel(load, move |event| sender.send(event).unwrap(), || receiver.recv().unwrap())
}

pub fn std_mpsc<W: Workload>(load: &Load<W>) -> Figures {
    let (sender, receiver) = mpsc::channel();
    channel(load, move |event| sender.send(event).unwrap(), move || receiver.recv().unwrap())
}

fn channel<W: Workload>(
    load: &Load<W>,
    send: impl Fn(W::Event) + Clone + Send,
    receive: impl Fn() -> W::Event + Send,
) -> Figures {
    let (work, events, totals) = (load.work, load.events(), Totals::default());
    let (mut tally, follow_up) = (totals.tally(), send.clone());
    let start = thread::scope(|scope| {
        scope.spawn(move || {
            for _ in 0..events {
                work.handle(&receive(), &mut tally, &follow_up);
            }
        });
        load.post(|| {
            let send = send.clone();
            move |index| send(work.event(index))
        })
    });
    load.finish(start.elapsed(), &totals)
}

/// Uses the cheaper single-producer ring wherever there is one poster.
pub fn disruptor<W: Workload>(load: &Load<W>) -> Figures {
    let (work, totals) = (load.work, Totals::default());
    let tally = totals.tally();
    let blank = move || work.event(0);
    // The handler tells the time of the last event, so that freeing the ring is not timed.
    let (done, end) = mpsc::channel();
    let last = load.events() as i64 - 1;
    let handle = move |tally: &mut Tally, event: &W::Event, sequence, _| {
        work.handle(event, tally, |_| unreachable!("a handler would deadlock on a full ring"));
        if sequence == last {
            done.send(Instant::now()).unwrap();
        }
    };
    let start = if load.posters == 1 {
        let mut producer = Some(
            build_single_producer(CAPACITY, blank, BusySpinWithSpinLoopHint)
                .handle_events_and_state_with(handle, || tally)
                .build(),
        );
        load.post(|| {
            let mut producer = producer.take().expect("one poster");
            move |index| producer.publish(|slot| *slot = work.event(index))
        })
    } else {
        let producer = build_multi_producer(CAPACITY, blank, BusySpinWithSpinLoopHint)
            .handle_events_and_state_with(handle, || tally)
            .build();
        load.post(|| {
            let mut producer = producer.clone();
            move |index| producer.publish(|slot| *slot = work.event(index))
        })
    };
    load.finish(end.recv()? - start, &totals)
}
