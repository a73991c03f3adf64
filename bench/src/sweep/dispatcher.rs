use anyhow::{Result, ensure};
use creel::{
    AsyncDispatcher, DispatcherHandle, EventContext, Machines, Request, Router, ServiceHandle,
    Table, To,
};

use super::{Case, HOUR, Timing, started};

pub const CASES: &[(&str, u32, Case)] = &[
    ("post", 100_000, post),
    ("post_all", 100_000, post_all),
    ("request, ask and flush", 10_000, round_trips),
    ("post_after, status and cancel", 100_000, timers),
    ("on and remove", 10_000, handlers),
    ("local and remove_local", 10_000, locals),
    ("machines: create, postpone, re-arm, ask and evict", 100_000, machines),
];

fn dispatcher() -> Result<(ServiceHandle, DispatcherHandle)> {
    let dispatcher = AsyncDispatcher::new("sweep");
    let events = dispatcher.handle();
    events.on(|_: &u32, _| Ok(()));
    Ok((started(dispatcher)?, events))
}

fn post(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (tree, events) = dispatcher()?;
    timing.each(0..size, |event| Ok(events.post(event)?))?;
    timing.whole(|| events.flush())?;
    Ok(tree)
}

fn post_all(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (tree, events) = dispatcher()?;
    timing.whole(|| events.post_all(0..size))?;
    timing.whole(|| events.flush())?;
    Ok(tree)
}

fn round_trips(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (tree, events) = dispatcher()?;
    events.on(|request: &Request<(), ()>, _| Ok(_ = request.reply(())));
    timing.each(0..size, |_| {
        events.request::<(), ()>((), HOUR)?;
        events.ask(HOUR, |_| ())?;
        Ok(events.flush()?)
    })?;
    Ok(tree)
}

fn timers(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let ((tree, events), mut timers) = (dispatcher()?, Vec::with_capacity(size as usize));
    timing.each(0..size, |event| Ok(timers.push(events.post_after(event, HOUR)?)))?;
    timing.beside(|| _ = events.try_post(0u32), || events.status())?;
    timing.each(timers, |timer| Ok(ensure!(timer.cancel(), "a timer has fired")))?;
    Ok(tree)
}

fn handlers(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let ((tree, events), mut added) = (dispatcher()?, Vec::with_capacity(size as usize));
    timing.each(0..size, |_| Ok(added.push(events.on(|_: &u32, _| Ok(())))))?;
    timing.each(added, |handler| Ok(ensure!(handler.remove(), "a handler has gone")))?;
    timing.whole(|| events.flush())?;
    Ok(tree)
}

fn locals(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let ((tree, events), mut added) = (dispatcher()?, Vec::with_capacity(size as usize));
    timing.each(0..size, |value| Ok(added.push(events.local(value))))?;
    timing.each(added, |local| Ok(ensure!(events.remove_local(local), "a local has gone")))?;
    timing.whole(|| events.flush())?;
    Ok(tree)
}

creel::states! { enum Node { New, Up, Lost } }
struct Join;
struct Beat;
struct Silence;
creel::events! { enum NodeEvent { Join, Beat, Silence } }

fn machines(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let table = Table::<Node, NodeEvent, (), EventContext>::builder(Node::New)
        .postpone::<Beat>(Node::New)
        .arc::<Join>(Node::New, Node::Up)
        .arc::<Beat>(Node::Up, Node::Up)
        .timeout(Node::Up, HOUR, || Silence)
        .arc::<Silence>(Node::Up, Node::Lost)
        .finals(Node::Lost)
        .build()?;
    let ((tree, events), nodes) = (dispatcher()?, Machines::new());
    events.register(Router::new(table).create_on::<Beat>(|_: &u32, _, _| Ok(())).share(&nodes));
    timing.each(0..size, |id| Ok(events.post(To::<u32, NodeEvent>::new(id, Beat))?))?;
    timing.each(0..size, |id| Ok(events.post(To::<u32, NodeEvent>::new(id, Join))?))?;
    timing.beside(|| _ = events.try_post(0u32), || events.status())?;
    let evict_all = move |cx: &mut EventContext| {
        let mut ids = Vec::new();
        nodes.for_each(cx, |&id, _, _| ids.push(id));
        ids.iter().filter(|id| matches!(nodes.evict(cx, id), Ok(Some((Node::Up, ()))))).count()
    };
    ensure!(timing.whole(|| events.ask(HOUR, evict_all))? == size as usize, "a machine is missing");
    Ok(tree)
}
