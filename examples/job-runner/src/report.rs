//! Waits for the jobs, and prints what became of each.

use std::io::{self, ErrorKind, IsTerminal, Write, stderr, stdout};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use creel::JobError;
use indicatif::MultiProgress;

use crate::runner::Item;

/// Prints in the order of `items`, whichever job ends first. It is an error if a sum is missing.
pub(crate) fn print(items: Vec<Item>, screen: &MultiProgress) -> anyhow::Result<()> {
    let (total, shares_screen) = (items.len(), stdout().is_terminal());
    let (mut unreadable, mut cut_short, mut never_ran) = (0, 0, 0);
    // There is nowhere to tell of a failure to write to standard error.
    let complain = |text: String| screen.suspend(|| _ = writeln!(stderr(), "{text}"));
    for (path, job) in items {
        let control = job.as_ref().ok().map(|job| job.control());
        match job.map_err(JobError::Failed).and_then(|job| job.wait()) {
            Ok(sum) => {
                let write = || write_line(&sum, &path);
                match if shares_screen { screen.suspend(write) } else { write() } {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                    written => written.context("cannot write to standard output")?,
                }
            }
            Err(JobError::Failed(error)) => {
                unreadable += 1;
                complain(format!("cannot read {}: {error}", shown(&path)));
            }
            Err(_) if control.is_some_and(|job| job.info().attempts > 0) => {
                cut_short += 1;
                complain(format!("cut short: {}", shown(&path)));
            }
            Err(_) => {
                never_ran += 1;
                complain(format!("never ran: {}", shown(&path)));
            }
        }
    }
    if cut_short + never_ran > 0 {
        bail!("interrupted: of {total} files, {cut_short} cut short and {never_ran} never ran");
    }
    ensure!(unreadable == 0, "{unreadable} of {total} could not be read");
    Ok(())
}

/// As sha256sum: a line whose name has escapes begins with a backslash.
fn write_line(sum: &str, path: &Path) -> io::Result<()> {
    let name = escaped(path);
    let mark = if name.contains(&b'\\') { "\\" } else { "" };
    stdout().write_all(&[mark.as_bytes(), sum.as_bytes(), b"  ", &name, b"\n"].concat())
}

fn escaped(path: &Path) -> Vec<u8> {
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    let escaped = bytes.flat_map(|byte| match byte {
        b'\\' => br"\\",
        b'\n' => br"\n",
        b'\r' => br"\r",
        _ => std::slice::from_ref(byte),
    });
    escaped.copied().collect()
}

/// A path for people to read, on one line.
pub(crate) fn shown(path: &Path) -> String {
    String::from_utf8_lossy(&escaped(path)).into_owned()
}
