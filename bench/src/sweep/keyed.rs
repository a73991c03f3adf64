use anyhow::{Result, ensure};
use creel::{DelayEngine, DelayHandle, ExecuteEngine, LivelinessMonitor, ServiceHandle};

use super::{Case, HOUR, Timing, started};

pub const CASES: &[(&str, u32, Case)] = &[
    ("ExecuteEngine: submit, key_state and wait_idle", 100_000, execute),
    ("DelayEngine: add, merge, key_state, status and cancel", 100_000, add_and_cancel),
    ("DelayEngine: flush and flush_all", 100_000, flush),
    ("DelayEngine: keys and processor_keys", 100_000, list),
    ("DelayEngine: set_processor and remove_processor", 100_000, processors),
    ("LivelinessMonitor: register, ping, status and unregister", 100_000, monitor),
];

fn execute(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let engine = ExecuteEngine::builder("sweep").processor(|_: &u32, ()| Ok(())).build();
    let (tasks, tree) = (engine.handle(), started(engine)?);
    timing.each(0..size, |key| Ok(tasks.submit(key, ())?))?;
    timing.each(0..size, |key| Ok(_ = tasks.key_state(&key)))?;
    timing.whole(|| tasks.wait_idle())?;
    Ok(tree)
}

/// An engine with so many keys, none of them due.
fn delayed(size: u32, timing: &mut Timing) -> Result<(ServiceHandle, DelayHandle<u32, ()>)> {
    let engine = DelayEngine::builder("sweep").processor(|_: &u32, _: &mut ()| Ok(())).build();
    let (tasks, tree) = (engine.handle(), started(engine)?);
    timing.each(0..size, |key| Ok(tasks.add(key, (), HOUR).map(drop)?))?;
    Ok((tree, tasks))
}

fn add_and_cancel(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (tree, tasks) = delayed(size, timing)?;
    timing.each(0..size, |key| Ok(tasks.add(key, (), HOUR / 2).map(drop)?))?;
    timing.each(0..size, |key| Ok(ensure!(tasks.key_state(&key).is_some(), "a key has gone")))?;
    timing.beside(|| _ = tasks.len(), || tasks.status())?;
    timing.each(0..size, |key| Ok(ensure!(tasks.cancel(&key).is_some(), "a key has gone")))?;
    Ok(tree)
}

fn flush(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (tree, tasks) = delayed(size, &mut Timing::default())?;
    timing.each(0..size / 2, |key| Ok(ensure!(tasks.flush(&key), "a key has gone")))?;
    timing.whole(|| tasks.flush_all());
    timing.whole(|| tasks.wait_idle())?;
    Ok(tree)
}

fn list(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (tree, tasks) = delayed(size, &mut Timing::default())?;
    let listed = timing.whole(|| [tasks.keys(), tasks.processor_keys()].concat());
    ensure!(listed.len() == size as usize, "a key has gone");
    listed.iter().for_each(|key| _ = tasks.cancel(key));
    Ok(tree)
}

fn processors(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (tree, tasks) = delayed(0, timing)?;
    timing.each(0..size, |key| Ok(tasks.set_processor(key, |_, _| Ok(()))))?;
    timing.each(0..size, |key| Ok(_ = tasks.remove_processor(&key)))?;
    Ok(tree)
}

fn monitor(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let monitor = LivelinessMonitor::builder("sweep", HOUR).on_expire(|_: &u32| Ok(())).build();
    let (keys, tree) = (monitor.handle(), started(monitor)?);
    timing.each(0..size, |key| Ok(keys.register(key)?))?;
    timing.each((0..size).chain(0..size), |key| Ok(ensure!(keys.ping(&key), "a key has gone")))?;
    timing.beside(|| _ = keys.ping(&0), || keys.status())?;
    timing.each(0..size, |key| Ok(ensure!(keys.unregister(&key), "a key has gone")))?;
    Ok(tree)
}
