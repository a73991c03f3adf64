//! Threads for boxed jobs. Spawning each contender's closure directly is slow to compile.

use std::{sync::Barrier, thread, time::Instant};

pub type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Runs each job on its own thread, all at once, and tells when the first began.
pub fn together<'a>(jobs: Vec<Job<'a>>) -> Instant {
    let ready = &Barrier::new(jobs.len());
    thread::scope(|scope| {
        let spawn = |job: Job<'a>| {
            scope.spawn(move || {
                ready.wait();
                let start = Instant::now();
                job();
                start
            })
        };
        let threads: Vec<_> = jobs.into_iter().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().expect("a job panicked")).min()
    })
    .expect("at least one job")
}

/// Runs `job` on another thread and `main` on this one, and waits for both.
pub fn beside(job: Job, main: &mut dyn FnMut() -> Instant) -> Instant {
    thread::scope(|scope| {
        scope.spawn(job);
        main()
    })
}
