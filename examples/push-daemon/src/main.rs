//! Changes three services many times, and checks that every live client ends on the last version.

mod client;
mod pipeline;

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Parser, value_parser};
use creel::ServiceHandle;

use client::Receipt;
use pipeline::{Change, Client, ServiceName, Subscribe};

const SERVICES: [ServiceName; 3] = ["orders", "payments", "users"];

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

/// What the clients say that they have received.
#[derive(Default)]
struct Holdings {
    versions: HashMap<(Client, String), u32>,
    pushes: u64,
}

impl Holdings {
    fn note(&mut self, (client, service, version): Receipt) {
        self.versions.insert((client, service), version);
        self.pushes += 1;
    }

    fn all_hold(&self, last: u32, clients: &[Client]) -> bool {
        let current = self.versions.values().filter(|&&version| version == last);
        current.count() == clients.len() * SERVICES.len()
    }

    fn wait(&mut self, from: &Receiver<Receipt>, last: u32, live: &[Client]) -> anyhow::Result<()> {
        while !self.all_hold(last, live) {
            self.note(from.recv_timeout(Duration::from_secs(30)).context("no push came")?);
        }
        Ok(())
    }
}

fn main() -> anyhow::Result<()> {
    let Args { clients, changes: last } = Args::parse();
    let (tree, events) = pipeline::build(client::send);
    let daemon = ServiceHandle::new(tree);
    daemon.init()?;
    daemon.start()?;
    let subscribe = |client| events.post_all(SERVICES.map(|service| Subscribe(service, client)));

    let (receipts, received) = mpsc::channel();
    let spawn = |misses| client::spawn(receipts.clone(), misses);
    let flaky = spawn(Some(last))?;
    let (never_accepts, dead) = client::listen()?;
    eprintln!("flaky client: {flaky}\ndead client: {dead}");
    let mut live = (0..clients).map(|_| spawn(None)).collect::<Result<Vec<_>, _>>()?;
    live.push(flaky);
    live.iter().copied().chain([dead]).try_for_each(subscribe)?;

    let mut holdings = Holdings::default();
    (0..last).try_for_each(|_| events.post_all(SERVICES.map(Change)))?;
    holdings.wait(&received, last, &live)?;
    let late = spawn(None)?;
    live.push(late);
    subscribe(late)?;
    holdings.wait(&received, last, &live)?;

    // A stop finishes accepted work, so it would wait out the timeouts of a client that hangs.
    eprintln!("the live clients are up to date; closing the dead client's port");
    drop(never_accepts);
    daemon.stop()?;

    received.try_iter().for_each(|receipt| holdings.note(receipt));
    println!("changes made: {}", u64::from(last) * SERVICES.len() as u64);
    println!("pushes sent: {}", holdings.pushes);
    ensure!(holdings.all_hold(last, &live), "a client went back to an older version");
    println!("all {} live clients hold the last version ({last}) of every service", live.len());
    Ok(())
}
