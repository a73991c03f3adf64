use std::sync::mpsc;

use anyhow::{Result, ensure};
use creel::{CompositeService, Service, ServiceContext, ServiceHandle};

use super::{Case, Timing, started};

pub const CASES: &[(&str, u32, Case)] = &[
    ("add_child, find, children, status and remove", 10_000, children),
    ("listen, and its end", 10_000, listeners),
    ("blocker, blockers, and their end", 10_000, blockers),
    ("spawn", 1_000, threads),
];

/// Hands its context out.
struct Lender(mpsc::Sender<ServiceContext>);

impl Service for Lender {
    fn name(&self) -> &str {
        "lender"
    }

    fn start(&mut self, cx: &ServiceContext) -> Result<()> {
        Ok(self.0.send(cx.clone())?)
    }
}

fn context() -> Result<(ServiceHandle, ServiceContext)> {
    let (lend, lent) = mpsc::channel();
    Ok((started(Lender(lend))?, lent.recv()?))
}

fn children(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let tree = started(CompositeService::new("sweep"))?;
    timing
        .each(0..size, |name| Ok(drop(tree.add_child(CompositeService::new(name.to_string()))?)))?;
    timing.each(0..size, |name| {
        Ok(ensure!(tree.find(&format!("sweep/{name}")).is_some(), "no child"))
    })?;
    timing.beside(|| _ = tree.find("sweep/0"), || tree.status())?;
    let children = timing.whole(|| tree.children());
    timing.each(children, |child| Ok(child.remove()?))?;
    Ok(tree)
}

fn listeners(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (tree, mut added) = (context()?.0, Vec::with_capacity(size as usize));
    timing.each(0..size, |_| Ok(added.push(tree.listen(|_| ()))))?;
    timing.each(added, |subscription| Ok(subscription.remove()))?;
    Ok(tree)
}

fn blockers(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let ((tree, cx), mut added) = (context()?, Vec::with_capacity(size as usize));
    timing.each(0..size, |_| Ok(added.push(cx.blocker("sweep"))))?;
    ensure!(timing.whole(|| tree.blockers()).len() == size as usize, "a blocker has gone");
    timing.each(added, |blocker| Ok(drop(blocker)))?;
    Ok(tree)
}

fn threads(size: u32, timing: &mut Timing) -> Result<ServiceHandle> {
    let (tree, cx) = context()?;
    timing.each(0..size, |_| Ok(cx.spawn("sweep", |_| Ok(()))?))?;
    Ok(tree)
}
