//! Drawing a table. Nodes are called `s0`, `s1` and so on, so a user's names only ever appear as escaped labels.

use std::collections::{BTreeMap, BTreeSet};

use crate::table::Line;
use crate::{Event, State, Table};

impl<S: State, E: Event, D, C: ?Sized> Table<S, E, D, C> {
    /// The table as a Mermaid state diagram.
    ///
    /// Arcs between the same two states share one arrow, with a line for each kind; that of a timeout says how long
    /// it is. Arcs from a state to itself are listed in its box, after a `↻`, and so are its stays and
    /// postponed kinds. Ignored and forbidden events are left
    /// out. The text follows the order of the states and kinds, not of the builder's calls, so it can be checked in
    /// and compared.
    #[doc(alias = "generateStateGraph")]
    pub fn to_mermaid(&self) -> String {
        let mut lines = Vec::new();
        for state in S::ALL {
            lines.push(format!("state \"{}\" as s{}", mermaid_text(state.name()), state.index()));
        }
        lines.push(format!("[*] --> s{}", self.initial().index()));
        for ((from, to), labels) in self.arrows(mermaid_text) {
            // Mermaid draws the label of a loop on top of its neighbours' labels.
            lines.push(match from == to {
                true => format!("s{from}: ↻ {}", labels.join("<br>↻ ")),
                false => format!("s{from} --> s{to}: {}", labels.join("<br>")),
            });
        }
        for &state in S::ALL {
            let notes = self.notes(state, mermaid_text);
            lines.extend(
                (!notes.is_empty()).then(|| format!("s{}: {}", state.index(), notes.join("<br>"))),
            );
        }
        for state in S::ALL.iter().filter(|&&state| self.is_final(state)) {
            lines.push(format!("s{} --> [*]", state.index()));
        }
        format!("stateDiagram-v2\n    {}\n", lines.join("\n    "))
    }

    /// The diagram of [`to_mermaid`](Self::to_mermaid) in Graphviz's DOT. Final states have a double border.
    #[doc(alias = "generateGraphViz", alias = "VisualizeStateMachine")]
    pub fn to_dot(&self) -> String {
        let mut lines =
            vec!["node [shape=box, style=rounded]".to_owned(), "start [shape=point]".to_owned()];
        for &state in S::ALL {
            let border = if self.is_final(state) { ", peripheries=2" } else { "" };
            lines.push(format!(
                "s{} [label=\"{}\"{border}]",
                state.index(),
                [vec![dot_text(state.name())], self.notes(state, dot_text)].concat().join("\\n")
            ));
        }
        lines.push(format!("start -> s{}", self.initial().index()));
        for ((from, to), labels) in self.arrows(dot_text) {
            lines.push(format!("s{from} -> s{to} [label=\"{}\"]", labels.join("\\n")));
        }
        format!("digraph {{\n    {};\n}}\n", lines.join(";\n    "))
    }

    /// The lines of a state that are no arcs.
    fn notes(&self, state: S, escape: fn(&str) -> String) -> Vec<String> {
        let note = |(kind, name): (usize, &&str)| match self.cell(state, kind)?.line {
            Line::Stay => Some(format!("{} (stays)", escape(name))),
            Line::Postpone => Some(format!("{} (postponed)", escape(name))),
            Line::Arc | Line::Ignore | Line::Forbid => None,
        };
        E::KINDS.iter().enumerate().filter_map(note).collect()
    }

    /// The labels between each pair of states, by their indices.
    fn arrows(&self, escape: fn(&str) -> String) -> BTreeMap<(usize, usize), Vec<String>> {
        let mut arrows = BTreeMap::<_, Vec<_>>::new();
        for (from, kind) in crate::table::pairs::<S, E>() {
            let name = escape(E::KINDS[kind]);
            let label = match &self.0.timeouts[from.index()] {
                Some(timeout) if timeout.kind == kind && timeout.from_data.is_some() => {
                    format!("{name} (timeout)")
                }
                Some(timeout) if timeout.kind == kind => {
                    format!("{name} (after {:?})", timeout.after)
                }
                _ => name,
            };
            for to in self.targets(from, kind).iter().map(|to| to.index()).collect::<BTreeSet<_>>()
            {
                arrows.entry((from.index(), to)).or_default().push(label.clone());
            }
        }
        arrows
    }
}

/// Mermaid reads a label as its own syntax, then as Markdown, then as HTML, so all ASCII but letters and digits is
/// written as an entity. That includes the space, because `direction LR` is a statement even inside quotes.
pub fn mermaid_text(name: &str) -> String {
    if name.trim_matches(' ').is_empty() {
        // An empty label is a syntax error, and a blank one cannot be laid out.
        return "#160;".to_owned();
    }
    escape(name, "<br>", |c| match c {
        // Mermaid's own marks for entities begin with these, even in its output. A word joiner breaks them up.
        'ﬂ' | '¶' => Some(format!("{c}#8288;")),
        _ => (c.is_whitespace() || c.is_ascii_punctuation()).then(|| format!("#{};", u32::from(c))),
    })
}

fn dot_text(name: &str) -> String {
    escape(name, "\\n", |c| match c {
        '"' | '\\' => Some(format!("\\{c}")),
        // Graphviz expands HTML entities in plain labels too.
        '&' => Some("&amp;".to_owned()),
        _ => None,
    })
}

/// `name` with its line ends as `newline` and `special` characters replaced. Other control characters cannot be
/// drawn, so they are spelled as in Rust source.
fn escape(name: &str, newline: &str, special: fn(char) -> Option<String>) -> String {
    let text = |c: char| special(c).unwrap_or_else(|| c.to_string());
    name.replace("\r\n", "\n")
        .chars()
        .map(|c| match c {
            '\n' => newline.to_owned(),
            c if c.is_control() => c.escape_debug().map(text).collect(),
            c => text(c),
        })
        .collect()
}
