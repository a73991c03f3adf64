//! Errors that are stored, and so must not keep a value that somebody waits on.
//!
//! A failed send or post hands its value back in the error. If that value is a request or a
//! completion, its waiter hears nothing until the error is dropped. The `Debug` form is the only
//! view into an error of any type.

use std::cell::Cell;

use crate::sync::thread_local;
use crate::{Panic, Reason, contain};

/// What the send errors of std, crossbeam and tokio print in place of their value.
const HIDDEN_CONTENTS: [&str; 6] =
    ["Error { .. }", "Error(..)", "Full(..)", "Disconnected(..)", "Closed(..)", "Timeout(..)"];

thread_local! {
    static HOLDS_VALUE: Cell<bool> = const { Cell::new(false) };
}

/// For the `Debug` of a value that somebody waits on, or of an error that may hold one.
pub fn note_held_value() {
    HOLDS_VALUE.with(|holds| holds.set(true));
}

/// Whether `error` shows such a value, or hides its contents as the channels' send errors do.
fn may_hold_value(error: &anyhow::Error) -> bool {
    HOLDS_VALUE.with(|holds| holds.set(false));
    let hides = |text: String| HIDDEN_CONTENTS.iter().any(|hidden| text.contains(hidden));
    error.chain().any(|link| hides(format!("{link:?}"))) || HOLDS_VALUE.with(Cell::get)
}

/// An error that is safe to store: `error` itself or, if that may hold a value, its messages.
pub fn storable(error: anyhow::Error) -> anyhow::Error {
    match contain(|| !error.is::<Panic>() && may_hold_value(&error)) {
        Ok(true) => messages_of(error),
        _ => error,
    }
}

/// Drops `error`, and returns its chain of messages, with the [`Reason`] if it is a refusal.
pub fn messages_of(error: anyhow::Error) -> anyhow::Error {
    let copy = contain(|| {
        let root = error.root_cause();
        let reason = root.downcast_ref::<Reason>().copied();
        let root = reason.map_or_else(|| anyhow::Error::msg(root.to_string()), Into::into);
        error.chain().rev().skip(1).fold(root, |cause, link| cause.context(link.to_string()))
    });
    if let Err(panic) = contain(|| drop(error)) {
        crate::log_error!("the destructor of an error {panic}");
    }
    copy.unwrap_or_else(|panic| panic)
}
