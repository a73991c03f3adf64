//! State that lives on the dispatcher's thread, and so needs no lock.

use std::any::{Any, type_name};
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU64, Ordering};

use derive_where::derive_where;

use crate::consumer::call;
use crate::context::EventContext;
use crate::control::Control;
use crate::handle::DispatcherHandle;
use crate::tenancy::current_tenant;

/// The key to a value that a dispatcher owns, from [`DispatcherHandle::local`].
///
/// Any handler of that dispatcher, and any hook of a machine that it drives, reaches the value as
/// `cx[key]`, or through [`EventContext::with`] to use the context at the same time. Both panic,
/// which fails the handler, for another dispatcher's key and for a value that is in use.
#[derive_where(Clone, Copy, Debug)]
pub struct Local<T> {
    /// Unique in the process, which tells dispatchers' keys apart.
    id: u64,
    index: usize,
    value: PhantomData<fn() -> T>,
}

struct Tagged<T>(u64, T);

impl DispatcherHandle {
    /// Gives the dispatcher a value that its handlers share through `&mut`. It is there for the
    /// events posted from now on, and is dropped when the dispatcher or the service that added it stops.
    pub fn local<T: Send + 'static>(&self, value: T) -> Local<T> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = LAST_ID.fetch_add(1, Ordering::Relaxed);
        let value = Box::new(Tagged(id, value));
        let tenant = current_tenant(&self.shared);
        let mut inbox = self.shared.inbox.lock();
        if self.shared.parts.life.is_closed() || tenant.as_ref().is_some_and(|own| own.is_revoked())
        {
            return Local { id, index: usize::MAX, value: PhantomData };
        }
        let (ever_used, free) = &mut inbox.local_indices;
        let index = free.pop().unwrap_or_else(|| std::mem::replace(ever_used, *ever_used + 1));
        tenant.iter().for_each(|tenant| _ = tenant.added.lock().locals.insert(index));
        inbox.locals.insert(index, (id, tenant));
        inbox.new_locals.push((index, value));
        self.shared.unlock_and_wake(inbox);
        Local { id, index, value: PhantomData }
    }

    /// Drops a value of [`local`](Self::local) once the events posted so far have been handled. False if it
    /// has been removed before, or has ended with its service.
    pub fn remove_local<T>(&self, key: Local<T>) -> bool {
        let mut inbox = self.shared.inbox.lock();
        let is_there = inbox.locals.get(&key.index).is_some_and(|(id, _)| *id == key.id);
        if !is_there || self.shared.parts.life.is_closed() {
            return false;
        }
        let tenant = inbox.locals.remove(&key.index).and_then(|(_, tenant)| tenant);
        tenant.iter().for_each(|tenant| _ = tenant.added.lock().locals.remove(&key.index));
        let index = key.index;
        self.shared.queue_control(inbox, Control::Call(call(move |own| own.drop_local(index))));
        true
    }
}

impl<T: 'static> Local<T> {
    #[inline]
    #[track_caller]
    fn open(self, slot: Option<&mut Box<dyn Any + Send>>) -> &mut T {
        match slot.and_then(|value| value.downcast_mut()) {
            Some(Tagged(id, value)) if *id == self.id => value,
            _ => self.unavailable(),
        }
    }

    #[cold]
    #[track_caller]
    fn unavailable(self) -> ! {
        panic!(
            "the local `{}` is in use, is newer than the event, has ended with its service, or is another dispatcher's",
            type_name::<T>()
        )
    }
}

impl EventContext {
    /// Lends a [`Local`] value together with this context.
    #[inline]
    #[track_caller]
    pub fn with<T: 'static, R>(
        &mut self,
        key: Local<T>,
        work: impl FnOnce(&mut T, &mut EventContext) -> R,
    ) -> R {
        let value = self.cursor.locals.get_mut(key.index).and_then(Option::take);
        // The value goes back after a panic too.
        let mut loan = scopeguard::guard((value, self), |(value, cx)| {
            if value.is_some() {
                cx.cursor.locals[key.index] = value;
            }
        });
        let (value, cx) = &mut *loan;
        work(key.open(value.as_mut()), cx)
    }
}

impl<T: 'static> Index<Local<T>> for EventContext {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, key: Local<T>) -> &T {
        let slot = self.cursor.locals.get(key.index).and_then(Option::as_ref);
        match slot.and_then(|value| value.downcast_ref()) {
            Some(Tagged(id, value)) if *id == key.id => value,
            _ => key.unavailable(),
        }
    }
}

impl<T: 'static> IndexMut<Local<T>> for EventContext {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, key: Local<T>) -> &mut T {
        key.open(self.cursor.locals.get_mut(key.index).and_then(Option::as_mut))
    }
}
