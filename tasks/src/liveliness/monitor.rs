use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::InvalidSetting;
use creel_engine::{LifeCycle, Owned, Pool, Settings};
use creel_service::{Service, ServiceContext};

use super::handle::LivelinessHandle;
use super::plan::{Callbacks, Watchlist};
use crate::key::Key;

/// A service that tells of each key that has stayed silent for its interval, once.
///
/// Intervals count from the monitor's start at the earliest, and nothing expires once a stop has
/// been requested.
///
/// ```
/// # use std::time::Duration;
/// # use creel_service::ServiceHandle;
/// # use creel_tasks::LivelinessMonitor;
/// let monitor = LivelinessMonitor::builder("nodes", Duration::from_secs(600))
///     .on_expire(|node: &u32| Ok(println!("node {node} is lost")))
///     .build();
/// let nodes = monitor.handle();
///
/// let tree = ServiceHandle::new(monitor);
/// tree.init()?;
/// tree.start()?;
/// nodes.register(1)?;
/// assert!(nodes.ping(&1));
/// tree.stop()?;
/// # anyhow::Ok(())
/// ```
#[doc(alias = "AbstractLivelinessMonitor")]
#[must_use = "an engine that is dropped takes no work; give it to a tree"]
pub struct LivelinessMonitor<K: Key>(Owned<Pool<Watchlist<K>>>, Duration);

impl<K: Key> LivelinessMonitor<K> {
    /// Begins a monitor whose keys expire after `interval` without a ping. It needs
    /// [`on_expire`](LivelinessBuilder::on_expire).
    pub fn builder(name: impl Into<String>, interval: Duration) -> LivelinessBuilder<K> {
        let mut settings = Settings::new(1 << 20, 1 << 20);
        (settings.workers, settings.discard_on_stop) = (1, true);
        let monitor = Self(Pool::new(&name.into(), Watchlist::new()), interval);
        LivelinessBuilder {
            monitor,
            settings,
            callbacks: Callbacks { on_expire: None, key_name: None },
        }
        .applied()
    }

    /// A handle to register and ping keys with.
    pub fn handle(&self) -> LivelinessHandle<K> {
        LivelinessHandle { pool: self.0.clone(), interval: self.1 }
    }
}

impl<K: Key> Service for LivelinessMonitor<K> {
    fn name(&self) -> &str {
        self.0.parts.identity.name()
    }

    fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        cx.check_owns(&self.0.parts.identity)
    }

    fn engine(&self) -> Option<LifeCycle> {
        Some(LifeCycle::of(&self.0))
    }
}

impl<K: Key> fmt::Debug for LivelinessMonitor<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LivelinessMonitor").field(&self.0).finish()
    }
}

/// The settings of a [`LivelinessMonitor`]. One that makes no sense makes `init` fail.
#[must_use]
pub struct LivelinessBuilder<K: Key> {
    monitor: LivelinessMonitor<K>,
    settings: Settings,
    callbacks: Callbacks<K>,
}

impl<K: Key> LivelinessBuilder<K> {
    /// Gets each key that expires, in order, on the monitor's thread. The key is unregistered by
    /// then. An error or a panic fails the service.
    pub fn on_expire(
        mut self,
        expire: impl Fn(&K) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.on_expire = Some(Arc::new(expire));
        self.applied()
    }

    /// How many keys may be registered before a new one waits. The default is 1,048,576.
    pub fn capacity(mut self, keys: usize) -> Self {
        self.settings.limits.capacity = keys;
        self.applied()
    }

    /// How many keys above the capacity are taken from those who must not wait, such as
    /// [`on_expire`](Self::on_expire). The default is 1,048,576.
    pub fn headroom(mut self, keys: usize) -> Self {
        self.settings.limits.headroom = keys;
        self.applied()
    }

    /// How long `on_expire` may run before a warning is logged. The default is 5 s.
    pub fn warn_after(mut self, duration: Duration) -> Self {
        self.settings.warn_after = duration;
        self.applied()
    }

    /// Says how to print a key, so that the status, a warning and an overrun name the key of a call.
    pub fn key_name(mut self, name: impl Fn(&K) -> String + Send + Sync + 'static) -> Self {
        self.callbacks.key_name = Some(Arc::new(name));
        self.applied()
    }

    /// The monitor's handle, for its own callbacks to capture.
    pub fn handle(&self) -> LivelinessHandle<K> {
        self.monitor.handle()
    }

    /// The monitor.
    pub fn build(self) -> LivelinessMonitor<K> {
        self.monitor
    }

    /// A handle can be in use before `build`, so the engine gets each setting at once.
    fn applied(self) -> Self {
        let Self { monitor: LivelinessMonitor(pool, interval), settings, callbacks } = &self;
        let checked = InvalidSetting::unless(callbacks.on_expire.is_some(), "on_expire", "given")
            .and(InvalidSetting::unless(!interval.is_zero(), "interval", "longer than zero"));
        pool.configure(*settings, callbacks.clone(), checked);
        self
    }
}

impl<K: Key> fmt::Debug for LivelinessBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LivelinessBuilder").field(&self.monitor).field(&self.settings).finish()
    }
}
