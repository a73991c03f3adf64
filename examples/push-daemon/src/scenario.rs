//! The service that starts the clients and makes the changes, and then stops the tree.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use creel::{DispatcherHandle, Service, ServiceContext, StopToken};
use crossbeam_channel::{Receiver, Sender, select};

use crate::client::{self, Receipt};
use crate::log;
use crate::pipeline::{Change, Client, ServiceName, Subscribe};

pub(crate) const SERVICES: [ServiceName; 3] = ["orders", "payments", "users"];

/// What the clients say that they have received.
#[derive(Default)]
pub(crate) struct Holdings {
    pub(crate) live: Vec<Client>,
    pub(crate) pushes: u64,
    versions: HashMap<(Client, String), u32>,
}

impl Holdings {
    pub(crate) fn note(&mut self, (client, service, version): Receipt) {
        self.versions.insert((client, service), version);
        self.pushes += 1;
    }

    pub(crate) fn all_hold(&self, last: u32) -> bool {
        let current = self.versions.values().filter(|&&version| version == last);
        current.count() == self.live.len() * SERVICES.len()
    }
}

#[derive(Clone)]
pub(crate) struct Scenario {
    pub(crate) clients: u32,
    pub(crate) last: u32,
    pub(crate) events: DispatcherHandle,
    pub(crate) receipts: Sender<Receipt>,
    pub(crate) received: Receiver<Receipt>,
    /// Gets nothing if a stop cuts the scenario short.
    pub(crate) finished: Sender<Holdings>,
}

impl Service for Scenario {
    fn name(&self) -> &str {
        "scenario"
    }

    fn start(&mut self, cx: &ServiceContext) -> Result<()> {
        let (scenario, root) = (self.clone(), cx.root());
        Ok(cx.spawn("scenario", move |stop| {
            scenario.play(&stop)?;
            root.request_stop();
            Ok(())
        })?)
    }
}

impl Scenario {
    fn play(&self, stop: &StopToken) -> Result<()> {
        let spawn = |misses| client::spawn(self.receipts.clone(), misses);
        let subscribe =
            |client| self.events.post_all(SERVICES.map(|service| Subscribe(service, client)));

        let flaky = spawn(Some(self.last))?;
        // Every return closes this port. A stop finishes accepted work, so an open port would make
        // the stop wait out the dead client's timeouts.
        let (_never_accepts, dead) = client::listen()?;
        let mut live = (0..self.clients).map(|_| spawn(None)).collect::<Result<Vec<_>>>()?;
        live.push(flaky);
        live.iter().copied().chain([dead]).try_for_each(subscribe)?;
        log(format_args!("flaky client: {flaky}\ndead client: {dead}"));

        let mut holdings = Holdings { live, ..Holdings::default() };
        for _ in (0..self.last).take_while(|_| !stop.is_fired()) {
            self.events.post_all(SERVICES.map(Change))?;
        }
        if !self.catch_up(&mut holdings, stop)? {
            return Ok(());
        }
        let late = spawn(None)?;
        holdings.live.push(late);
        subscribe(late)?;
        if self.catch_up(&mut holdings, stop)? {
            log("the live clients are up to date; closing the dead client's port");
            self.finished.send(holdings)?;
        }
        Ok(())
    }

    /// Waits until every live client holds the last version (true) or `stop` fires (false).
    fn catch_up(&self, holdings: &mut Holdings, stop: &StopToken) -> Result<bool> {
        while !holdings.all_hold(self.last) {
            select! {
                recv(self.received) -> receipt => holdings.note(receipt?),
                recv(stop.receiver()) -> _ => return Ok(false),
                default(Duration::from_secs(30)) => bail!("no push came"),
            }
        }
        Ok(true)
    }
}
