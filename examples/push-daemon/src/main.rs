//! Changes three services many times, and checks that every live client ends on the last version.

mod client;
mod pipeline;
mod scenario;

use std::fmt::Display;
use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use creel::ServiceHandle;

use scenario::{SERVICES, Scenario};

/// Merges changes into delayed pushes, and sends them to clients on loopback TCP.
#[derive(Parser)]
struct Args {
    /// Sound clients, besides a flaky, a dead and a late one.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(..=100))]
    clients: u32,
    /// Changes to each service.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    changes: u32,
}

/// `eprintln!` panics if standard error is closed or full, and a lost line must not stop a push.
fn log(line: impl Display) {
    let _ = writeln!(stderr(), "{line}");
}

fn run(Args { clients, changes: last }: Args) -> Result<()> {
    let (tree, events) = pipeline::build(client::send);
    let (receipts, received) = crossbeam_channel::unbounded();
    let (finished, outcome) = crossbeam_channel::bounded(1);
    let scenario =
        Scenario { clients, last, events, receipts, received: received.clone(), finished };
    // `run` turns SIGINT and SIGTERM into a stop.
    ServiceHandle::new(tree.with(scenario)).run()?;
    let mut holdings = outcome.try_recv().ok().context("interrupted")?;

    received.try_iter().for_each(|receipt| holdings.note(receipt));
    ensure!(holdings.all_hold(last), "a client went back to an older version");
    let changes = u64::from(last) * SERVICES.len() as u64;
    let (pushes, live) = (holdings.pushes, holdings.live.len());
    writeln!(
        stdout(),
        "changes made: {changes}\npushes sent: {pushes}\n\
        all {live} live clients hold the last version ({last}) of every service"
    )
    .context("cannot write the report")
}

fn main() -> ExitCode {
    let Err(error) = run(Args::parse()) else { return ExitCode::SUCCESS };
    log(format_args!("error: {error:#}"));
    ExitCode::FAILURE
}
