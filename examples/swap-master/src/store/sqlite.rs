//! SQLite: one table of a database.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use creel::JobContext;
use encoding_rs::{Encoding, UTF_8};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, params_from_iter};

use super::{Location, Row, Sink, Store, Value, journals};
use crate::staged::Staged;

pub(super) const STORE: Store = Store { extension: "sqlite", export, import };

/// SQLite has no column name with a NUL, and no two that differ only in case. Such a name is kept
/// as this prefix, its position, a colon and the name as a JSON string.
const ESCAPED: &str = "swap-master:";

fn escape(names: &[&str]) -> Result<Vec<String>> {
    let mut taken = HashSet::new();
    let column = |(at, name): (usize, &&str)| {
        let folded = name.to_ascii_lowercase();
        let plain = !name.contains('\0') && !folded.starts_with(ESCAPED) && taken.insert(folded);
        Ok(match plain {
            true => quote(name),
            false => quote(&format!("{ESCAPED}{at}:{}", serde_json::to_string(name)?)),
        })
    };
    names.iter().enumerate().map(column).collect()
}

fn unescape(column: String) -> String {
    let escaped = column.strip_prefix(ESCAPED).and_then(|rest| rest.split_once(':'));
    escaped.and_then(|(_, json)| serde_json::from_str(json).ok()).unwrap_or(column)
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Opens a database that exists. Not read-only, or SQLite could not roll back what a killed writer
/// left. A file that is write-protected still opens.
fn open(path: &Path) -> Result<Connection> {
    // Journals lie beside the file behind a link. And SQLite takes no absolute path for a URI.
    let path = path.canonicalize()?;
    ensure!(path.is_file(), "it is not a file");
    journals::refuse_strays(&path)?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::open_with_flags(path, flags)?)
}

fn encoding(db: &Connection) -> Result<&'static Encoding> {
    let label: String = db.pragma_query_value(None, "encoding", |row| row.get(0))?;
    Encoding::for_label(label.as_bytes()).with_context(|| format!("unknown encoding {label}"))
}

fn column_names(db: &Connection, table: &str) -> Result<Vec<String>> {
    let mut columns = db.prepare("SELECT name FROM pragma_table_xinfo(?) WHERE hidden != 1")?;
    let names = columns.query_map([table], |row| row.get(0).map(unescape))?;
    let names = names.collect::<Result<Vec<_>, _>>()?;
    if names.is_empty() {
        let mut tables = db.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'")?;
        let tables = tables.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
        bail!("it has no table {table:?}; pass --table with one of {tables:?}");
    }
    ensure!(HashSet::<_>::from_iter(&names).len() == names.len(), "two columns have one name");
    Ok(names)
}

fn export(from: &Location, sink: &mut dyn Sink, _: &JobContext) -> Result<()> {
    let unreadable = || format!("cannot read {from}");
    let db = open(&from.path).with_context(unreadable)?;
    // One snapshot for the names and the rows.
    db.execute_batch("PRAGMA query_only = ON; BEGIN").with_context(unreadable)?;
    let names = column_names(&db, &from.table).with_context(unreadable)?;
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    sink.columns(&names)?;

    // An index that covers all columns would change the order of the rows.
    let table = format!("{} NOT INDEXED", quote(&from.table));
    let mut select = db.prepare(&format!("SELECT * FROM {table}")).with_context(unreadable)?;
    // SQLite turns malformed UTF-16 into other characters, so the stored bytes are selected too.
    let encoding = encoding(&db)?;
    if encoding != UTF_8 {
        let cast = |column| format!(", CAST({} AS BLOB)", quote(column));
        let stored: String = select.column_names().map(cast).collect();
        select = db.prepare(&format!("SELECT *{stored} FROM {table}")).with_context(unreadable)?;
    }
    let mut rows = select.query([])?;
    for number in 1u64.. {
        let place = || format!("{from}, row {number}");
        let Some(row) = rows.next().with_context(place)? else { break };
        let cell = |(at, &name)| {
            let value = match row.get_ref::<usize>(at)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(integer) => Value::Integer(integer),
                ValueRef::Real(float) => Value::Float(float),
                ValueRef::Text(text) if encoding != UTF_8 => {
                    let stored = row.get_ref(names.len() + at)?.as_blob()?;
                    let decoded =
                        encoding.decode_without_bom_handling_and_without_replacement(stored);
                    ensure!(decoded.is_some(), "{name:?} is malformed {}", encoding.name());
                    Value::Text(text)
                }
                ValueRef::Text(text) => Value::Text(text),
                ValueRef::Blob(blob) => Value::Blob(blob),
            };
            Ok((name, value))
        };
        let cells: Result<Vec<_>> = names.iter().enumerate().map(cell).collect();
        cells.and_then(|cells| sink.write(&cells)).with_context(place)?;
    }
    Ok(())
}

