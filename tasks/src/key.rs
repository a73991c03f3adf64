use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use creel_core::contain;
use creel_engine::Worker;

/// What tasks are ordered and merged by. Every type with these bounds is one.
///
/// An engine hashes, compares and clones keys under its lock, so those must not call the engine.
pub trait Key: Hash + Eq + Clone + Send + 'static {}

impl<K: Hash + Eq + Clone + Send + 'static> Key for K {}

pub(crate) type KeyName<K> = Arc<dyn Fn(&K) -> String + Send + Sync>;

/// Shows the key's name during `work`, if the user has said how to print keys.
#[inline]
pub(crate) fn with_key_name<K, R>(
    worker: &mut Worker<'_>,
    name: &Option<KeyName<K>>,
    key: &K,
    work: impl FnOnce(&mut Worker<'_>) -> R,
) -> R {
    if let Some(name) = name {
        worker.identity().guard("`key_name`", || contain(|| worker.set_key_name(Some(name(key)))));
    }
    let result = work(worker);
    name.iter().for_each(|_| worker.set_key_name(None));
    result
}

/// A key, or a borrowed form of it such as `&str` for `String`, which is made owned only if the key
/// is new. `Form` tells the two apart, and is always inferred. It is not meant to be implemented
/// outside creel.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key of type `{K}`",
    label = "give a `{K}`, or a shared reference that `to_owned` turns into one"
)]
pub trait IntoKey<K, Form>: Hash {
    #[doc(hidden)]
    fn is(&self, key: &K) -> bool;

    #[doc(hidden)]
    fn into_key(self) -> K;
}

impl<K: Key> IntoKey<K, ()> for K {
    #[inline]
    fn is(&self, key: &K) -> bool {
        self == key
    }

    #[inline]
    fn into_key(self) -> K {
        self
    }
}

impl<Q: Hash + Eq + ToOwned + ?Sized> IntoKey<Q::Owned, &'static ()> for &Q {
    #[inline]
    fn is(&self, key: &Q::Owned) -> bool {
        *self == key.borrow()
    }

    #[inline]
    fn into_key(self) -> Q::Owned {
        self.to_owned()
    }
}
