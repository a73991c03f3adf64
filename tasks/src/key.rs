use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

/// What tasks are ordered and merged by. Every type with these bounds is one.
///
/// An engine hashes, compares and clones keys under its lock, so those must not call the engine.
pub trait Key: Hash + Eq + Clone + Send + 'static {}

impl<K: Hash + Eq + Clone + Send + 'static> Key for K {}

pub(crate) type KeyName<K> = Arc<dyn Fn(&K) -> String + Send + Sync>;

/// A key, or a borrowed form of it such as `&str` for `String`, which is made owned only if the key
/// is new. `Form` tells the two apart, and is always inferred. It cannot be implemented outside
/// creel.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key of type `{K}`",
    label = "give a `{K}`, or a shared reference that `to_owned` turns into one"
)]
pub trait IntoKey<K, Form>: sealed::KeyForm<K, Form> {}

#[diagnostic::do_not_recommend]
impl<K, Form, T: sealed::KeyForm<K, Form>> IntoKey<K, Form> for T {}

pub(crate) mod sealed {
    pub trait KeyForm<K, Form>: std::hash::Hash {
        fn is(&self, key: &K) -> bool;
        fn into_key(self) -> K;
    }
}

impl<K: Key> sealed::KeyForm<K, ()> for K {
    #[inline]
    fn is(&self, key: &K) -> bool {
        self == key
    }

    #[inline]
    fn into_key(self) -> K {
        self
    }
}

impl<Q: Hash + Eq + ToOwned + ?Sized> sealed::KeyForm<Q::Owned, &'static ()> for &Q {
    #[inline]
    fn is(&self, key: &Q::Owned) -> bool {
        *self == key.borrow()
    }

    #[inline]
    fn into_key(self) -> Q::Owned {
        self.to_owned()
    }
}
