use std::any::type_name;
use std::sync::Arc;

use creel_core::sync::Mutex;
use derive_where::derive_where;

use crate::context::ServiceContext;
use crate::error::ServiceError;
use crate::node::Life;

/// A value that one service has only after its `init`, such as a bound port, for later services to
/// use. It is cheap to clone.
///
/// The value is there until its provider stops. A provider that is rebuilt sets it again.
///
/// ```
/// use std::net::TcpListener;
///
/// use creel::{CompositeService, Provided, Service, ServiceContext, ServiceHandle};
///
/// struct Listener(Provided<u16>, Option<TcpListener>);
/// struct Announcer(Provided<u16>);
///
/// impl Service for Listener {
///     fn name(&self) -> &str {
///         "listener"
///     }
///
///     fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
///         let socket = self.1.insert(TcpListener::bind("127.0.0.1:0")?);
///         Ok(self.0.set(cx, socket.local_addr()?.port()))
///     }
/// }
///
/// impl Service for Announcer {
///     fn name(&self) -> &str {
///         "announcer"
///     }
///
///     fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
///         Ok(println!("listening on port {}", self.0.get(cx)?))
///     }
/// }
///
/// let port = Provided::by("listener");
/// let app = CompositeService::new("app").with(Listener(port.clone(), None)).with(Announcer(port));
/// ServiceHandle::new(app).init()?;
/// # anyhow::Ok(())
/// ```
#[derive_where(Clone, Debug)]
pub struct Provided<T> {
    provider: Arc<str>,
    /// The value is behind an `Arc`, to be cloned and dropped outside the lock.
    #[derive_where(skip(Debug))]
    value: Arc<Mutex<Option<Arc<T>>>>,
}

/// Takes one value away again, unless another has replaced it.
struct Withdraw<T>(Provided<T>, Arc<T>);

impl<T> Drop for Withdraw<T> {
    fn drop(&mut self) {
        self.0.value.lock().take_if(|value| Arc::ptr_eq(value, &self.1));
    }
}

impl<T: Clone + Send + Sync + 'static> Provided<T> {
    /// A value that the service with this name will set. The name is for the error of asking too early.
    pub fn by(provider: &str) -> Self {
        Self { provider: provider.into(), value: Arc::default() }
    }

    /// Sets the value, until the service of `cx` stops. After that stop it does nothing.
    pub fn set(&self, cx: &ServiceContext, value: T) {
        let withdraw = Withdraw(self.clone(), Arc::new(value));
        let mut record = cx.0.node.record.lock();
        if record.life < Life::Joined {
            // The earlier value's own `Withdraw` still holds it, so it is not dropped under the lock.
            *self.value.lock() = Some(withdraw.1.clone());
            let key = Arc::as_ptr(&self.value).addr();
            let earlier = record.extras().provided.insert(key, Box::new(withdraw));
            drop((record, earlier));
        }
    }

    /// The value. Before its provider has set it, or after that has stopped, the error names both services.
    pub fn get(&self, cx: &ServiceContext) -> Result<T, ServiceError> {
        let value = self.value.lock().clone();
        value.as_deref().cloned().ok_or_else(|| ServiceError::NotProvided {
            path: cx.path(),
            provider: self.provider.to_string(),
            value_type: type_name::<T>(),
        })
    }
}
