//! Copies rows from one store to another, with the SwapMaster pattern of a data-exchange tool.

mod master;
mod staged;
mod store;
mod text;

use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use creel::ServiceHandle;

use master::{Export, Import, Start};
use store::Location;

/// Copies rows between JSON Lines (.jsonl) and SQLite (.sqlite), in any pairing.
#[derive(Parser)]
struct Args {
    /// The table to read or write, in a SQLite store
    #[arg(long, value_name = "NAME", default_value = "data")]
    table: String,
    /// Accept a TO that exists. Of a SQLite database only the one table is replaced
    #[arg(long)]
    overwrite: bool,
    /// The store to read
    from: PathBuf,
    /// The store to write
    to: PathBuf,
}

fn run(Args { table, overwrite, from, to }: Args) -> Result<u64> {
    let (from, to) = (Location::new(from, &table)?, Location::new(to, &table)?);
    let source = from.path.canonicalize().with_context(|| format!("cannot read {from}"))?;
    ensure!(to.path.canonicalize().ok() != Some(source), "{from} and {to} are the same file");
    if to.path.is_symlink() {
        to.path.metadata().with_context(|| format!("{to} is a link that leads to no file"))?;
    }
    ensure!(overwrite || !to.exists(), "{to} exists; pass --overwrite to replace it");

    let (report, outcome) = mpsc::channel();
    let (master, events) = master::build(report)?;

    // Three types, one order: `Start` finds the plan that the other two have made.
    events.post(Export(from))?;
    events.post(Import { to, overwrite })?;
    events.post(Start)?;

    ServiceHandle::new(master).run()?;
    outcome.try_recv().context("interrupted before the copy began")?
}

fn main() -> ExitCode {
    let (message, code) = match run(Args::parse()) {
        Ok(1) => ("copied 1 row".to_owned(), ExitCode::SUCCESS),
        Ok(rows) => (format!("copied {rows} rows"), ExitCode::SUCCESS),
        Err(error) => (format!("error: {error:#}"), ExitCode::FAILURE),
    };
    // A closed standard error does not change the outcome.
    let _ = writeln!(stderr(), "{message}");
    code
}
