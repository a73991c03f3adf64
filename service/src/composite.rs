use std::{fmt, mem};

use creel_core::dispose_or_log;

use crate::deadlines::Deadlines;
use crate::service::Service;

/// A service that is only its children: they are inited in order, started in order and stopped in
/// reverse order.
pub struct CompositeService {
    name: String,
    children: Vec<Box<dyn Service>>,
    deadlines: Deadlines,
    is_independent: bool,
}

impl CompositeService {
    /// A composite without children.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            children: Vec::new(),
            deadlines: Deadlines::default(),
            is_independent: false,
        }
    }

    /// Adds a child after the others. A duplicate or malformed name makes `init` fail.
    #[doc(alias = "addService")]
    #[must_use]
    pub fn with(mut self, child: impl Service) -> Self {
        self.children.push(Box::new(child));
        self
    }

    /// Says that no child needs another, so that they init, start and stop side by side. All are still
    /// inited before any starts, and a failure in one rolls all back.
    #[must_use]
    pub fn independent(mut self) -> Self {
        self.is_independent = true;
        self
    }

    /// Sets the deadlines of all services below, except where those set their own.
    #[must_use]
    pub fn with_deadlines(mut self, deadlines: Deadlines) -> Self {
        self.deadlines = deadlines;
        self
    }
}

impl Service for CompositeService {
    fn name(&self) -> &str {
        &self.name
    }

    fn deadlines(&self) -> Deadlines {
        self.deadlines
    }

    fn has_independent_children(&self) -> bool {
        self.is_independent
    }

    fn take_children(&mut self) -> Vec<Box<dyn Service>> {
        mem::take(&mut self.children)
    }
}

impl Drop for CompositeService {
    /// Flattens the tree, so that one refused for its depth does not overflow the stack.
    fn drop(&mut self) {
        while let Some(mut child) = self.children.pop() {
            self.children.extend(child.take_children());
            dispose_or_log(child);
        }
    }
}

impl fmt::Debug for CompositeService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let children: Vec<_> = self.children.iter().map(Service::name).collect();
        f.debug_struct("CompositeService")
            .field("name", &self.name)
            .field("children", &children)
            .finish()
    }
}
