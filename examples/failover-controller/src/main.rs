//! A daemon that watches shards' heartbeats, and promotes a standby for a shard that falls silent.

mod listener;
mod promoter;
mod shards;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use creel::{AsyncDispatcher, CompositeService, Supervisor};

use crate::listener::Listener;
use crate::promoter::Promoter;

/// Promotes a standby for each shard whose heartbeats stop.
///
/// A heartbeat is a line with the shard's number. SIGUSR1 prints the status tree.
#[derive(Parser)]
struct Flags {
    /// The loopback port for heartbeats; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// How long a shard may be silent, in milliseconds
    #[arg(long, default_value_t = 3000, value_parser = clap::value_parser!(u64).range(1..))]
    silence_ms: u64,
    /// The command that promotes a standby; the shard's number is its last argument
    #[arg(last = true, default_values = ["echo", "promote"])]
    command: Vec<String>,
}

fn main() -> anyhow::Result<ExitCode> {
    let flags = Flags::parse();
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));

    let dispatcher = AsyncDispatcher::new("events");
    let events = dispatcher.handle();

    shards::register(&events, Duration::from_millis(flags.silence_ms))?;

    let listener = Listener::new(flags.port, events.clone());
    let promoter = Promoter { command: flags.command, events };
    let supervisor =
        Supervisor::new("supervisor", move || promoter.clone()).budget(3, Duration::from_secs(60));

    Ok(creel::launch(
        CompositeService::new("controller").with(dispatcher).with(supervisor).with(listener),
    ))
}
