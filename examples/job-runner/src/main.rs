//! Checksums the files of several folders, with each folder as a group of jobs.

mod checksum;
mod report;
mod runner;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, value_parser};
use creel::{CompositeService, GroupLimits, Mode, Scheduler};

use crate::runner::Runner;

/// Prints the SHA-256 sum of each file in the folders, as sha256sum does.
#[derive(Parser)]
struct Flags {
    /// PARA: each folder is a group, and they take turns. FIFO: all files are in one queue.
    #[arg(long, default_value = "PARA")]
    mode: Mode,
    /// How many files are read at once.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..=4096))]
    workers: u16,
    /// How many files of one group are read at once.
    #[arg(long, default_value = "2")]
    per_group: NonZeroUsize,
    /// The folders, or single files.
    #[arg(required = true)]
    folders: Vec<PathBuf>,
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    // Every file is queued at once, so that a large folder does not keep the next from being listed.
    let limits = GroupLimits::default().max_running(flags.per_group.get()).max_queued(usize::MAX);
    let scheduler = Scheduler::builder("jobs")
        .mode(flags.mode)
        .workers(flags.workers.into())
        .capacity(usize::MAX)
        .group_limits(move |_| limits)
        .build();
    let runner = Runner { jobs: scheduler.handle(), mode: flags.mode, folders: flags.folders };
    creel::launch(CompositeService::new("job-runner").with(scheduler).with(runner))
}
