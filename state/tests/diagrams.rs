//! The text of diagrams.

mod common;

use std::time::Duration;

use common::TaskState::*;
use common::*;
use creel_state::{Event, Kinds, State, Table};

/// One table, declared first to last or last to first.
fn task_table(reversed: bool) -> TaskTable {
    let mut lines: [fn(Builder) -> Builder; 7] = [
        |b| b.arc::<Schedule>(New, Running),
        |b| b.arc::<Kill>([New, Running], Killed),
        |b| b.choose::<Finish>(Running, [Done, Running, Done], |_, _, _| Ok(Done)),
        |b| b.arc::<Silence>(Running, Killed),
        |b| b.timeout(Running, Duration::from_secs(5), || Silence),
        |b| b.ignore::<Kill>([Done, Killed]),
        |b| b.finals([Killed, Done]),
    ];
    if reversed {
        lines.reverse();
    }
    lines.iter().fold(TaskTable::builder(New), |builder, line| line(builder)).build().unwrap()
}

#[test]
fn mermaid_shows_arcs_timeouts_and_finals_whatever_the_order_of_declaration() {
    let expected = r#"stateDiagram-v2
    state "New" as s0
    state "Running" as s1
    state "Done" as s2
    state "Killed" as s3
    [*] --> s0
    s0 --> s1: Schedule
    s0 --> s3: Kill
    s1: ↻ Finish
    s1 --> s2: Finish
    s1 --> s3: Kill<br>Silence (after 5s)
    s2 --> [*]
    s3 --> [*]
"#;
    assert_eq!(task_table(false).to_mermaid(), expected);
    assert_eq!(task_table(true).to_mermaid(), expected);
}

#[test]
fn dot_shows_arcs_timeouts_and_finals_whatever_the_order_of_declaration() {
    let expected = r#"digraph {
    node [shape=box, style=rounded];
    start [shape=point];
    s0 [label="New"];
    s1 [label="Running"];
    s2 [label="Done", peripheries=2];
    s3 [label="Killed", peripheries=2];
    start -> s0;
    s0 -> s1 [label="Schedule"];
    s0 -> s3 [label="Kill"];
    s1 -> s1 [label="Finish"];
    s1 -> s2 [label="Finish"];
    s1 -> s3 [label="Kill\nSilence (after 5s)"];
}
"#;
    assert_eq!(task_table(false).to_dot(), expected);
    assert_eq!(task_table(true).to_dot(), expected);
}

/// A name, its Mermaid label and its DOT label.
const NAMES: [(&str, &str, &str); 12] = [
    ("say \"hi\"", "say#32;#34;hi#34;", r#"say \"hi\""#),
    ("[*]<b>", "#91;#42;#93;#60;b#62;", "[*]<b>"),
    ("a\nb\r\nc", "a<br>b<br>c", r"a\nb\nc"),
    ("état状態", "état状態", "état状態"),
    ("state", "state", "state"),
    ("node", "node", "node"),
    ("direction LR", "direction#32;LR", "direction LR"),
    ("&lt;#35;ﬂ¶", "#38;lt#59;#35;35#59;ﬂ#8288;¶#8288;", "&amp;lt;#35;ﬂ¶"),
    (r"\N\", "#92;N#92;", r"\\N\\"),
    ("\t\0", "#92;t#92;0", r"\\t\\0"),
    ("", "#160;", ""),
    (" ", "#160;", " "),
];

/// The only state and the only kind of a table, both with the `N`th name.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Named<const N: usize>;

impl<const N: usize> State for Named<N> {
    const ALL: &'static [Self] = &[Self];
    fn index(self) -> usize {
        0
    }
    fn name(self) -> &'static str {
        NAMES[N].0
    }
}

impl<const N: usize> Event for Named<N> {
    const KINDS: &'static [&'static str] = &[NAMES[N].0];
    fn kind(&self) -> usize {
        0
    }
}

impl<const N: usize> Kinds<Self> for Named<N> {
    type Payload = Self;
    fn kinds() -> Vec<usize> {
        vec![0]
    }
    fn payload(event: &Self) -> Option<&Self> {
        Some(event)
    }
}

fn draw<const N: usize>() -> (String, String) {
    let table =
        Table::<Named<N>, Named<N>>::builder(Named).arc::<Named<N>>(Named, Named).build().unwrap();
    (table.to_mermaid(), table.to_dot())
}

#[test]
fn any_name_is_drawn_as_text_and_never_read_as_syntax() {
    let drawings: [_; NAMES.len()] = [
        draw::<0>, draw::<1>, draw::<2>, draw::<3>, draw::<4>, draw::<5>, draw::<6>, draw::<7>,
        draw::<8>, draw::<9>, draw::<10>, draw::<11>,
    ];
    for (draw, (_, in_mermaid, in_dot)) in drawings.into_iter().zip(NAMES) {
        let (mermaid, dot) = draw();
        assert_eq!(
            mermaid,
            format!(
                "stateDiagram-v2\n    state \"{in_mermaid}\" as s0\n    [*] --> s0\n    s0: ↻ {in_mermaid}\n"
            )
        );
        assert!(dot.ends_with(&format!("s0 [label=\"{in_dot}\"];\n    start -> s0;\n    s0 -> s0 [label=\"{in_dot}\"];\n}}\n")), "{dot}");
    }
}
