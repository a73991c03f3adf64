//! Timers, machines and delayed tasks that are not due at a stop.

use std::time::Duration;

use anyhow::bail;
use creel::testkit::Simulation;
use creel::{
    AsyncDispatcher, Deadlines, DelayBuilder, DelayEngine, DispatcherHandle, EventContext, Phase,
    RetryPolicy, Router, Table, To,
};

use crate::support::*;

#[test]
fn timers_that_are_not_due_are_counted_and_are_no_failure() {
    let dispatcher = AsyncDispatcher::new("e");
    let events = dispatcher.handle();
    events.on(|_: &char, _| bail!("fired"));
    let sim = Simulation::new(dispatcher).started().unwrap();
    events.post_after('a', SECOND).unwrap();
    events.post_every(SECOND, || 'b').unwrap();
    sim.stop().unwrap();
    let (totals, timers) = (events.status().totals, events.status().timers);
    assert_eq!([totals.accepted, totals.cancelled, totals.finished, timers], [2, 2, 0, 0]);
}

#[test]
fn a_callback_gets_timers_with_their_remaining_time_also_those_set_during_the_stop() {
    let saved = Log::<(char, Duration)>::new();
    let log = saved.clone();
    let dispatcher = AsyncDispatcher::builder("e")
        .on_unfinished_timer(move |event: char, left| log.save((event, left)))
        .build();
    let events = dispatcher.handle();
    events.on(|_: &char, _| bail!("fired"));
    events.on(|(): &(), cx| Ok(cx.post_after('h', 2 * SECOND).map(drop)?));
    let [drains, stops] =
        [(Phase::Drain, "d", 3), (Phase::Stop, "s", 4)].map(|(phase, name, s)| {
            let (events, event) = (events.clone(), name.parse::<char>().unwrap());
            hooked(name, phase, move |_| {
                events.post_after(event, s * SECOND)?;
                Ok(if phase == Phase::Drain { events.post(()) } else { Ok(()) }?)
            })
        });
    let sim = Simulation::new(root().with(dispatcher).with(drains).with(stops)).started().unwrap();
    events.post_after('a', 10 * SECOND).unwrap();
    assert!(events.post_after('x', HOUR).unwrap().cancel());
    sim.advance(9 * SECOND);
    sim.stop().unwrap();
    let expected = [('a', 1), ('h', 2), ('d', 3), ('s', 4)];
    assert_eq!(saved.entries(), expected.map(|(event, left)| (event, left * SECOND)));
}

#[test]
fn a_timer_that_its_callback_fails_to_save_fails_the_stop() {
    let builder =
        AsyncDispatcher::builder("e").on_unfinished_timer(|_: char, _| bail!("disk full"));
    let dispatcher = builder.build();
    dispatcher.handle().on(|_: &char, _| Ok(()));
    dispatcher.handle().post_after('a', HOUR).unwrap();
    let sim = Simulation::new(dispatcher).started().unwrap();
    assert_eq!(failures(sim.stop()), [undone("e", 1) + ": `on_unfinished` failed: disk full"]);
}

creel::states! { enum Order { New, Open, Packed, Done } }
struct Next;
struct Expire;
creel::events! { enum OrderEvent { Next, Expire } }
type Orders = Router<u32, Order, OrderEvent, u32>;

/// Machine 1 is open and has 7 s left, machine 2 is packed, and machine 3 is done.
fn three_orders(with: impl FnOnce(Orders) -> Orders) -> (Simulation, DispatcherHandle) {
    let table = Table::<Order, OrderEvent, u32, EventContext>::builder(Order::New)
        .arc::<Next>(Order::New, Order::Open)
        .arc::<Next>(Order::Open, Order::Packed)
        .arc::<Next>(Order::Packed, Order::Done)
        .arc::<Expire>(Order::Open, Order::Done)
        .timeout(Order::Open, 10 * SECOND, || Expire)
        .finals(Order::Done);
    let router =
        Router::new(table.build().unwrap()).create_on::<Next>(|id: &u32, _, _| Ok(id * 10));
    let dispatcher = AsyncDispatcher::new("e");
    let events = dispatcher.handle();
    events.register(with(router));
    let sim = Simulation::new(dispatcher).started().unwrap();
    events.post_all([1, 2, 2, 3, 3, 3].map(|id| To::<u32, OrderEvent>::new(id, Next))).unwrap();
    sim.advance(3 * SECOND);
    (sim, events)
}

#[test]
fn machines_that_are_not_final_are_counted_and_are_no_failure() {
    let (sim, events) = three_orders(|router| router);
    sim.stop().unwrap();
    assert_eq!(events.status().unfinished_machines, 2);
    assert!(sim.status().to_string().contains("unfinished machines 2"), "{}", sim.status());
}

