//! What the `tracing` feature costs: unused, with a subscriber, and with a span on each event.

use std::time::Instant;

use crate::dispatch::dispatcher;
use crate::harness::{Figures, Row, Total, Totals, rate};

const POSTS: u64 = 2_000_000;

pub fn rows() -> Vec<Row> {
    // This row comes first: once a subscriber has been set, `tracing` is asked at each post.
    let unused = Row::rate("tracing: one poster").variant("no subscriber", post);
    #[cfg(feature = "tracing")]
    let used = Row::rate("tracing: one poster")
        .variant("a subscriber, and no span", || with_subscriber(post))
        .variant("a span on each event", || {
            with_subscriber(|| tracing::info_span!("request").in_scope(post))
        });
    vec![
        unused,
        #[cfg(feature = "tracing")]
        used,
    ]
}

#[cfg(feature = "tracing")]
fn with_subscriber(work: impl FnOnce() -> Figures) -> Figures {
    tracing::subscriber::with_default(tracing_subscriber::registry(), work)
}

fn post() -> Figures {
    let totals = Totals::default();
    let mut tally = totals.tally();
    let (tree, events) =
        dispatcher(|events| events.on(move |&event: &u64, _| Ok(tally.add(event))))?;
    let start = Instant::now();
    (0..POSTS).try_for_each(|event| events.post(event))?;
    events.flush()?;
    let took = start.elapsed();
    tree.stop()?;
    totals.check(Total::of(0..POSTS))?;
    rate(POSTS, took)
}
