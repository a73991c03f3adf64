//! The files that SQLite keeps beside a database. SQLite ties them to the database by name alone,
//! and replays or deletes another database's journal without a word.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rusqlite::{Connection, OpenFlags, ffi};

/// The header's byte that is 2 in a database in WAL mode.
const READ_VERSION_AT: usize = 19;

/// Refuses a journal that cannot belong to `database`. The journal may be the only copy of
/// somebody's rows, so the user decides what becomes of the file.
///
/// Call this before SQLite opens `database`: closing any handle to a file drops the process's locks.
pub(super) fn refuse_strays(database: &Path) -> Result<()> {
    let mut header = Vec::new();
    if database.exists() {
        File::open(database)?.take(100).read_to_end(&mut header)?;
    }
    let stray = match header.get(READ_VERSION_AT) {
        Some(2) => None,
        Some(_) => Some(beside(database, "-wal"))
            .filter(|wal| wal.metadata().is_ok_and(|file| file.len() > 0)),
        None => ["-journal", "-wal", "-shm"]
            .map(|suffix| beside(database, suffix))
            .into_iter()
            .find(|journal| journal.symlink_metadata().is_ok()),
    };
    let Some(stray) = stray else { return Ok(()) };
    bail!(
        "{} belongs to a database that was removed, emptied or replaced, and may hold its rows; \
        put that database back, or move the file away",
        stray.display()
    )
}

/// Refuses a `-journal` that SQLite would roll back. Nothing shows whether `database` was replaced
/// since, by a backup for example, and then the rollback would overwrite the backup's rows.
pub(super) fn refuse_rollback(database: &Path) -> Result<()> {
    let journal = beside(database, "-journal");
    if journal.exists() {
        let db = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let error = db.pragma_query_value(None, "schema_version", |_| Ok(())).err();
        let code = error.and_then(|error| Some(error.sqlite_error()?.extended_code.get()));
        ensure!(
            code != Some(ffi::SQLITE_READONLY_ROLLBACK),
            "{} holds a write that was cut short; if the database was replaced since, move the \
            journal away, and otherwise read the database once, which rolls the write back",
            journal.display()
        );
    }
    Ok(())
}

fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
