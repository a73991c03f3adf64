//! A job is killed at the moment when its tasks finish. In most orders that goes well; in some, the
//! kill reaches a task that is committing, and its table has no arc for that.

mod model;
mod node;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::mpsc;

use anyhow::{Context, Result};
use clap::Parser;
use creel::testkit::{Recorder, Recording, Simulation, explore};
use creel::{AsyncDispatcher, CompositeService};

use model::{Job, JobEvent, Kill, Submit, Task, TaskEvent, ToJob};
use node::{Commit, Exited, Flushed, Launch, RUN_TIME};

const SEEDS: u64 = 1_000;

/// Explores the legal orders of a job that is killed as it finishes, and shows the first that fails.
#[derive(Parser)]
struct Args {
    /// Replay this seed only
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Use the corrected table
    #[arg(long)]
    fixed: bool,
}

struct Run {
    events: Recording,
    outcome: Result<()>,
}

fn run(seed: u64, fixed: bool) -> Result<Run> {
    let (master, node) = (AsyncDispatcher::new("master"), AsyncDispatcher::new("node"));
    let events = master.handle();
    let (ended, end) = mpsc::channel();
    events.register(model::jobs()?.on_finish(move |_, state, _, _| Ok(ended.send(state)?)));
    model::register_tasks(&events, &node.handle(), fixed)?;
    node::register(&node.handle(), &events);

    let sim = Simulation::with_seed(CompositeService::new("app").with(master).with(node), seed);
    let recorder = Recorder::builder()
        .routed::<Job, JobEvent>()
        .routed::<Task, TaskEvent>()
        .key(|Launch(task)| format!("{task:?}"))
        .key(|Exited(task)| format!("{task:?}"))
        .key(|Flushed(task)| format!("{task:?}"))
        .key(|Commit(task)| format!("{task:?}"))
        .attach(&sim)?;
    let sim = sim.started()?;

    events.post(ToJob::new(Job(1), Submit))?;
    events.post_after(ToJob::new(Job(1), Kill), RUN_TIME)?;
    sim.advance(2 * RUN_TIME);
    let stopped = sim.stop().map_err(anyhow::Error::from);
    let outcome = stopped.and_then(|()| end.try_recv().map(drop).context("the job never ended"));
    Ok(Run { events: recorder.recording()?, outcome })
}

fn main() -> Result<ExitCode> {
    let Args { seed, fixed } = Args::parse();
    let failing = || explore(0..SEEDS, |seed| run(seed, fixed)?.outcome).err().map(|f| f.seed);
    let (report, code) = match seed.or_else(failing) {
        None => (format!("{SEEDS} seeds passed"), ExitCode::SUCCESS),
        // The same seed gives the same run, so what `explore` found is shown by a replay.
        Some(seed) => {
            let Run { events, outcome } = run(seed, fixed)?;
            let (verdict, code) = match outcome {
                Ok(()) => ("passed".to_owned(), ExitCode::SUCCESS),
                Err(error) => (format!("failed: {error:#}"), ExitCode::FAILURE),
            };
            (format!("seed {seed}\n{events}{verdict}"), code)
        }
    };
    match writeln!(io::stdout(), "{report}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(code),
    }
}
