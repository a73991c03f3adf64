//! The daemon: a registry on a dispatcher, an engine that merges pushes and one that sends them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use creel::{AsyncDispatcher, CompositeService, DelayEngine, DispatcherHandle, ExecuteEngine};

use crate::log;

const DELAY: Duration = Duration::from_millis(50);
const MAX_FAILURES: u32 = 5;

pub(crate) type ServiceName = &'static str;
pub(crate) type Client = SocketAddr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Push {
    pub(crate) service: ServiceName,
    pub(crate) version: u32,
}

pub(crate) struct Change(pub(crate) ServiceName);
pub(crate) struct Subscribe(pub(crate) ServiceName, pub(crate) Client);
struct Due(ServiceName, Audience);
struct Sent(ServiceName, Client, anyhow::Result<()>);

#[derive(Clone)]
enum Audience {
    All,
    Only(BTreeSet<Client>),
}

impl Audience {
    fn merge(&mut self, newer: Audience) {
        match (self, newer) {
            (Audience::Only(clients), Audience::Only(more)) => clients.extend(more),
            (older, _) => *older = Audience::All,
        }
    }

    fn includes(&self, client: &Client) -> bool {
        match self {
            Audience::All => true,
            Audience::Only(clients) => clients.contains(client),
        }
    }
}

#[derive(Default)]
struct Entry {
    version: u32,
    /// Each subscriber, with its failures in a row.
    subscribers: BTreeMap<Client, u32>,
}

/// The tree, and the handle that takes `Change` and `Subscribe`.
pub(crate) fn build(
    send: impl Fn(Client, Push) -> anyhow::Result<()> + Send + Sync + 'static,
) -> (CompositeService, DispatcherHandle) {
    let dispatcher = AsyncDispatcher::new("registry");
    let events = dispatcher.handle();
    let registry = events.local(BTreeMap::<ServiceName, Entry>::new());

    let due = events.clone();
    let delay = DelayEngine::builder("delay")
        .merge(Audience::merge)
        .processor(move |&service, audience| Ok(due.post(Due(service, audience.clone()))?))
        .build();
    let sent = events.clone();
    let sender = ExecuteEngine::builder("sender")
        .processor(move |&client, push: Push| {
            Ok(sent.post(Sent(push.service, client, send(client, push)))?)
        })
        .build();

    let pushes = delay.handle();
    events.on_with(registry, move |registry, &Change(service), _| {
        registry.entry(service).or_default().version += 1;
        Ok(pushes.add(service, Audience::All, DELAY)?)
    });
    let pushes = delay.handle();
    events.on_with(registry, move |registry, &Subscribe(service, client), _| {
        registry.entry(service).or_default().subscribers.insert(client, 0);
        Ok(pushes.add(service, Audience::Only([client].into()), DELAY)?)
    });
    // The version is read only now, so a retry never carries an older one than a push before it.
    let sends = sender.handle();
    events.on_with(registry, move |registry, Due(service, audience), _| {
        let entry = &registry[service];
        for &client in entry.subscribers.keys().filter(|client| audience.includes(client)) {
            sends.submit(client, Push { service, version: entry.version })?;
        }
        Ok(())
    });
    let pushes = delay.handle();
    events.on_with(registry, move |registry, &Sent(service, client, ref outcome), _| {
        let subscribers = &mut registry.entry(service).or_default().subscribers;
        let Some(failures) = subscribers.get_mut(&client) else { return Ok(()) };
        let Err(error) = outcome else {
            *failures = 0;
            return Ok(());
        };
        *failures += 1;
        log(format_args!("push of {service} to {client} failed: {error}"));
        if *failures < MAX_FAILURES {
            pushes.add(service, Audience::Only([client].into()), DELAY * *failures)?;
        } else {
            log(format_args!("dropped {client} from {service}"));
            subscribers.remove(&client);
        }
        Ok(())
    });

    let tree = CompositeService::new("push-daemon").with(dispatcher).with(delay).with(sender);
    (tree, events)
}

#[cfg(test)]
mod tests;