#[test]
fn a_callback_gets_machines_with_their_state_data_and_remaining_timeout() {
    let saved = Log::<(u32, Order, u32, Option<Duration>)>::new();
    let log = saved.clone();
    let (sim, _) = three_orders(|router| {
        router.on_unfinished(move |id, state, data, left| log.save((id, state, data, left)))
    });
    sim.stop().unwrap();
    let mut saved = saved.entries();
    saved.sort_by_key(|machine| machine.0);
    assert_eq!(saved, [(1, Order::Open, 10, Some(7 * SECOND)), (2, Order::Packed, 20, None)]);
}

#[test]
fn machines_that_their_callback_fails_to_save_fail_the_stop() {
    let (sim, _) = three_orders(|router| router.on_unfinished(|_, _, _, _| bail!("disk full")));
    let failures = failures(sim.stop());
    let cause = "accepted work was left undone (items: 2): `on_unfinished` failed: disk full";
    assert!(matches!(&failures[..], [only] if only.ends_with(cause)), "{failures:?}");
}

type Saved = Log<(char, Duration)>;

/// An engine whose task `f` always fails, what it has run, and what it has saved.
fn delay_engine() -> (DelayBuilder<char, ()>, Log<char>, Saved) {
    let (ran, saved) = (Log::new(), Log::new());
    let (runs, saves) = (ran.clone(), saved.clone());
    let builder = DelayEngine::builder("e")
        .processor(move |&key: &char, ()| {
            runs.push(key);
            if key == 'f' { bail!("down") } else { Ok(()) }
        })
        .on_unfinished(move |key, (), left| saves.save((key, left)));
    (builder, ran, saved)
}

#[test]
fn a_stop_runs_early_only_the_tasks_that_fall_due_within_its_budget() {
    for (deadlines, budget) in [(Deadlines::default(), 25), (Deadlines::default().stop(HOUR), 3600)]
    {
        let (builder, ran, saved) = delay_engine();
        let (tasks, in_drain) = (builder.handle(), builder.handle());
        let drains = hooked("drains", Phase::Drain, move |_| {
            in_drain.add('c', (), budget * SECOND - BRIEF)?;
            Ok(in_drain.add('d', (), (budget + 2) * SECOND)?)
        });
        let root = root().with_deadlines(deadlines).with(builder.build()).with(drains);
        let sim = Simulation::new(root).started().unwrap();
        tasks.add('a', (), (budget + 59) * SECOND).unwrap();
        tasks.add('b', (), (budget + 61) * SECOND).unwrap();
        sim.advance(60 * SECOND);
        sim.stop().unwrap();
        let mut ran = ran.entries();
        ran.sort_unstable();
        assert_eq!((ran, sim.now()), (vec!['a', 'c'], 60 * SECOND));
        assert_eq!(saved.entries(), [('b', (budget + 1) * SECOND), ('d', (budget + 2) * SECOND)]);
    }
}

#[test]
fn a_task_that_is_added_while_the_engines_finish_is_held_to_its_delay_too() {
    let ((builder, ran, saved), dispatcher) = (delay_engine(), AsyncDispatcher::new("events"));
    let (tasks, events) = (builder.handle(), dispatcher.handle());
    events.on(move |(): &(), _| {
        tasks.add('a', (), SECOND)?;
        Ok(tasks.add('b', (), HOUR)?)
    });
    let stops = hooked("stops", Phase::Stop, move |_| Ok(events.post(())?));
    let root = root().with(builder.build()).with(dispatcher).with(stops);
    Simulation::new(root).started().unwrap().stop().unwrap();
    assert_eq!((ran.entries(), saved.entries()), (vec!['a'], vec![('b', HOUR)]));
}

#[test]
fn a_later_task_fails_a_stop_that_has_no_callback() {
    let engine = DelayEngine::builder("e").processor(|_: &char, (): &mut ()| bail!("too early"));
    engine.handle().add('a', (), HOUR).unwrap();
    let sim = Simulation::new(engine.build()).started().unwrap();
    assert_eq!(failures(sim.stop()), [undone("e", 1)]);
}

#[test]
fn flush_all_in_a_drain_hook_runs_the_later_tasks() {
    let (builder, ran, saved) = delay_engine();
    let tasks = builder.handle();
    tasks.add('a', (), HOUR).unwrap();
    let drains = hooked("drains", Phase::Drain, move |_| {
        tasks.flush_all();
        Ok(())
    });
    Simulation::new(root().with(builder.build()).with(drains)).started().unwrap().stop().unwrap();
    assert_eq!((ran.entries(), saved.entries()), (vec!['a'], vec![]));
}

#[test]
fn a_retry_gets_its_last_attempt_however_long_its_backoff() {
    let (builder, ran, saved) = delay_engine();
    builder.handle().add('f', (), SECOND).unwrap();
    let engine = builder.retry(RetryPolicy::backoff(HOUR, HOUR)).build();
    let sim = Simulation::new(engine).started().unwrap();
    sim.advance(SECOND);
    sim.stop().unwrap();
    assert_eq!((ran.entries(), saved.entries().len()), (vec!['f', 'f'], 1));
}
