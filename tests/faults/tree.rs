//! Random trees: engines, plain services with threads, composites and supervisors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use creel::{CompositeService, Service, ServiceContext, StopToken, Supervisor};

use crate::case::Case;
use crate::plan::{ENGINES, Kind, Site};
use crate::tracked::Tracked;
use crate::{dispatcher, scheduler, tasks, tenants};

impl Case {
    fn is_planned(&self, site: Site) -> bool {
        self.plan.injections.iter().any(|injection| injection.site == site)
    }

    /// Whether an engine gets an optional callback.
    pub(crate) fn wants(&self, site: Site) -> bool {
        self.is_planned(site) || self.one_in(2)
    }

    /// Whether an engine gets an `on_unfinished` callback.
    pub(crate) fn saves(&self) -> bool {
        self.is_planned(Site::OnUnfinished) || !self.one_in(4)
    }

    /// Whether an engine discards its work at stop.
    pub(crate) fn discards(&self) -> bool {
        self.one_in(6) || (self.is_planned(Site::OnUnfinished) && !self.one_in(3))
    }
}

struct Plain {
    name: String,
    number: usize,
    own: Tracked,
}

impl Plain {
    fn hook(&self, site: Site) -> anyhow::Result<()> {
        let case = self.own.case();
        case.record().hooks[self.number].push(site);
        case.visit(site).map(|()| case.send(1))
    }
}

impl Service for Plain {
    fn name(&self) -> &str {
        &self.name
    }

    fn init(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.hook(Site::Init)
    }

    fn start(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        self.hook(Site::Start)?;
        let case = self.own.case().clone();
        let is_late = case.one_in(2);
        let body = move |token: StopToken| {
            case.visit(Site::Thread)?;
            (0..3).for_each(|_| case.send(2));
            token.wait();
            case.visit(Site::Thread).map(|()| case.send(1))
        };
        let name = format!("{}-thread", self.name);
        Ok(if is_late { cx.spawn_late(name, body) } else { cx.spawn(name, body) }?)
    }

    fn drain(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.hook(Site::Drain)
    }

    fn stop(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.hook(Site::Stop)
    }
}

/// Lets the test see when the root's stop begins, whoever asks for it.
struct Witness(Arc<Case>);

impl Service for Witness {
    fn name(&self) -> &str {
        "witness"
    }

    fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        self.0.record().witness = Some(cx.clone());
        Ok(())
    }
}

pub(crate) fn service(case: &Arc<Case>, kind: Kind) -> Box<dyn Service> {
    // No two have the same name, so a thread's name says whose it is.
    static NUMBER: AtomicUsize = AtomicUsize::new(0);
    let name = format!("{kind:?}{}", NUMBER.fetch_add(1, Ordering::Relaxed));
    let (engine, port) = match kind {
        Kind::Dispatcher => dispatcher::dispatcher(case, name),
        Kind::Execute => tasks::execute(case, name),
        Kind::Delay => tasks::delay(case, name),
        Kind::Monitor => tasks::monitor(case, name),
        Kind::Scheduler => scheduler::scheduler(case, name),
        Kind::House => tenants::house(case, name),
        Kind::Plain => {
            let number = case.change(|record| {
                record.hooks.push(Vec::new());
                record.hooks.len() - 1
            });
            return Box::new(Plain { name, number, own: case.track(Site::DropService) });
        }
        Kind::Supervisor => {
            let own = case.track(Site::DropCallback);
            let kinds = [(); 2].map(|()| any_leaf(case));
            let factory = move || {
                own.case().pass(Site::Factory);
                composite(own.case(), in_any_order(own.case(), "child"), &kinds)
            };
            let supervisor = Supervisor::new(name, factory).backoff(case.moment(), case.moment());
            return Box::new(supervisor.budget(case.pick(3) as u32, Duration::MAX));
        }
    };
    case.record().ports.push(Arc::new(port));
    engine
}

/// A composite whose children are independent at times.
pub(crate) fn in_any_order(case: &Case, name: &str) -> CompositeService {
    let composite = CompositeService::new(name);
    if case.one_in(3) { composite.independent() } else { composite }
}

pub(crate) fn any_leaf(case: &Case) -> Kind {
    ENGINES.get(case.pick(ENGINES.len() + 2)).copied().unwrap_or(Kind::Plain)
}

fn composite(case: &Arc<Case>, parent: CompositeService, kinds: &[Kind]) -> CompositeService {
    let (flat, nested) = kinds.split_at(1 + case.pick(kinds.len()));
    let add = |parent: CompositeService, &kind| parent.with(service(case, kind));
    let parent = flat.iter().fold(parent, add);
    if nested.is_empty() {
        parent
    } else {
        parent.with(composite(case, in_any_order(case, "nested"), nested))
    }
}

/// A tree with the kinds that the plan needs and a few others, in any order.
pub(crate) fn random(case: &Arc<Case>) -> CompositeService {
    let mut kinds = case.plan.kinds.clone();
    kinds.extend((0..=case.pick(2)).map(|_| any_leaf(case)));
    case.record().rng.as_mut().unwrap().shuffle(&mut kinds);
    composite(case, CompositeService::new(&case.name).with(Witness(case.clone())), &kinds)
}
