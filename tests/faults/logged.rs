//! The log, sorted by case.

use std::collections::BTreeMap;
use std::sync::Mutex;

static LINES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let line = format!("{}\n", record.args());
        let Some((_, rest)) = line.split_once("case-") else { return };
        let seed: String = rest.chars().take_while(char::is_ascii_digit).collect();
        *LINES.lock().unwrap().entry(format!("case-{seed}")).or_default() += &line;
    }

    fn flush(&self) {}
}

pub(crate) fn install() {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
}

/// The lines about a case since the last call.
pub(crate) fn take(case: &str) -> String {
    LINES.lock().unwrap().remove(case).unwrap_or_default()
}
