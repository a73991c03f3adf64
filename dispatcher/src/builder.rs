use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::{Condvar, Mutex};
use creel_core::{Gate, Limits};
use creel_service::{Owned, engine_service};

use crate::DispatcherHandle;
use crate::inbox::{Inbox, Settings, Shared};
use crate::leftovers::{Callbacks, Seat};

/// A service that handles events one at a time, in one order, on a thread of its own.
///
/// Any `Send + 'static` value is an event, and its type says which handlers get it. The tree owns
/// the dispatcher; everything else goes through its [`handle`](Self::handle).
///
/// ```
/// # use creel_dispatcher::AsyncDispatcher;
/// # use creel_service::ServiceHandle;
/// struct Greet(&'static str);
///
/// let dispatcher = AsyncDispatcher::new("events");
/// let events = dispatcher.handle();
/// events.on(|Greet(name): &Greet, _cx| Ok(println!("hello, {name}")));
///
/// let tree = ServiceHandle::new(dispatcher);
/// tree.init()?;
/// tree.start()?;
/// events.post(Greet("world"))?;
/// tree.stop()?;
/// # anyhow::Ok(())
/// ```
pub struct AsyncDispatcher(Owned<Shared>);

impl AsyncDispatcher {
    /// A dispatcher with the default settings.
    pub fn new(name: impl Into<String>) -> Self {
        Self::builder(name).build()
    }

    /// Begins a dispatcher with other settings.
    pub fn builder(name: impl Into<String>) -> DispatcherBuilder {
        let limits = Limits { capacity: 1 << 16, headroom: 1 << 24 };
        let settings = Settings { limits, discard: false, warn_after: Duration::from_secs(5) };
        DispatcherBuilder { name: name.into(), settings, callbacks: Callbacks::default() }
    }

    /// A handle to post events and register handlers with.
    pub fn handle(&self) -> DispatcherHandle {
        DispatcherHandle::new(self.0.clone())
    }
}

engine_service!(AsyncDispatcher);

/// The settings of an [`AsyncDispatcher`]. One that makes no sense makes `init` fail.
#[must_use]
pub struct DispatcherBuilder {
    name: String,
    settings: Settings,
    callbacks: Callbacks,
}

impl DispatcherBuilder {
    /// How many events may be unfinished before posters wait. The default is 65,536.
    pub fn capacity(mut self, events: usize) -> Self {
        self.settings.limits.capacity = events;
        self
    }

    /// How many events above the capacity are taken from those who must not wait, such as handlers.
    /// The default is 16,777,216. Above the capacity, a type's events are also refused before they
    /// take 1 GiB, not counting what they point to.
    pub fn headroom(mut self, events: usize) -> Self {
        self.settings.limits.headroom = events;
        self
    }

    /// How long a handler may run before a warning is logged. The default is 5 s.
    pub fn warn_after(mut self, duration: Duration) -> Self {
        self.settings.warn_after = duration;
        self
    }

    /// Makes a stop leave the queued events undone, instead of handling them. They are counted in
    /// its error, as [`Unfinished`](creel_service::Unfinished).
    pub fn discard_on_stop(mut self) -> Self {
        self.settings.discard = true;
        self
    }

    /// Gets the events of type `E` that a stop leaves undone, in order. Those that a stuck handler's
    /// thread holds come if that handler ever returns.
    pub fn on_unfinished<E: 'static>(mut self, callback: impl FnMut(E) + Send + 'static) -> Self {
        self.callbacks.set(Box::new(callback));
        self
    }

    /// The dispatcher.
    pub fn build(self) -> AsyncDispatcher {
        AsyncDispatcher(Owned(Arc::new(Shared {
            gate: Gate::new(&self.name),
            settings: self.settings,
            inbox: Mutex::new(Inbox::new()).into(),
            wake: Condvar::new(),
            dirty: Default::default(),
            progress: Default::default(),
            seat: Mutex::new(Seat::new(self.callbacks)),
        })))
    }
}

impl fmt::Debug for DispatcherBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DispatcherBuilder").field(&self.name).field(&self.settings).finish()
    }
}
