use std::borrow::Borrow;
use std::hash::Hash;

/// What tasks are ordered and merged by. Every type with these bounds is one.
///
/// An engine hashes, compares and clones keys under its lock, so those must not call the engine.
pub trait Key: Hash + Eq + Clone + Send + 'static {}

impl<K: Hash + Eq + Clone + Send + 'static> Key for K {}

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
