//! Assertions on order, and the differences that they print.

use std::time::{Duration, Instant};

use creel_core::one_line;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use crate::{Entry, Recording};

/// How many entries that match are shown on each side of a difference.
const CONTEXT: usize = 3;
/// The longest run of lines of one kind, and the most places, that a message shows.
const MAX_LINES: usize = 10;
/// After this long, a coarser difference will do.
const DIFF_TIME: Duration = Duration::from_secs(1);

impl Recording {
    /// Asserts that the entries print as `expected`: all of them, in this order.
    ///
    /// # Panics
    ///
    /// If they do not, with the difference; and if the recording is incomplete.
    #[track_caller]
    pub fn assert_order(&self, expected: impl IntoIterator<Item = impl ToString>) {
        self.assert_texts("the order", Entry::to_string, expected);
    }

    /// Asserts that the entries with this key have the [names](Entry::name) `expected`: all of
    /// them, in this order. Other keys may come between them.
    ///
    /// # Panics
    ///
    /// If they do not, with the difference; and if the recording is incomplete.
    #[track_caller]
    pub fn assert_order_for(
        &self,
        key: impl ToString,
        expected: impl IntoIterator<Item = impl ToString>,
    ) {
        let key = key.to_string();
        let of_key = self.filter(|entry| entry.key() == Some(&key));
        let mut subject = format!("the order for `{}`", one_line(&key));
        if of_key.entries().len() == 0 {
            let keys = some_of(self.entries().filter_map(|entry| entry.key().map(str::to_owned)));
            subject += &format!(", which is not among the keys ({keys}),");
        }
        of_key.assert_texts(&subject, Entry::name, expected);
    }

    /// Asserts that there are entries that print as `earlier` and as `later`, and that all of the
    /// first kind began before any of the second.
    ///
    /// # Panics
    ///
    /// If that is not so, with the entries that are out of order; and if the recording is
    /// incomplete.
    #[track_caller]
    pub fn assert_before(&self, earlier: &str, later: &str) {
        self.assert_complete();
        let texts: Vec<_> = self.entries().map(Entry::to_string).collect();
        let claim = format!("expected `{}` before `{}`", one_line(earlier), one_line(later));
        let last = texts.iter().rposition(|text| text == earlier);
        let first = texts.iter().position(|text| text == later);
        let (Some(last), Some(first)) = (last, first) else {
            let absent = one_line(if last.is_none() { earlier } else { later });
            panic!("{claim}, but `{absent}` is not among the entries ({})", some_of(texts));
        };
        if first <= last {
            let is_near = |at: usize| at.abs_diff(first).min(at.abs_diff(last)) <= CONTEXT;
            let shown = self.entries().enumerate().filter(|&(at, _)| is_near(at));
            let (mut lines, mut next) = (String::new(), 0);
            for (at, entry) in shown {
                lines += &skipped(at - next, "more");
                let mark = if at == first || at == last { '>' } else { ' ' };
                lines += &line(mark, Some(entry), &texts[at]);
                next = at + 1;
            }
            panic!("{claim}, but it came after:\n{lines}{}", skipped(texts.len() - next, "more"));
        }
    }

    #[track_caller]
    fn assert_complete(&self) {
        if let Some(gap) = &self.gap {
            panic!("cannot assert on an incomplete recording: {gap}");
        }
    }

    #[track_caller]
    fn assert_texts(
        &self,
        subject: &str,
        text: fn(&Entry) -> String,
        expected: impl IntoIterator<Item = impl ToString>,
    ) {
        self.assert_complete();
        let expected: Vec<_> = expected.into_iter().map(|text| text.to_string()).collect();
        let recorded: Vec<_> = self.entries().map(text).collect();
        assert!(
            expected == recorded,
            "{subject} differs (- expected, + recorded):\n{}",
            difference(&expected, &recorded, &self.entries().collect::<Vec<_>>())
        );
    }
}

/// `recorded` has the texts of `entries`.
fn difference(expected: &[String], recorded: &[String], entries: &[&Entry]) -> String {
    let deadline = Instant::now().checked_add(DIFF_TIME);
    let ops = capture_diff_slices_deadline(Algorithm::Myers, expected, recorded, deadline);
    let places = group_diff_ops(ops, CONTEXT);
    let (mut lines, mut next) = (String::new(), 0);
    for op in places.iter().take(MAX_LINES).flatten().take(MAX_LINES * 4) {
        let (tag, old, new) = op.as_tag_tuple();
        lines += &skipped(new.start.saturating_sub(next), "that match");
        next = new.end;
        let runs = match tag {
            DiffTag::Equal => vec![(' ', new)],
            _ => vec![('-', old), ('+', new)],
        };
        for (mark, run) in runs {
            lines.extend(run.clone().take(MAX_LINES).map(|at| match mark {
                '-' => line(mark, None, &expected[at]),
                _ => line(mark, Some(entries[at]), &recorded[at]),
            }));
            lines += &skipped(run.len().saturating_sub(MAX_LINES), &format!("more with {mark}"));
        }
    }
    lines + &skipped(recorded.len() - next, "more")
}

fn line(mark: char, entry: Option<&Entry>, text: &str) -> String {
    let id = entry.map(|entry| entry.id().to_string()).unwrap_or_default();
    format!("{mark} {id:>4}  {}\n", one_line(text))
}

fn skipped(count: usize, what: &str) -> String {
    if count == 0 { String::new() } else { format!("        ... {count} {what}\n") }
}

/// The first few that differ, as a hint at what could have been meant.
fn some_of(texts: impl IntoIterator<Item = String>) -> String {
    let mut quoted = Vec::new();
    for text in texts.into_iter().map(|text| format!("`{}`", one_line(&text))) {
        match quoted.contains(&text) {
            false if quoted.len() == MAX_LINES => return quoted.join(", ") + ", ...",
            false => quoted.push(text),
            true => {}
        }
    }
    if quoted.is_empty() { "there are none".to_owned() } else { quoted.join(", ") }
}
