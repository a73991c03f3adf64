use std::sync::Arc;

use creel_engine::{Engine, EngineRef, Executor, LifeCycle, Owned, Plan};

use crate::context::ServiceContext;
use crate::deadlines::Deadlines;
use crate::error::{InvalidChild, MAX_DEPTH};
use crate::node::{Family, Hook, Hooks, Node};
use crate::tree::{Member, Tree};

/// A part of a daemon. The author writes hooks, all optional; the framework owns the state.
///
/// A service's hooks run on the tree's runner threads, each at most once. A service's `init` and
/// `start` run before its children's, and its `drain` and `stop` after theirs. An error or a panic
/// in a hook fails the service, which stops the tree.
#[doc(alias = "AbstractService")]
#[expect(unused_variables, reason = "the defaults do nothing")]
pub trait Service: Send + 'static {
    /// The last part of the service's path: not empty, without `/` or control characters, and
    /// unique among its siblings. It is read once.
    fn name(&self) -> &str;

    /// Opens resources, registers handlers and adds children.
    #[doc(alias = "serviceInit")]
    fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        self.engine().map_or(Ok(()), |engine| check_is_own(&engine, cx))
    }

    /// Begins to work. The whole tree is inited by now.
    #[doc(alias = "serviceStart")]
    fn start(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// Stops taking work in, while every service is still up. It runs only on a started service.
    fn drain(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// Releases resources, after accepted work has ended. It runs exactly if `init` was entered,
    /// even if that failed. The service is dropped afterwards.
    #[doc(alias = "serviceStop")]
    fn stop(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// The deadlines for this service and its descendants. One that is not set is its parent's. It
    /// is read once.
    fn deadlines(&self) -> Deadlines {
        Deadlines::default()
    }

    /// Hands over the children that exist before `init`. It is called once, when the service
    /// joins a tree. Others are added with [`ServiceContext::add_child`].
    fn take_children(&mut self) -> Vec<Box<dyn Service>> {
        Vec::new()
    }

    /// Whether the children may init, start and stop side by side, because none needs another. It is
    /// read once.
    fn has_independent_children(&self) -> bool {
        false
    }

    /// The engine that this service is, for a type that wraps an [`Engine`] to give it a name and
    /// methods of its own. It is read once.
    fn engine(&self) -> Option<EngineRef> {
        None
    }

    /// Hands over work that watches the tree for longer than the service's own hooks could, as a server of
    /// probes does. It is called once, when the service joins a tree.
    fn take_observer(&mut self) -> Option<Observer> {
        None
    }
}

/// Starts work that watches a tree; see [`Service::take_observer`].
///
/// It is called before the tree's first `init` hook, wherever its service stands, and its error fails that
/// service. What it returns is dropped after the tree's last `stop` hook. For a service that comes or goes while
/// the tree runs, that is before the service's own `init`, and after its subtree's stop.
pub type Observer = Box<dyn FnOnce(&ServiceContext) -> anyhow::Result<Box<dyn Send>> + Send>;

impl Service for Box<dyn Service> {
    fn name(&self) -> &str {
        (**self).name()
    }

    fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        (**self).init(cx)
    }

    fn start(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        (**self).start(cx)
    }

    fn drain(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        (**self).drain(cx)
    }

    fn stop(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        (**self).stop(cx)
    }

    fn deadlines(&self) -> Deadlines {
        (**self).deadlines()
    }

    fn take_children(&mut self) -> Vec<Box<dyn Service>> {
        (**self).take_children()
    }

    fn has_independent_children(&self) -> bool {
        (**self).has_independent_children()
    }

    fn engine(&self) -> Option<EngineRef> {
        (**self).engine()
    }

    fn take_observer(&mut self) -> Option<Observer> {
        (**self).take_observer()
    }
}

impl<P: Plan> Service for Engine<P> {
    fn name(&self) -> &str {
        Engine::name(self)
    }

    fn engine(&self) -> Option<EngineRef> {
        Some(self.engine_ref())
    }
}

impl<E: Executor> Service for Owned<E> {
    fn name(&self) -> &str {
        self.parts().identity.name()
    }

    fn engine(&self) -> Option<EngineRef> {
        Some(self.engine_ref())
    }
}

/// For the `init` hook of an engine. An engine that is hidden inside another service never starts.
pub fn check_is_own(engine: &EngineRef, cx: &ServiceContext) -> anyhow::Result<()> {
    let engine = LifeCycle::new(engine.clone());
    let owner = engine.parts().identity.owner();
    let is_own =
        owner.is_some_and(|owner| std::ptr::addr_eq(Arc::as_ptr(&owner), Arc::as_ptr(&cx.0.node)));
    anyhow::ensure!(
        is_own,
        "add `{}` as a child; do not call its hooks",
        engine.parts().identity.name()
    );
    Ok(())
}

/// A service in a tree, as the runner calls it.
struct ServiceHooks<S> {
    service: S,
    tree: Arc<Tree>,
    /// Made for the first hook. It holds the node, which holds these hooks until the stop that follows every `init`.
    cx: Option<ServiceContext>,
}

impl<S: Service> Hooks for ServiceHooks<S> {
    fn call(&mut self, hook: Hook, node: &Arc<Node>) -> anyhow::Result<()> {
        let cx = self.cx.get_or_insert_with(|| {
            ServiceContext(Member { tree: self.tree.clone(), node: node.clone() })
        });
        match hook {
            Hook::Init => self.service.init(cx),
            Hook::Start => self.service.start(cx),
            Hook::Drain => self.service.drain(cx),
            Hook::Stop => self.service.stop(cx),
        }
    }
}

/// Makes nodes of a service and the children that it already has, which runs user code. The first
/// thing that is wrong with them goes to `defect`.
pub(crate) fn build_node(
    tree: &Arc<Tree>,
    family: Arc<Family>,
    mut service: impl Service,
    defect: &mut Option<InvalidChild>,
) -> Arc<Node> {
    let name: Arc<str> = service.name().into();
    let too_deep = family.depth > MAX_DEPTH;
    if too_deep {
        defect.get_or_insert_with(|| InvalidChild::TooDeep(name.to_string()));
    } else if name.is_empty() || name.contains(|c: char| c == '/' || c.is_control()) {
        defect.get_or_insert_with(|| InvalidChild::Name(name.to_string()));
    }
    let children = if too_deep { Vec::new() } else { service.take_children() };
    let (engine, deadlines) = (service.engine().map(LifeCycle::new), service.deadlines());
    let has_independent_children = service.has_independent_children();
    let observer = service.take_observer();
    let hooks = Box::new(ServiceHooks { service, tree: tree.clone(), cx: None });
    let node = Node::new(family, name, deadlines, hooks);
    if has_independent_children {
        node.record.lock().extras().has_independent_children = true;
    }
    if let Some(engine) = engine {
        let owner = Arc::downgrade(&node);
        engine.parts().identity.attach(&tree.runtime, node.path(), owner);
        node.record.lock().extras().engine = Some(engine);
        tree.take_note_of(&node);
    }
    if let Some(observer) = observer {
        let own = tree.clone();
        let start = move |node: &Arc<Node>| {
            observer(&ServiceContext(Member { tree: own, node: node.clone() }))
        };
        node.record.lock().extras().start_observer = Some(Box::new(start));
        tree.take_note_of(&node);
    }
    if !children.is_empty() {
        let family = Family::below(&node);
        for child in children {
            let child = build_node(tree, family.clone(), child, defect);
            let added = node.record.lock().extras().children.add(&child);
            *defect = defect.take().or(added.err());
        }
    }
    node
}
