//! In place of spans.rs, without the `tracing` feature.

/// No span.
#[derive(Clone, Debug, Default)]
pub(crate) struct Carried(());

#[derive(Debug)]
pub(crate) enum Entered {}

#[derive(Debug)]
pub(crate) enum Left {}

impl Left {
    #[inline(always)]
    pub(crate) fn all() -> Option<Self> {
        None
    }
}

impl Carried {
    #[inline(always)]
    pub(crate) fn current() -> Self {
        Self(())
    }

    #[inline(always)]
    pub(crate) fn is_some(&self) -> bool {
        false
    }

    pub(crate) fn passed_on(&self) -> Self {
        Self(())
    }

    pub(crate) fn merge(&mut self, _: Self) {}

    #[inline(always)]
    pub(crate) fn enter(&self) -> Option<Entered> {
        None
    }
}
