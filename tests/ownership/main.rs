//! What a service owns, and how subtrees come and go while the tree runs on.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/heap.rs"]
mod heap;
#[path = "../service/probe.rs"]
#[allow(dead_code, reason = "each test binary uses its own part")]
mod probe;
mod support;

mod flapping;
mod held;
mod owned;
mod provided;
mod requests;
mod restarts;
mod side_by_side;
mod switch;
