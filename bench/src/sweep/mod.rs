//! Each public call at a usual size and at ten times that, to show what grows faster than its job.

mod dispatcher;
mod keyed;
mod scheduler;
mod services;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use creel::{Service, ServiceHandle};

use crate::harness::{Figures, Row, Target::AtMost, Unit, meters::Heap};

/// How long an engine is given to notice that it is idle, and to give memory back.
const SETTLE: Duration = Duration::from_millis(400);
const HOUR: Duration = Duration::from_secs(3600);

/// Makes calls over so many items, and returns its tree still running, with none of those items left.
type Case = fn(u32, &mut Timing) -> Result<ServiceHandle>;

pub fn rows() -> Vec<Row> {
    let cases = [dispatcher::CASES, keyed::CASES, scheduler::CASES, services::CASES].concat();
    cases.into_iter().map(|(name, size, case)| row(name, size, case)).collect()
}

fn row(name: &str, size: u32, case: Case) -> Row {
    Row::counted(format!("sweep: {name}, {size}"))
        .figure("time for each item", Unit::Seconds)
        // A quadratic call shows as 10. Caches account for up to 4.
        .figure("times that at tenfold size", Unit::Number)
        .limit(AtMost(5.0))
        .figure("longest stall", Unit::Seconds)
        .figure("longest stall at tenfold size", Unit::Seconds)
        .figure("held afterwards at tenfold size", Unit::Bytes)
        .creel(move || compare(size, case))
}

fn compare(size: u32, case: Case) -> Figures {
    let ([each, stall, _], [larger_each, larger_stall, held]) =
        (measure(size, case)?, measure(10 * size, case)?);
    Ok(vec![each, larger_each / each, stall, larger_stall, held])
}

fn measure(size: u32, case: Case) -> Result<[f64; 3]> {
    let (mut timing, heap) = (Timing::default(), Heap::watch());
    let tree = case(size, &mut timing)?;
    thread::sleep(SETTLE);
    let held = heap.growth();
    tree.stop()?;
    Ok([timing.total.as_secs_f64() / f64::from(size), timing.longest_stall.as_secs_f64(), held])
}

#[derive(Default)]
struct Timing {
    total: Duration,
    longest_stall: Duration,
}

impl Timing {
    /// Times a call for each item. The slowest one is a stall.
    fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut call: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        for item in items {
            let start = Instant::now();
            call(item)?;
            let took = start.elapsed();
            self.total += took;
            self.longest_stall = self.longest_stall.max(took);
        }
        Ok(())
    }

    /// Times one call over all items, which is no stall.
    fn whole<R>(&mut self, call: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let answer = call();
        self.total += start.elapsed();
        answer
    }

    /// As [`whole`](Self::whole), while another thread repeats `small`. The slowest of those is a stall.
    fn beside<R>(&mut self, small: impl Fn() + Sync, call: impl FnOnce() -> R) -> Result<R> {
        let (has_begun, has_ended) = (AtomicBool::new(false), AtomicBool::new(false));
        let mut others = Self::default();
        let answer = thread::scope(|scope| {
            let repeating = scope.spawn(|| {
                has_begun.store(true, Relaxed);
                others.each((0..).take_while(|_: &u64| !has_ended.load(Relaxed)), |_| Ok(small()))
            });
            while !has_begun.load(Relaxed) {
                thread::yield_now();
            }
            let answer = self.whole(call);
            has_ended.store(true, Relaxed);
            repeating.join().expect("the small call panicked").map(|()| answer)
        });
        self.longest_stall = self.longest_stall.max(others.longest_stall);
        answer
    }
}

fn started(service: impl Service) -> Result<ServiceHandle> {
    let tree = ServiceHandle::new(service);
    tree.init()?;
    tree.start()?;
    Ok(tree)
}
