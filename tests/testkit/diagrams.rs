use creel::ServiceHandle;
use creel::testkit::{Recording, Simulation};
use serde_json::Value;

use crate::{SECOND, Say, app, recording_of, say, saying};

const AWKWARD: &str = "\"a\" [b] {c} <i>d</i>; #35; %% $$x$$ \\ 日本 é\nend";

/// An event on `front` that causes one there and one on `back`.
fn fan_out(simulated: bool, label: &'static str) -> Recording {
    let (app, [front, back]) = app(["front", "back"]);
    front.on(move |_: &u8, cx| {
        back.post(say(label))?;
        Ok(cx.post(say("own"))?)
    });
    let tree = if simulated { Simulation::new(app).clone() } else { ServiceHandle::new(app) };
    let recorder = saying().attach(&tree).unwrap();
    tree.init().unwrap();
    tree.start().unwrap();
    front.post(0u8).unwrap();
    tree.stop().unwrap();
    recorder.recording().unwrap()
}

fn phase(trace: &str, phase: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_str(trace).unwrap();
    trace["traceEvents"].as_array().unwrap().iter().filter(|e| e["ph"] == phase).cloned().collect()
}

#[test]
fn a_sequence_diagram_has_a_lifeline_for_each_key_and_arrows_from_causes() {
    let (app, [events]) = app(["events"]);
    events.on(|_: &u8, cx| Ok(cx.post_after(say("Kill"), SECOND).map(drop)?));
    let sim = Simulation::new(app);
    let recorder = saying().key(|_: &Say| "task").attach(&sim).unwrap();
    let sim = sim.started().unwrap();
    events.post(0u8).unwrap();
    sim.advance(SECOND);
    let lines = [
        "sequenceDiagram",
        "participant p0 as outside",
        "participant p1 as app#47;events",
        "participant p2 as task",
        "p0->>p1: u8",
        "Note over p0: at#32;1s",
        "p1->>p2: Kill\n",
    ];
    assert_eq!(recorder.recording().unwrap().to_mermaid(), lines.join("\n    "));
}

#[test]
fn names_stay_text_in_a_sequence_diagram() {
    let diagram = recording_of([AWKWARD]).to_mermaid();
    assert_eq!(diagram.lines().count(), 4, "{diagram}");
    let label = diagram.split_once("p0->>p1: ").unwrap().1.trim_end().replace("<br>", "#10;");
    let mut parts = label.split('#');
    let mut decoded = parts.next().unwrap().to_owned();
    for (code, plain) in parts.map(|part| part.split_once(';').unwrap()) {
        assert!(plain.chars().all(char::is_alphanumeric), "{plain}");
        decoded.extend(char::from_u32(code.parse().unwrap()).into_iter().chain(plain.chars()));
    }
    assert_eq!(decoded, AWKWARD);
}

#[test]
fn a_long_diagram_stays_within_what_mermaid_takes_and_says_what_is_left_out() {
    let diagram = recording_of(0..10_000).to_mermaid();
    assert!(diagram.len() < 50_000);
    let left_out = 10_000 - diagram.matches("->>").count();
    assert!(diagram.ends_with(&format!("p0: {left_out}#32;more#32;are#32;not#32;drawn\n")));
}

#[test]
fn a_trace_has_a_track_for_each_thread_and_arrows_from_cause_to_effect() {
    for (simulated, prefix) in [(false, ""), (true, "app/")] {
        let trace = fan_out(simulated, AWKWARD).to_chrome_trace();
        let (slices, names) = (phase(&trace, "X"), phase(&trace, "M"));
        let number = |event: &Value, field: &str| event[field].as_f64().unwrap();
        // As a viewer does it: an arrow's end belongs to the slice around it on its track.
        let describe = |end: &Value| {
            let is_around = |slice: &&Value| {
                let into = number(end, "ts") - number(slice, "ts");
                slice["tid"] == end["tid"] && (0.0..number(slice, "dur")).contains(&into)
            };
            let slice = slices.iter().find(is_around).unwrap();
            let track = names.iter().find(|name| name["tid"] == end["tid"]).unwrap();
            let [name, track] = [&slice["name"], &track["args"]["name"]].map(Value::as_str);
            format!("{} on {}", name.unwrap(), track.unwrap().strip_prefix(prefix).unwrap())
        };
        let mut arrows = Vec::new();
        for (from, to) in phase(&trace, "s").iter().zip(phase(&trace, "f")) {
            assert!(from["id"] == to["id"] && number(from, "ts") <= number(&to, "ts"));
            arrows.push(format!("{} -> {}", describe(from), describe(&to)));
        }
        arrows.sort();
        let across = format!("u8 on front -> {AWKWARD} on back");
        assert_eq!(arrows, [&across, "u8 on front -> own on front"]);
    }
}

#[test]
fn no_string_in_a_trace_ends_in_a_backslash_which_perfetto_would_refuse() {
    let trace = recording_of([r"C:\logs\"]).to_chrome_trace();
    assert_eq!(phase(&trace, "X")[0]["name"], r"C:\logs\ ");
}

#[test]
fn a_filtered_trace_has_no_arrow_from_a_slice_that_is_left_out() {
    let trace = fan_out(true, "across").of_engine("app/back").to_chrome_trace();
    assert_eq!(["X", "s", "f"].map(|ph| phase(&trace, ph).len()), [1, 0, 0]);
}
