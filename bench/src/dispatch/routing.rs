//! Events routed by id to one machine each: every machine is made, stepped at random, and ended.

use std::{
    thread,
    time::{Duration, Instant},
};

use creel::{EventContext, Router, Table, To, events, states};
use foldhash::HashMap;

use super::dispatcher;
use crate::harness::{Figures, Row, Total, Totals, commas, pick, rate};
use Phase::*;

const STEPS: u64 = 1_000_000;

states! { enum Phase { New, Running, Done } }

struct Open;
struct Step(u64);
struct Close;
events! { enum Event { Open, Step, Close } }

pub fn rows() -> Vec<Row> {
    let row = |machines| {
        Row::rate(format!("routing: {} machines", commas(machines)))
            .creel(move || with_router(machines))
            .peer("crossbeam, HashMap and match", move || by_hand(machines))
    };
    vec![row(10), row(1_000_000)]
}

fn script(machines: u64) -> impl Iterator<Item = To<u64, Event>> {
    let opens = (0..machines).map(|id| To::new(id, Open));
    let steps = (0..STEPS).map(move |index| To::new(pick(index, machines), Step(index)));
    opens.chain(steps).chain((0..machines).map(|id| To::new(id, Close)))
}

/// Each machine that ends adds its id and the sum of its steps to `totals`.
fn finish(machines: u64, time: Duration, totals: &Totals) -> Figures {
    let sum = (0..machines).sum::<u64>() + (0..STEPS).sum::<u64>();
    totals.check(Total { count: machines, sum })?;
    rate(STEPS + 2 * machines, time)
}

fn with_router(machines: u64) -> Figures {
    let table = Table::<Phase, Event, u64, EventContext>::builder(New)
        .arc::<Open>(New, Running)
        .on::<Step>(Running, Running, |sum, step, _| {
            *sum += step.0;
            Ok(())
        })
        .arc::<Close>(Running, Done)
        .finals(Done)
        .build()?;
    let totals = Totals::default();
    let mut tally = totals.tally();
    let router = Router::new(table).create_on::<Open>(|_, _, _| Ok(0)).on_finish(
        move |id: u64, _, sum, _| {
            tally.add(id + sum);
            Ok(())
        },
    );
    let (root, events) = dispatcher(|events| events.register(router))?;
    let start = Instant::now();
    script(machines).try_for_each(|event| events.post(event))?;
    events.flush()?;
    let time = start.elapsed();
    root.stop()?;
    finish(machines, time, &totals)
}

fn by_hand(machines: u64) -> Figures {
    let totals = Totals::default();
    let mut tally = totals.tally();
    let (sender, receiver) = crossbeam_channel::unbounded();
    let handler = thread::spawn(move || {
        let mut entities = HashMap::default();
        for To { id, event } in receiver {
            match (entities.get_mut(&id), event) {
                (None, Event::Open(_)) => drop(entities.insert(id, (Running, 0))),
                (Some((Running, sum)), Event::Step(step)) => *sum += step.0,
                (Some((Running, sum)), Event::Close(_)) => {
                    tally.add(id + *sum);
                    entities.remove(&id);
                }
                _ => panic!("no arc"),
            }
        }
    });
    let start = Instant::now();
    script(machines).for_each(|event| sender.send(event).unwrap());
    drop(sender);
    handler.join().expect("the loop panicked");
    finish(machines, start.elapsed(), &totals)
}
