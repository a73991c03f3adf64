//! How long one event takes: round trips, requests, and bursts between pauses.

use std::{
    mem, thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use creel::Request;
use crossbeam_channel::{Sender, bounded, unbounded};

use super::dispatcher;
use crate::harness::{
    Figures, PATIENCE, Row,
    Target::AtMost,
    Total, Unit,
    meters::{cpu_time, on_one_core},
    percentiles,
};

const CROSSBEAM: &str = "crossbeam";
const TRIPS: u64 = 5_000;
const BURSTS: u64 = 300;
const PAUSE: Duration = Duration::from_micros(200);

pub fn rows() -> Vec<Row> {
    let mut rows = vec![
        Row::new("round trip: post and await a reply")
            .figure("p50", Unit::Seconds)
            .target(CROSSBEAM, AtMost(1.1))
            .figure("p99", Unit::Seconds)
            .target(CROSSBEAM, AtMost(1.1))
            .creel(round_trips::<Creel>)
            .peer(CROSSBEAM, round_trips::<Crossbeam>),
        Row::latency("round trip: request").creel(requests).peer(CROSSBEAM, requests_by_hand),
        Row::latency("one core: round trip")
            .creel(|| on_one_core(round_trips::<Creel>))
            .peer(CROSSBEAM, || on_one_core(round_trips::<Crossbeam>)),
    ];
    rows.extend([2, 10, 100].map(|size| {
        Row::latency(format!("bursts: {size} events and a pause"))
            .figure("CPU per burst", Unit::Seconds)
            .creel(move || bursts::<Creel>(size))
            .peer(CROSSBEAM, move || bursts::<Crossbeam>(size))
    }));
    rows
}

trait Loop {
    /// Has `handler` handle, on another thread, whatever `client` posts.
    fn serve<E: Send + 'static, R>(
        handler: impl FnMut(&E) + Send + 'static,
        client: impl FnOnce(&dyn Fn(E)) -> Result<R>,
    ) -> Result<R>;
}

struct Creel;

impl Loop for Creel {
    fn serve<E: Send + 'static, R>(
        mut handler: impl FnMut(&E) + Send + 'static,
        client: impl FnOnce(&dyn Fn(E)) -> Result<R>,
    ) -> Result<R> {
        let (root, events) = dispatcher(|events| {
            events.on(move |event: &E, _| {
                handler(event);
                Ok(())
            })
        })?;
        let result = client(&|event| events.post(event).unwrap());
        root.stop()?;
        result
    }
}

struct Crossbeam;

impl Loop for Crossbeam {
    fn serve<E: Send + 'static, R>(
        mut handler: impl FnMut(&E) + Send + 'static,
        client: impl FnOnce(&dyn Fn(E)) -> Result<R>,
    ) -> Result<R> {
        let (sender, receiver) = unbounded();
        thread::scope(move |scope| {
            scope.spawn(move || receiver.iter().for_each(|event| handler(&event)));
            client(&|event| sender.send(event).unwrap())
        })
    }
}

/// Times each call of `ask`, which must answer with its question plus one.
fn trips(mut ask: impl FnMut(u64) -> Result<u64>) -> Figures {
    let (mut times, mut total) = (Vec::with_capacity(TRIPS as usize), Total::default());
    for question in 0..TRIPS {
        let start = Instant::now();
        total.add(ask(question)?);
        times.push(start.elapsed());
    }
    total.check(Total::of(1..=TRIPS))?;
    percentiles(times)
}

fn round_trips<L: Loop>() -> Figures {
    let (reply, replies) = bounded(1);
    L::serve(
        move |question: &u64| reply.send(question + 1).unwrap(),
        |post| {
            trips(|question| {
                post(question);
                Ok(replies.recv_timeout(PATIENCE)?)
            })
        },
    )
}

fn requests() -> Figures {
    let (root, events) = dispatcher(|events| {
        events.on(|request: &Request<u64, u64>, _| {
            request.reply(request.query + 1);
            Ok(())
        })
    })?;
    let figures = trips(|question| Ok(events.request(question, PATIENCE)?));
    root.stop()?;
    figures
}

fn requests_by_hand() -> Figures {
    Crossbeam::serve(
        |(question, reply): &(u64, Sender<u64>)| reply.send(question + 1).unwrap(),
        |post| {
            trips(|question| {
                let (reply, answer) = bounded(1);
                post((question, reply));
                Ok(answer.recv_timeout(PATIENCE)?)
            })
        },
    )
}

/// The time from each post to its handler, and the processor time of both threads.
fn bursts<L: Loop>(size: u64) -> Figures {
    let count = BURSTS * size;
    let (mut times, mut total) = (Vec::with_capacity(count as usize), Total::default());
    let (done, outcome) = bounded(1);
    let handler = move |&(index, posted): &(u64, Instant)| {
        times.push(posted.elapsed());
        total.add(index);
        if total.count == count {
            done.send((mem::take(&mut times), total)).unwrap();
        }
    };
    L::serve(handler, |post| {
        let before = cpu_time()?;
        for burst in 0..BURSTS {
            (burst * size..(burst + 1) * size).for_each(|index| post((index, Instant::now())));
            thread::sleep(PAUSE);
        }
        let (times, total) = outcome.recv_timeout(PATIENCE)?;
        let cpu = cpu_time()? - before;
        total.check(Total::of(0..count))?;
        Ok([percentiles(times)?, vec![cpu.as_secs_f64() / BURSTS as f64]].concat())
    })
}
