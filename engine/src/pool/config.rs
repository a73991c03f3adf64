use std::sync::Arc;

use derive_where::derive_where;

use super::plan::Plan;
use crate::settings::Settings;

type OnUnfinished<Item> = Arc<dyn Fn(Item) -> anyhow::Result<()> + Send + Sync>;

/// What an [`Engine`](crate::Engine) is given besides its plan.
#[derive_where(Debug)]
#[derive_where(Clone; P::Callbacks)]
#[non_exhaustive]
pub struct Config<P: Plan> {
    /// The settings that every engine has.
    pub settings: Settings,
    /// What the plan's `run` gets.
    #[derive_where(skip(Debug))]
    pub callbacks: P::Callbacks,
    #[derive_where(skip(Debug))]
    pub(super) on_unfinished: Option<OnUnfinished<P::Item>>,
}

impl<P: Plan> Config<P> {
    /// A configuration without `on_unfinished`.
    pub fn new(settings: Settings, callbacks: P::Callbacks) -> Self {
        Self { settings, callbacks, on_unfinished: None }
    }

    /// Gets each accepted item that is not run, before `stop` returns. `Ok` says that the item is
    /// safe. Without a callback, or on its error, the stop fails with [`Unfinished`](crate::Unfinished).
    pub fn set_on_unfinished(
        &mut self,
        callback: impl Fn(P::Item) -> anyhow::Result<()> + Send + Sync + 'static,
    ) {
        self.on_unfinished = Some(Arc::new(callback));
    }
}
