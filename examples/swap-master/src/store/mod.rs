//! What a kind of store provides, and the rows that pass between two of them.

mod journals;
mod jsonl;
mod sqlite;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use creel::JobContext;

/// Every kind of store. A new one is a file in this folder, and its name here.
pub(crate) static STORES: &[Store] = &[jsonl::STORE, sqlite::STORE];

pub(crate) struct Store {
    extension: &'static str,
    /// Gives each row to the sink, and adds its line or row number to an error. A wait that may
    /// never end must watch `JobContext::is_stopping`.
    pub(crate) export: fn(&Location, &mut dyn Sink, &JobContext) -> Result<()>,
    pub(crate) import: fn(&Location, overwrite: bool) -> Result<Box<dyn Sink>>,
}

impl Store {
    pub(crate) fn owns(&self, path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(self.extension))
    }
}

/// Takes rows, and refuses what it cannot hold exactly. Dropped without a commit, it leaves its
/// store as it was.
pub(crate) trait Sink {
    /// Hears the columns before the rows, if the source has a fixed set.
    fn columns(&mut self, _names: &[&str]) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, row: &Row) -> Result<()>;

    fn commit(self: Box<Self>) -> Result<()>;
}

/// Values with their column names, which are all different.
pub(crate) type Row<'a> = [(&'a str, Value<'a>)];

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Null,
    Integer(i64),
    Float(f64),
    /// Not always UTF-8: SQLite does not check.
    Text(&'a [u8]),
    Blob(&'a [u8]),
    /// Any other JSON value as it was written, with words for what it is.
    Json {
        text: &'a str,
        what: &'static str,
    },
}

#[derive(Clone)]
pub(crate) struct Location {
    pub(crate) path: PathBuf,
    pub(crate) table: String,
}

impl Location {
    pub(crate) fn new(path: PathBuf, table: &str) -> Result<Self> {
        let known: Vec<_> = STORES.iter().map(|store| format!(".{}", store.extension)).collect();
        ensure!(
            STORES.iter().any(|store| store.owns(&path)),
            "{} is no known kind of store: its name must end in {}",
            path.display(),
            known.join(" or ")
        );
        Ok(Self { path, table: table.to_owned() })
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.symlink_metadata().is_ok()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}
