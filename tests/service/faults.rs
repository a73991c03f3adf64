//! Seeded random trees on real threads, with faults in their hooks and callers that race.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use creel::Phase::{Drain, Init, Start, Stop};
use creel::{
    AsyncDispatcher, Service, ServiceContext, ServiceError, ServiceHandle, ServiceState, Status,
    Supervisor,
};
use fastrand::Rng;

use crate::common::{Log, PATIENCE, background};
use crate::probe::Boom;

#[derive(Clone)]
struct World {
    log: Log,
    /// Numbers the services. Each service, handler and thread also holds it, until it is dropped.
    names: Arc<AtomicU64>,
}

impl World {
    fn service(&self, seed: u64, depth: u32) -> Box<dyn Service> {
        let mut random = Rng::with_seed(seed);
        let name = self.names.fetch_add(1, SeqCst).to_string();
        match random.u8(..8) {
            0 => {
                let (dispatcher, world) = (AsyncDispatcher::new(name), self.clone());
                dispatcher.handle().on(move |seed: &u64, cx| world.act(*seed, 0, cx.service()));
                dispatcher.handle().post_all([random.u64(..), random.u64(..)]).unwrap();
                Box::new(dispatcher)
            }
            1 | 2 if depth > 0 => {
                let world = self.clone();
                let factory = move || world.service(random.u64(..), depth - 1);
                Box::new(Supervisor::new(name, factory).backoff(Duration::ZERO, Duration::ZERO))
            }
            _ => {
                let mut probe = self.log.probe(&name).owning(self.names.clone());
                for phase in [Init, Start, Drain, Stop] {
                    let (world, seed) = (self.clone(), random.u64(..));
                    probe = probe.on(phase, move |cx| world.act(seed, depth, cx));
                }
                for _ in 0..random.u32(..=depth) {
                    probe = probe.with(self.service(random.u64(..), depth - 1));
                }
                Box::new(probe)
            }
        }
    }

    fn act(&self, seed: u64, depth: u32, cx: &ServiceContext) -> anyhow::Result<()> {
        let mut random = Rng::with_seed(seed);
        match random.u8(..60) {
            0 => return Err(Boom.into()),
            1 => std::panic::resume_unwind(Box::new("boom")),
            2 => cx.request_stop(),
            3 => cx.fail(Boom),
            4 => cx.handle().remove()?,
            5..9 if depth > 0 => drop(cx.add_child(self.service(random.u64(..), depth - 1))?),
            9..25 => {
                let (world, own) = (self.clone(), cx.clone());
                cx.spawn("actor", move |_| world.act(random.u64(..), depth, &own))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds, stops and removes services from outside the tree.
    fn meddle(&self, tree: &ServiceHandle, mut random: Rng) {
        for _ in 0..random.u8(..6) {
            let mut target = tree.clone();
            while let Some(child) = random.choice(target.children()).filter(|_| random.u8(..4) > 0)
            {
                target = child;
            }
            let outcome = match random.u8(..4) {
                0 => target.stop(),
                1 => target.remove(),
                _ => target.add_child(self.service(random.u64(..), 1)).map(drop),
            };
            let expected = |e| matches!(e, ServiceError::Failed(_) | ServiceError::Stopping { .. });
            assert!(outcome.err().is_none_or(expected));
        }
    }
}

fn all_stopped(status: &Status) -> bool {
    status.state == ServiceState::Stopped && status.children.iter().all(all_stopped)
}

#[test]
fn whatever_fails_the_tree_stops_runs_each_hook_once_and_drops_everything() {
    let cases = std::env::var("CREEL_CASES").map_or(500, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let world = World { log: Log::new(), names: Arc::default() };
        let tree = ServiceHandle::new(world.log.probe("r").with(world.service(seed, 3)));
        let meddlers = [1, 2].map(|n| {
            let (world, tree) = (world.clone(), tree.clone());
            background(move || world.meddle(&tree, Rng::with_seed(seed << 2 | n)))
        });
        let clone = tree.clone();
        let _ = background(move || clone.init().and_then(|()| clone.start())).join();
        meddlers.into_iter().for_each(|meddler| meddler.join());
        tree.request_stop();
        let stopped = tree.wait_timeout(PATIENCE);
        let status = tree.status();
        assert!(!matches!(stopped, Err(ServiceError::Wait(_))), "seed {seed}:\n{status}");
        assert!(all_stopped(&status), "seed {seed}:\n{status}");
        let [inits, starts, drains, stops] = [Init, Start, Drain, Stop].map(|phase| {
            let mut names = world.log.of(phase);
            names.sort();
            assert!(names.is_sorted_by(|a, b| a < b), "seed {seed}: {phase} ran twice");
            names
        });
        assert_eq!(inits, stops, "seed {seed}");
        assert!(starts.iter().all(|name| inits.contains(name)), "seed {seed}");
        assert!(drains.iter().all(|name| starts.contains(name)), "seed {seed}");
        assert_eq!(Arc::strong_count(&world.names), 1, "seed {seed}: something was not dropped");
    }
}
