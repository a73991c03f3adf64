/// The events of a machine. Each has a kind, and a table's arcs are keyed by kind.
///
/// [`events!`](crate::events) writes this for an enum. [`Kinds`] shows how to write it by hand.
#[doc(alias = "AbstractEvent")]
pub trait Event: 'static {
    /// The name of every kind, in the order that lists and diagrams use. A name may be any text.
    const KINDS: &'static [&'static str];

    /// The position of this event's kind in [`KINDS`](Self::KINDS).
    #[doc(alias = "getType")]
    fn kind(&self) -> usize;

    /// The name of this event's kind.
    fn kind_name(&self) -> &'static str {
        Self::KINDS[self.kind()]
    }
}

/// A type that stands for some kinds of the event `E`, as `Kill` does in `.arc::<Kill>(..)`.
///
/// Each type listed in [`events!`](crate::events) stands for its own kind, and its hooks get that type. A tuple of up
/// to 32, which may nest, stands for all its members' kinds, and its hooks get the whole `E`. The enum itself
/// stands for all its kinds, as in `.ignore::<TaskEvent>([Done, Killed])`.
///
/// By hand, for an enum you already have:
///
/// ```
/// use creel::{Event, Kinds};
///
/// enum Input { Coin(u32), Push }
///
/// impl Event for Input {
///     const KINDS: &'static [&'static str] = &["coin", "push"];
///     fn kind(&self) -> usize {
///         match self {
///             Input::Coin(_) => 0,
///             Input::Push => 1,
///         }
///     }
/// }
///
/// struct Coin;
///
/// impl Kinds<Input> for Coin {
///     type Payload = u32;
///     fn kinds() -> Vec<usize> {
///         vec![0]
///     }
///     fn payload(event: &Input) -> Option<&u32> {
///         if let Input::Coin(cents) = event { Some(cents) } else { None }
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kind of the event `{E}`",
    note = "list it in the `events!` that declares `{E}`",
    note = "a tuple can have up to 32 kinds; for more, nest it: `((A, B), (C, D))`"
)]
pub trait Kinds<E> {
    /// What a hook for these kinds sees of the event.
    type Payload: ?Sized;

    /// The positions of these kinds in [`Event::KINDS`].
    fn kinds() -> Vec<usize>;

    /// The payload of `event`, which must be `Some` if the event is of one of these kinds.
    fn payload(event: &E) -> Option<&Self::Payload>;

    /// As [`payload`](Self::payload), by value. Only hooks that take their payload by value need it.
    fn into_payload(_event: E) -> Option<Self::Payload>
    where
        Self::Payload: Sized,
    {
        None
    }
}

macro_rules! tuple_kinds {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<E, $first: Kinds<E>, $($rest: Kinds<E>),*> Kinds<E> for ($first, $($rest,)*) {
            type Payload = E;

            fn kinds() -> Vec<usize> {
                [$first::kinds(), $($rest::kinds()),*].concat()
            }

            fn payload(event: &E) -> Option<&E> {
                Some(event)
            }

            fn into_payload(event: E) -> Option<E> {
                Some(event)
            }
        }
        tuple_kinds!($($rest)*);
    };
}
tuple_kinds!(K1 K2 K3 K4 K5 K6 K7 K8 K9 K10 K11 K12 K13 K14 K15 K16 K17 K18 K19 K20 K21 K22 K23 K24 K25 K26 K27 K28 K29 K30 K31 K32);

/// Declares an enum of events, with one variant wrapping each of the listed types.
///
/// The enum gets [`Event`] and a `From` for each type, and each type gets [`Kinds`]. The types need no traits, and
/// one type may be listed in several enums. Docs and attributes pass through.
///
/// ```
/// use creel::{Event, events};
///
/// #[derive(Debug)]
/// pub struct Finish(pub u64);
/// #[derive(Debug)]
/// pub struct Kill;
///
/// events! {
///     #[derive(Debug)]
///     pub enum TaskEvent { Finish, Kill }
/// }
/// let event = TaskEvent::from(Finish(7));
/// assert!(matches!(event, TaskEvent::Finish(Finish(7))));
/// assert_eq!(event.kind_name(), "Finish");
/// ```
#[macro_export]
macro_rules! events {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$kind_meta:meta])* $kind:ident),+ $(,)? }) => {
        $(#[$meta])*
        $vis enum $name {
            $(
                $(#[$kind_meta])*
                #[doc = ::core::concat!("\n\nAn event of the kind `", ::core::stringify!($kind), "`.")]
                $kind($kind),
            )+
        }

        const _: () = {
            // Numbers the kinds. Macros do not hide item names, so this one must not shadow a listed type.
            enum __CreelKind {
                $($kind,)+
            }

            impl $crate::Event for $name {
                const KINDS: &'static [&'static str] = &[$(::core::stringify!($kind)),+];

                #[inline]
                fn kind(&self) -> usize {
                    match self {
                        $(Self::$kind(_) => __CreelKind::$kind as usize,)+
                    }
                }
            }

            impl $crate::Kinds<$name> for $name {
                type Payload = Self;

                fn kinds() -> ::std::vec::Vec<usize> {
                    ::std::vec![$(__CreelKind::$kind as usize),+]
                }

                #[inline]
                fn payload(event: &$name) -> ::core::option::Option<&Self> {
                    ::core::option::Option::Some(event)
                }

                fn into_payload(event: $name) -> ::core::option::Option<Self> {
                    ::core::option::Option::Some(event)
                }
            }

            $(
                impl ::core::convert::From<$kind> for $name {
                    #[inline]
                    fn from(payload: $kind) -> Self {
                        Self::$kind(payload)
                    }
                }

                impl $crate::Kinds<$name> for $kind {
                    type Payload = Self;

                    fn kinds() -> ::std::vec::Vec<usize> {
                        ::std::vec![__CreelKind::$kind as usize]
                    }

                    #[inline]
                    fn payload(event: &$name) -> ::core::option::Option<&Self> {
                        match event {
                            $name::$kind(payload) => ::core::option::Option::Some(payload),
                            #[allow(unreachable_patterns)]
                            _ => ::core::option::Option::None,
                        }
                    }

                    fn into_payload(event: $name) -> ::core::option::Option<Self> {
                        match event {
                            $name::$kind(payload) => ::core::option::Option::Some(payload),
                            #[allow(unreachable_patterns)]
                            _ => ::core::option::Option::None,
                        }
                    }
                }
            )+
        };
    };
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$kind_meta:meta])* $kind:ident $(($($tuple:tt)*))? $({$($fields:tt)*})?),+ $(,)?
    }) => {
        ::core::compile_error!(
            "`events!` lists types, not variants with payloads: declare `struct Finish(u64);` and list `Finish`"
        );
    };
}
