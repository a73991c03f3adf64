/// The states of a machine. [`states!`](crate::states) writes this for an enum.
///
/// Implement it by hand for an enum you already have, or to choose the names:
///
/// ```
/// use creel::State;
///
/// #[derive(Clone, Copy, PartialEq, Eq)]
/// enum Door { Open, Shut }
///
/// impl State for Door {
///     const ALL: &'static [Self] = &[Door::Open, Door::Shut];
///     fn index(self) -> usize {
///         self as usize
///     }
///     fn name(self) -> &'static str {
///         ["wide open", "shut"][self.index()]
///     }
/// }
/// ```
pub trait State: Copy + Eq + Send + Sync + 'static {
    /// Every state, once, in the order that lists and diagrams use.
    const ALL: &'static [Self];

    /// This state's position in [`ALL`](Self::ALL). Building a table checks that the two agree.
    fn index(self) -> usize;

    /// The name in errors and diagrams, which may be any text.
    fn name(self) -> &'static str;
}

/// One state, or an array or slice of states.
pub trait States<S> {
    /// The states, in the order given.
    fn as_states(&self) -> &[S];
}

impl<S: State> States<S> for S {
    fn as_states(&self) -> &[S] {
        std::slice::from_ref(self)
    }
}

impl<S: State, const N: usize> States<S> for [S; N] {
    fn as_states(&self) -> &[S] {
        self
    }
}

impl<S: State> States<S> for &[S] {
    fn as_states(&self) -> &[S] {
        self
    }
}

/// Declares an enum of states.
///
/// The enum gets [`State`], `Display`, `Debug`, `Clone`, `Copy`, `PartialEq`, `Eq` and `Hash`. Docs and attributes
/// pass through.
///
/// ```
/// use creel::{State, states};
///
/// states! {
///     /// Where a task is in its life.
///     #[derive(Default)]
///     pub enum TaskState {
///         #[default]
///         New,
///         /// It holds a slot.
///         Running,
///     }
/// }
/// assert_eq!(TaskState::ALL, [TaskState::New, TaskState::Running]);
/// assert_eq!(TaskState::default().to_string(), "New");
/// ```
#[macro_export]
macro_rules! states {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident),+ $(,)? }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        $(#[$meta])*
        $vis enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $crate::State for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            #[inline]
            fn index(self) -> usize {
                self as usize
            }

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => ::core::stringify!($variant),)+
                }
            }
        }

        impl ::core::fmt::Display for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.pad($crate::State::name(*self))
            }
        }
    };
}
