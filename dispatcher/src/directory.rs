//! From an event's type to its route.

use std::any::TypeId;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::control::{CONTROL, Control};

const SLOTS: usize = 512;

/// The routes of the types that have a handler.
#[derive(Clone)]
pub(crate) struct Directory {
    /// Most types, each at an offset that is a constant in the code that posts it.
    direct: [(TypeId, u32); SLOTS],
    all: HashMap<TypeId, u32>,
}

/// No user can post this type.
const VACANT: (TypeId, u32) = (TypeId::of::<Control>(), CONTROL);

/// For a type that is known, this folds away at compile time.
#[inline(always)]
fn slot(event_type: TypeId) -> usize {
    FixedState::default().hash_one(event_type) as usize % SLOTS
}

impl Default for Directory {
    fn default() -> Self {
        Self { direct: [VACANT; SLOTS], all: HashMap::default() }
    }
}

impl Directory {
    #[inline(always)]
    pub(crate) fn route_of<E: 'static>(&self) -> Option<u32> {
        let event_type = TypeId::of::<E>();
        match self.direct[slot(event_type)] {
            (found, route) if found == event_type => Some(route),
            _ => self.search(event_type),
        }
    }

    #[inline(never)]
    pub(crate) fn search(&self, event_type: TypeId) -> Option<u32> {
        self.all.get(&event_type).copied()
    }

    pub(crate) fn insert(&mut self, event_type: TypeId, route: u32) {
        self.direct[slot(event_type)] = (event_type, route);
        self.all.insert(event_type, route);
    }

    pub(crate) fn remove(&mut self, event_type: TypeId) {
        self.direct[slot(event_type)] = VACANT;
        self.all.remove(&event_type);
    }
}