/// A database that exists is changed in one transaction, which keeps its other tables.
fn import(to: &Location, overwrite: bool) -> Result<Box<dyn Sink>> {
    let in_place = overwrite && to.exists();
    if !in_place {
        journals::refuse_strays(&to.path)?;
    }
    let staged = (!in_place).then(|| Staged::new(&to.path, false)).transpose()?;
    let path = staged.as_ref().map_or(&*to.path, |staged| staged.file.path());
    let db = open(path)?;
    if in_place {
        // Before the first statement, which would roll the journal back.
        journals::refuse_rollback(&path.canonicalize()?)?;
        // A commit deletes the journal, and only `EXTRA` syncs the folder afterwards.
        db.pragma_update(None, "synchronous", "EXTRA")?;
    }
    // With foreign keys on, dropping the table would cascade into others.
    db.execute_batch("PRAGMA foreign_keys = OFF; BEGIN IMMEDIATE")?;
    let table = quote(&to.table);
    db.execute(&format!("DROP TABLE IF EXISTS {table}"), [])?;
    let (positions, insert, recodes) = (HashMap::new(), String::new(), encoding(&db)? != UTF_8);
    Ok(Box::new(Table { db, staged, table, positions, insert, recodes }))
}

struct Table {
    /// Closing it rolls an open transaction back. It closes before the staged file goes.
    db: Connection,
    staged: Option<Staged>,
    table: String,
    /// Empty until the table is created.
    positions: HashMap<String, usize>,
    insert: String,
    /// The database keeps its text as UTF-16.
    recodes: bool,
}

impl Sink for Table {
    fn columns(&mut self, names: &[&str]) -> Result<()> {
        ensure!(!names.is_empty(), "the row is empty, and a SQLite table needs a column");
        // Columns without a type convert nothing: 1, 1.0 and "1" stay apart.
        let create = format!("CREATE TABLE {} ({})", self.table, escape(names)?.join(", "));
        self.db.execute(&create, []).context("cannot create the table")?;
        self.positions = names.iter().map(|&name| name.to_owned()).zip(0..).collect();
        let marks = vec!["?"; names.len()].join(",");
        self.insert = format!("INSERT INTO {} VALUES ({marks})", self.table);
        Ok(())
    }

    fn write(&mut self, row: &Row) -> Result<()> {
        if self.positions.is_empty() {
            self.columns(&row.iter().map(|&(name, _)| name).collect::<Vec<_>>())?;
        }
        let differs = "SQLite cannot tell a missing key from null, so all rows need the same keys";
        let mut cells = vec![None; self.positions.len()];
        for &(name, value) in row {
            let Some(&at) = self.positions.get(name) else {
                bail!("the first row has no key {name:?}: {differs}");
            };
            cells[at] = Some(match value {
                Value::Null => ValueRef::Null,
                Value::Integer(integer) => ValueRef::Integer(integer),
                Value::Float(float) => ValueRef::Real(float),
                Value::Text(text) if self.recodes && !survives_utf16(text) => {
                    bail!("{name:?} is text that a UTF-16 database cannot hold")
                }
                Value::Text(text) => ValueRef::Text(text),
                Value::Blob(blob) => ValueRef::Blob(blob),
                Value::Json { what, .. } => bail!("{name:?} is {what}, which SQLite cannot hold"),
            });
        }
        if row.len() < cells.len() {
            let missing = self.positions.iter().filter(|&(_, &at)| cells[at].is_none());
            let mut missing: Vec<_> = missing.map(|(name, _)| name).collect();
            missing.sort();
            bail!("the row lacks {missing:?}: {differs}");
        }
        self.db.prepare_cached(&self.insert)?.execute(params_from_iter(cells))?;
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<()> {
        ensure!(!self.positions.is_empty(), "there are no rows, and a SQLite table needs a column");
        self.db.execute_batch("COMMIT").context("cannot commit the table")?;
        drop(self.db);
        let Some(staged) = self.staged else { return Ok(()) };
        // A journal may have appeared during the copy.
        journals::refuse_strays(&staged.target)?;
        staged.commit()
    }
}

/// SQLite's conversion replaces malformed text and these two code points.
fn survives_utf16(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| !text.contains(['\u{fffe}', '\u{ffff}']))
}
