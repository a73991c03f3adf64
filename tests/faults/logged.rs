//! The log, sorted by case. The logger is a site for the case that a line is about.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::case::Case;
use crate::plan::Site;

/// The cases that are under way, with their lines. No fault is injected under this lock.
static CASES: Mutex<BTreeMap<String, (Arc<Case>, String)>> = Mutex::new(BTreeMap::new());

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let line = format!("{}\n", record.args());
        let Some((_, rest)) = line.split_once("case-") else { return };
        let seed: String = rest.chars().take_while(char::is_ascii_digit).collect();
        let mut cases = CASES.lock().unwrap();
        let Some((case, lines)) = cases.get_mut(&format!("case-{seed}")) else { return };
        *lines += &line;
        let case = case.clone();
        drop(cases);
        case.pass(Site::Logger);
    }

    fn flush(&self) {}
}

pub(crate) fn install() {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
}

pub(crate) fn open(case: &Arc<Case>) {
    CASES.lock().unwrap().insert(case.name.clone(), (case.clone(), String::new()));
}

/// The lines about a case so far.
pub(crate) fn lines(case: &Case) -> String {
    CASES.lock().unwrap()[&case.name].1.clone()
}

/// Forgets the case, and returns its lines.
pub(crate) fn close(case: &Case) -> String {
    CASES.lock().unwrap().remove(&case.name).map(|(_, lines)| lines).unwrap_or_default()
}
