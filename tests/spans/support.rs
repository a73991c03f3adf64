//! A global subscriber that reports to each test what happens in that test's spans.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use creel::testkit::Simulation;
use creel::{DispatcherHandle, Service, ServiceContext};
use tracing::span::Id;
use tracing::{Event, Span, Subscriber, field::Field};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::common::{Log, started};

pub(crate) const NOW: Duration = Duration::ZERO;
pub(crate) const SOON: Duration = Duration::from_millis(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) type Fields = BTreeMap<&'static str, String>;

/// What the subscriber has seen of one span.
#[derive(Clone)]
pub(crate) struct Watch {
    name: &'static str,
    pub events: Log<Fields>,
    /// Has "closed", and "follows NAME".
    pub life: Log,
    /// Runs in `on_event` with "event", and in `on_close` with "close".
    hook: Arc<dyn Fn(&str) + Send + Sync>,
}

static OPEN: Mutex<BTreeMap<u64, Watch>> = Mutex::new(BTreeMap::new());

fn watch(id: &Id) -> Option<Watch> {
    OPEN.lock().unwrap().get(&id.into_u64()).cloned()
}

struct Watcher;

impl<S: Subscriber> Layer<S> for Watcher {
    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let current = cx.current_span();
        let Some(watch) = event.parent().or(current.id()).and_then(watch) else { return };
        let mut fields = Fields::from([("target", event.metadata().target().to_owned())]);
        event.record(&mut |field: &Field, value: &dyn Debug| {
            fields.insert(field.name(), format!("{value:?}").trim_matches('"').to_owned());
        });
        watch.events.push(fields);
        (watch.hook)("event");
    }

    fn on_follows_from(&self, span: &Id, follows: &Id, _: Context<'_, S>) {
        watch(span).unwrap().life.push(format!("follows {}", watch(follows).unwrap().name));
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        let Some(watch) = OPEN.lock().unwrap().remove(&id.into_u64()) else { return };
        (watch.hook)("close");
        watch.life.push("closed");
    }
}

pub(crate) fn hooked(
    name: &'static str,
    hook: impl Fn(&str) + Send + Sync + 'static,
) -> (Span, Watch) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Watcher))
            .unwrap();
    });
    let span = tracing::info_span!(parent: None, "request");
    let watch = Watch { name, events: Log::new(), life: Log::new(), hook: Arc::new(hook) };
    OPEN.lock().unwrap().insert(span.id().unwrap().into_u64(), watch.clone());
    (span, watch)
}

/// Calls `submit` in a new span, which then only creel can keep open.
pub(crate) fn within<T>(name: &'static str, submit: impl FnOnce() -> T) -> (T, Watch) {
    let (span, watch) = hooked(name, |_| ());
    (span.in_scope(submit), watch)
}

/// The name of the current span.
pub(crate) fn here() -> &'static str {
    Span::current().id().as_ref().and_then(watch).map_or("none", |watch| watch.name)
}

impl Watch {
    pub(crate) fn is_closed(&self) -> bool {
        self.life.entries().iter().any(|entry| entry == "closed")
    }

    /// Waits for an event in this span whose message has `text`.
    pub(crate) fn warning(&self, text: &str) -> Fields {
        let matches = |fields: &Fields| fields["message"].contains(text);
        let events = self.events.wait_until(|events| events.iter().any(matches));
        let fields = events.into_iter().find(matches).unwrap();
        assert_eq!(fields["target"], "creel");
        fields
    }
}

/// Runs `service` until `seen` has as many entries as `expected`, and compares them.
pub(crate) fn expect(simulated: bool, service: impl Service, seen: &Log, expected: &[&str]) {
    if simulated {
        let simulation = Simulation::new(service).started().unwrap();
        simulation.advance(HOUR);
        simulation.stop().unwrap();
    } else {
        let tree = started(service);
        seen.wait_until(|seen| seen.len() >= expected.len());
        tree.stop().unwrap();
    }
    assert_eq!(seen.entries(), expected, "simulated: {simulated}");
}

pub(crate) struct Charge(pub u32);

/// A service whose handler fails on `Charge(13)`.
#[derive(Clone)]
pub(crate) struct Billing(pub DispatcherHandle, pub Log);

impl Service for Billing {
    fn name(&self) -> &str {
        "billing"
    }

    fn init(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        let seen = self.1.clone();
        self.0.on(move |Charge(amount): &Charge, _| {
            anyhow::ensure!(*amount != 13, "unlucky");
            seen.save(format!("{amount} {}", here()))
        });
        Ok(())
    }
}

pub(crate) mod door {
    use creel::{EventContext, Router, Table, To};

    use super::*;

    creel::states! { pub(crate) enum Door { Shut, Open, Gone } }
    pub(crate) struct Knock;
    pub(crate) struct Push;
    pub(crate) struct Lapse;
    creel::events! { pub(crate) enum DoorEvent { Knock, Push, Lapse } }
    pub(crate) type ToDoor = To<u32, DoorEvent>;

    /// A `Knock` makes a door, and waits until a `Push` has opened it. An open door lapses.
    pub(crate) fn register(events: &DispatcherHandle, seen: &Log, timeout: Duration) {
        let (knocks, pushes, lapses) = (seen.clone(), seen.clone(), seen.clone());
        let table = Table::<Door, DoorEvent, (), EventContext>::builder(Door::Shut)
            .postpone::<Knock>(Door::Shut)
            .on::<Push>(Door::Shut, Door::Open, move |_, _, _| {
                pushes.save(format!("push {}", here()))
            })
            .stay::<Knock>(Door::Open, move |_, _, _| knocks.save(format!("knock {}", here())))
            .timeout(Door::Open, timeout, || Lapse)
            .on::<Lapse>(Door::Open, Door::Gone, move |_, _, _| {
                lapses.save(format!("lapse {}", here()))
            })
            .arc::<Lapse>(Door::Shut, Door::Gone)
            .finals(Door::Gone)
            .build()
            .unwrap();
        events.register(Router::new(table).create_on::<Knock>(|_: &u32, _, _| Ok(())));
    }
}
