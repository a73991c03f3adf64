//! Errors that are stored, and so must not keep a value that somebody waits on.
//!
//! A failed send or post hands its value back in the error. If that value is a request or a
//! completion, its waiter hears nothing until the error is dropped. The `Debug` form is the only
//! view into an error of any type.

use std::cell::Cell;

use crate::error::{HOLDS_VALUE, Reason};
use crate::panic::{Panic, catch_panic, dispose_or_log};

/// What the send errors of std, crossbeam and tokio print in place of their value.
const HIDDEN_CONTENTS: [&str; 6] =
    ["Error { .. }", "Error(..)", "Full(..)", "Disconnected(..)", "Closed(..)", "Timeout(..)"];

/// Whether `error` shows such a value, or hides its contents as the channels' send errors do.
fn may_hold_value(error: &anyhow::Error) -> bool {
    HOLDS_VALUE.with(|holds| holds.set(false));
    let hides = |text: String| HIDDEN_CONTENTS.iter().any(|hidden| text.contains(hidden));
    error.chain().any(|link| hides(format!("{link:?}"))) || HOLDS_VALUE.with(Cell::get)
}

/// An error that is safe to store: `error` itself or, if that may hold a value, its messages.
pub fn storable(error: anyhow::Error) -> anyhow::Error {
    match catch_panic(|| !error.is::<Panic>() && may_hold_value(&error)) {
        Ok(true) => messages_of(error),
        _ => error,
    }
}

/// Drops `error`, and returns its chain of messages, with the [`Reason`] if it is a refusal.
pub fn messages_of(error: anyhow::Error) -> anyhow::Error {
    let copy = catch_panic(|| {
        let root = error.root_cause();
        let reason = root.downcast_ref::<Reason>().copied();
        let root = reason.map_or_else(|| anyhow::Error::msg(root.to_string()), Into::into);
        error.chain().rev().skip(1).fold(root, |cause, link| cause.context(link.to_string()))
    });
    dispose_or_log(error);
    copy.unwrap_or_else(|panic| panic)
}
