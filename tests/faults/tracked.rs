//! Values and errors that are counted, and whose destructors are sites.

use std::sync::Arc;

use crate::case::Case;
use crate::plan::Site;

impl Case {
    pub(crate) fn track(self: &Arc<Self>, site: Site) -> Tracked {
        *self.record().values.entry(site).or_default() += 1;
        Tracked { case: self.clone(), site }
    }

    pub(crate) fn error(self: &Arc<Self>, message: String) -> anyhow::Error {
        Error { message, _tracked: self.track(Site::DropError) }.into()
    }
}

/// A value that is counted, and whose destructor is a site.
pub(crate) struct Tracked {
    case: Arc<Case>,
    site: Site,
}

impl Tracked {
    /// Calling this makes a closure capture the whole value.
    pub(crate) fn case(&self) -> &Arc<Case> {
        &self.case
    }

    /// Drops the value early. If it panicked at the end of a function, Rust would leak what that
    /// returns.
    pub(crate) fn into_case(self) -> Arc<Case> {
        let case = self.case.clone();
        drop(self);
        case
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let _counted = crate::common::OnDrop(|| {
            self.case.change(|record| *record.values.entry(self.site).or_default() -= 1);
        });
        self.case.pass(self.site);
    }
}

impl std::fmt::Debug for Tracked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.site.fmt(f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Error {
    message: String,
    _tracked: Tracked,
}
