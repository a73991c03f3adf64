use std::time::Duration;

use creel_state::mermaid_text;
use foldhash::HashMap;

use crate::{Entry, Recording};

/// By default Mermaid refuses more than 50,000 characters. The rest is for the closing notes.
const MAX_BYTES: usize = 45_000;

/// The engine and the key of a lifeline; `None` is everything outside the engines.
type Lifeline<'a> = Option<(&'a str, Option<&'a str>)>;

fn lifeline(entry: &Entry) -> (&str, Option<&str>) {
    (entry.engine(), entry.key())
}

impl Recording {
    /// The recording as a Mermaid sequence diagram.
    ///
    /// Each key has a lifeline, and each engine has one for its entries without a key. An entry is
    /// an arrow from the lifeline of its cause. In a simulation, a note marks each move of the clock.
    ///
    /// Mermaid takes 50,000 characters, or about a thousand arrows. A longer recording ends in a
    /// note that says how much is left out; [`filter`](Self::filter) it first.
    pub fn to_mermaid(&self) -> String {
        // Lifelines are called `p0`, `p1` and so on, so users' names are only ever escaped labels.
        let mut numbers = HashMap::<Lifeline<'_>, usize>::from_iter([(None, 0)]);
        let mut head = "sequenceDiagram\n    participant p0 as outside\n".to_owned();
        let mut body = String::new();
        let (mut clock, mut left) = (Duration::ZERO, self.entries().len());
        for entry in self.entries() {
            let (mut declared, mut drawn) = (String::new(), String::new());
            let [from, to] = [self.cause_of(entry), Some(entry)].map(|end| {
                let (line, next) = (end.map(lifeline), numbers.len());
                *numbers.entry(line).or_insert_with(|| {
                    let name = line.map_or("", |(engine, key)| key.unwrap_or(engine));
                    declared += &format!("    participant p{next} as {}\n", mermaid_text(name));
                    next
                })
            });
            if self.simulated && entry.began() != clock {
                clock = entry.began();
                drawn += &note(&format!("at {clock:?}"));
            }
            drawn += &format!("    p{from}->>p{to}: {}\n", mermaid_text(&entry.name()));
            if head.len() + declared.len() + body.len() + drawn.len() > MAX_BYTES {
                body += &note(&format!("{left} more are not drawn"));
                break;
            }
            head += &declared;
            body += &drawn;
            left -= 1;
        }
        let gap = self.gap.iter().map(|gap| format!("incomplete: {gap}"));
        body.extend(gap.map(|gap| note(&gap[..gap.floor_char_boundary(300)])));
        head + &body
    }
}

fn note(text: &str) -> String {
    format!("    Note over p0: {}\n", mermaid_text(text))
}
