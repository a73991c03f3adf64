//! `ExecuteEngine`, beside a plain pool and channels sharded by key.

use std::{
    hash::BuildHasher,
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use creel::ExecuteEngine;
use threadpool::ThreadPool;

use crate::harness::{Figures, Row, SharedTotal, Target::AtLeast, Total, pick, rate, started};

pub const WORKERS: usize = 2;
const KEYS: u64 = 1_000;
pub const POOL: &str = "threadpool";
const SHARDS: &str = "sharded channels";

pub fn rows() -> Vec<Row> {
    let row = |name, tasks, slow: Option<u64>, over_shards| {
        let on = |run: Run| move || Work::measure(tasks, slow, run);
        Row::rate(name)
            .target(POOL, AtLeast(2.0))
            .target(SHARDS, AtLeast(over_shards))
            .creel(on(with_engine))
            .peer(POOL, on(with_pool))
            .peer(SHARDS, on(with_shards))
    };
    vec![
        row("execute: tiny tasks", 500_000, None, 1.0),
        row("execute: the other keys, while one takes 1 ms a task", 100_000, Some(0), 2.0),
    ]
}

/// One key's share of the work, on its own cache line.
#[derive(Default)]
#[repr(align(64))]
struct Account {
    tasks: u64,
    seen: SharedTotal,
    finished: OnceLock<Instant>,
}

struct Work {
    tasks: u64,
    slow: Option<u64>,
    accounts: Vec<Account>,
}

/// Submits the work's tasks, returns once all have run, and tells when it began to submit.
type Run = fn(&'static Work) -> Result<Instant>;

impl Work {
    /// The rate of the tasks that are not slow, up to the last of them.
    fn measure(tasks: u64, slow: Option<u64>, run: Run) -> Figures {
        // Leaked, at 64 kB a run, so that no contender pays to clone an `Arc` for each task.
        let accounts = (0..KEYS).map(|_| Account::default()).collect();
        let work = Box::leak(Box::new(Self { tasks, slow, accounts }));
        work.tasks().for_each(|(key, _)| work.accounts[key as usize].tasks += 1);
        let work = &*work;
        let start = run(work)?;

        let (mut total, mut quick, mut end) = (Total::default(), 0, start);
        for (key, account) in (0..).zip(&work.accounts) {
            total.merge(account.seen.take());
            if Some(key) != slow {
                quick += account.tasks;
                end = account.finished.get().map_or(end, |&finished| finished.max(end));
            }
        }
        total.check(Total::of(0..tasks))?;
        rate(quick, end - start)
    }

    fn tasks(&self) -> impl Iterator<Item = (u64, u64)> + use<> {
        (0..self.tasks).map(|task| (pick(task, KEYS), task))
    }

    fn run(&self, key: u64, task: u64) {
        if Some(key) == self.slow {
            thread::sleep(Duration::from_millis(1));
        }
        let account = &self.accounts[key as usize];
        if account.seen.add(task) == account.tasks {
            account.finished.get_or_init(Instant::now);
        }
    }
}

fn with_engine(work: &'static Work) -> Result<Instant> {
    let engine = ExecuteEngine::builder("execute")
        .workers(WORKERS)
        .processor(|&key, task| {
            work.run(key, task);
            Ok(())
        })
        .build();
    let tasks = engine.handle();
    let root = started(engine)?;
    let start = Instant::now();
    work.tasks().try_for_each(|(key, task)| tasks.submit(key, task))?;
    root.stop()?;
    Ok(start)
}

/// It keeps no order within a key, which the others do.
fn with_pool(work: &'static Work) -> Result<Instant> {
    let pool = ThreadPool::new(WORKERS);
    let start = Instant::now();
    work.tasks().for_each(|(key, task)| pool.execute(move || work.run(key, task)));
    pool.join();
    Ok(start)
}

fn with_shards(work: &'static Work) -> Result<Instant> {
    let hasher = foldhash::fast::FixedState::default();
    thread::scope(|scope| {
        let shards = [(); WORKERS].map(|()| {
            let (sender, receiver) = crossbeam_channel::unbounded();
            scope.spawn(move || receiver.iter().for_each(|(key, task)| work.run(key, task)));
            sender
        });
        let start = Instant::now();
        for (key, task) in work.tasks() {
            shards[hasher.hash_one(key) as usize % WORKERS].send((key, task))?;
        }
        Ok(start)
    })
}
