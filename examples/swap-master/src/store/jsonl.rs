//! JSON Lines: one object on each line.

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, Result, anyhow, bail};
use creel::JobContext;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Location, Row, Sink, Store, Value};
use crate::staged::Staged;
use crate::text::TextReader;

pub(super) const STORE: Store = Store { extension: "jsonl", export, import };

fn export(from: &Location, sink: &mut dyn Sink, job: &JobContext) -> Result<()> {
    let text = TextReader::spawn(&from.path, job).with_context(|| format!("cannot read {from}"))?;
    for (line, number) in BufReader::new(text).lines().zip(1u64..) {
        let line = line.with_context(|| format!("cannot read {from}, line {number}"))?;
        if !line.trim_ascii().is_empty() {
            export_line(&line, sink).with_context(|| format!("{from}, line {number}"))?;
        }
    }
    Ok(())
}

fn export_line(line: &str, sink: &mut dyn Sink) -> Result<()> {
    // The parser has seen one line, so its own line number would mislead.
    let Members(members) = serde_json::from_str(line)
        .map_err(|error| anyhow!(error.to_string().replace(" line 1 column ", " column ")))
        .context("not one JSON object")?;
    let mut keys = HashSet::with_capacity(members.len());
    if let Some((key, _)) = members.iter().find(|(key, _)| !keys.insert(key)) {
        bail!("the key {key:?} appears twice");
    }
    let unescape = |json: &str| json.starts_with('"').then(|| serde_json::from_str(json).ok())?;
    let strings: Vec<Option<String>> = members.iter().map(|(_, raw)| unescape(raw.get())).collect();
    let row = members.iter().zip(&strings).map(|((key, raw), string)| match string {
        Some(string) => (key.as_str(), Value::Text(string.as_bytes())),
        None => (key.as_str(), classify(raw.get())),
    });
    sink.write(&row.collect::<Vec<_>>())
}

/// `text` is valid JSON, and not a well-formed string.
fn classify(text: &str) -> Value<'_> {
    let other = |what| Value::Json { text, what };
    match text {
        "null" => Value::Null,
        "true" | "false" => other("a boolean"),
        "-0" => Value::Float(-0.0),
        _ if text.starts_with(['[', '{']) => other("a nested value"),
        _ if text.starts_with('"') => other("a string with half a surrogate pair"),
        _ if text.contains(['.', 'e', 'E']) => exact_float(text)
            .map_or(other("a number that a 64-bit float would round"), Value::Float),
        _ => text.parse().map_or(other("an integer beyond 64 bits"), Value::Integer),
    }
}

/// The float that `text` stands for, if printing that float can give all its digits back.
fn exact_float(text: &str) -> Option<f64> {
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let float = text.parse().ok().filter(|float: &f64| float.is_finite())?;
    let written = digits(text);
    // No float has more than 767 significant digits.
    let decimals = written.len().clamp(1, 767) - 1;
    let same = |printed: String| digits(&printed) == written;
    (same(format!("{float:e}")) || same(format!("{float:.decimals$e}"))).then_some(float)
}

/// An object's members as written. A map would hide a duplicate key, and round large numbers.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

fn import(to: &Location, overwrite: bool) -> Result<Box<dyn Sink>> {
    let staged = Staged::new(&to.path, overwrite)?;
    Ok(Box::new(Lines { out: BufWriter::new(staged.file.as_file().try_clone()?), staged }))
}

struct Lines {
    out: BufWriter<File>,
    staged: Staged,
}

impl Sink for Lines {
    fn write(&mut self, row: &Row) -> Result<()> {
        let out = &mut self.out;
        out.write_all(b"{")?;
        for (at, &(name, value)) in row.iter().enumerate() {
            let refuse = |what| anyhow!("{name:?} is {what}, which JSON cannot hold");
            out.write_all(if at == 0 { b"" } else { b"," })?;
            serde_json::to_writer(&mut *out, name)?;
            out.write_all(b":")?;
            match value {
                Value::Null => out.write_all(b"null")?,
                Value::Integer(integer) => serde_json::to_writer(&mut *out, &integer)?,
                Value::Float(float) if !float.is_finite() => return Err(refuse("infinite")),
                Value::Float(float) => serde_json::to_writer(&mut *out, &float)?,
                Value::Text(text) => {
                    let text =
                        str::from_utf8(text).map_err(|_| refuse("text that is not UTF-8"))?;
                    serde_json::to_writer(&mut *out, text)?;
                }
                Value::Blob(_) => return Err(refuse("a BLOB")),
                Value::Json { text, .. } => out.write_all(text.as_bytes())?,
            }
        }
        Ok(out.write_all(b"}\n")?)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.out.into_inner()?;
        self.staged.commit()
    }
}
