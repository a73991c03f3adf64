use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use crate::{Entry, Recording};

/// How long an entry of a simulation is drawn, in nanoseconds.
const SIMULATED_LENGTH: u64 = 1_000;

/// Where an entry is drawn: its track, and its ends in nanoseconds.
#[derive(Clone, Copy)]
struct Slice {
    track: usize,
    start: u64,
    end: u64,
}

impl Recording {
    /// The recording in Chrome's trace format, a JSON text that Perfetto and `chrome://tracing`
    /// open. Each thread has a track, each entry is a slice, and an arrow leads to it from its cause.
    ///
    /// In a simulation each engine has a track. Callbacks take no time there, so each is drawn one
    /// microsecond long, after the one before it; its true time is in its arguments.
    pub fn to_chrome_trace(&self) -> String {
        let mut text = "{\"traceEvents\":[\n".to_owned();
        let title = self.gap.as_ref().map_or("creel".into(), |gap| format!("incomplete: {gap}"));
        text += &name("process_name", 0, &title).to_string();
        let mut write = |event: Value| text += &format!(",\n{event}");
        let (mut tracks, mut slices) = (HashSet::default(), HashMap::<u64, Slice>::default());
        let mut last_end = 0;
        for entry in self.entries() {
            let slice @ Slice { track, start, end } = self.slice(entry, last_end);
            if tracks.insert(track) {
                let title = if self.simulated { entry.engine() } else { entry.thread() };
                write(name("thread_name", track, title));
            }
            write(json!({
                "ph": "X", "cat": "creel", "name": padded(&entry.to_string()),
                "pid": 1, "tid": tid(track), "ts": micros(start), "dur": micros(end - start),
                "args": {
                    "id": entry.id(), "cause": entry.cause(), "engine": padded(entry.engine()),
                    "type": entry.type_name(), "began": format!("{:?}", entry.began()),
                    "finished": entry.ended().is_some(),
                },
            }));
            if let Some(cause) = entry.cause().and_then(|cause| slices.get(&cause)) {
                // A viewer ties each end to the slice around it, so both lie well inside theirs.
                let from = cause.start.midpoint(cause.end.min(start));
                write(arrow_end("s", entry.id(), cause.track, from));
                write(arrow_end("f", entry.id(), track, start + (end - start).min(200) / 2));
            }
            slices.insert(entry.id(), slice);
            last_end = end;
        }
        text + "\n]}\n"
    }

    fn slice(&self, entry: &Entry, last_end: u64) -> Slice {
        let [began, ended] = [entry.began, entry.ended.min(self.taken)]
            .map(|time| time.elapsed().as_nanos().try_into().unwrap_or(u64::MAX));
        let start = if self.simulated { last_end.max(began) } else { began };
        let end = if self.simulated { start.saturating_add(SIMULATED_LENGTH) } else { ended };
        Slice { track: entry.place.number, start, end }
    }
}

/// Viewers take the thread whose id is the process's, 1, for the main thread.
fn tid(track: usize) -> usize {
    track + 1
}

/// Perfetto 52 refuses the whole file if a string ends in a backslash, so a space is put after it.
fn padded(text: &str) -> String {
    format!("{text}{}", if text.ends_with('\\') { " " } else { "" })
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1e3
}

fn name(what: &str, track: usize, name: &str) -> Value {
    json!({ "ph": "M", "name": what, "pid": 1, "tid": tid(track), "args": { "name": padded(name) } })
}

fn arrow_end(phase: &str, id: u64, track: usize, nanos: u64) -> Value {
    json!({
        "ph": phase, "bp": "e", "cat": "creel", "name": "cause", "id": id,
        "pid": 1, "tid": tid(track), "ts": micros(nanos),
    })
}
