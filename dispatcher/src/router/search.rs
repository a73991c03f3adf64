//! Finding a machine by the text of its id, for the admin page.

use std::any::type_name;
use std::fmt::Write;

use creel_engine::FoundMachine;
use creel_state::{Event, State};

use super::expiry::SharedRouting;
use super::routing::{Id, Routing};
use crate::machine_search::Search;

/// Whether `wanted` is an id as `Debug` has `printed` it, or that without a newtype's name or a string's quotes.
fn is_named(printed: &str, wanted: &str) -> bool {
    let inner =
        printed.strip_suffix(')').and_then(|rest| Some(rest.split_once('(')?.1)).unwrap_or(printed);
    let unquoted = inner.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    printed == wanted || inner == wanted || unquoted == Some(wanted)
}

impl<I: Id, S: State, E: Event + Send, D: Send + 'static> Routing<I, S, E, D> {
    /// Looks at every machine, since an id cannot be made from text.
    pub(super) fn find(&self, wanted: &str) -> Vec<FoundMachine> {
        let (mut printed, escaped) = (String::new(), format!("{wanted:?}"));
        let live = self.entities.iter().map(|(id, entity)| (id, entity.state, Some(entity)));
        let lingering = self.lingering.iter().map(|(id, (state, _))| (id, *state, None));
        let found = live.chain(lingering).filter_map(|(id, state, entity)| {
            printed.clear();
            write!(printed, "{id:?}").ok()?;
            (is_named(&printed, wanted) || is_named(&printed, &escaped)).then(|| FoundMachine {
                table: type_name::<S>(),
                id: printed.clone(),
                state: state.name(),
                timeout: entity.and_then(|entity| self.time_left(entity)),
            })
        });
        found.take(10).collect()
    }
}

impl<I: Id, S: State, E: Event + Send, D: Send + 'static> Search for SharedRouting<I, S, E, D> {
    fn find(&self, id: &str) -> Vec<FoundMachine> {
        self.lock().as_ref().map(|routing| routing.find(id)).unwrap_or_default()
    }
}
