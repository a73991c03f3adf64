//! The real process, on real files and real SQLite.

mod files;
mod folder;
#[cfg(unix)]
mod signals;
mod values;
