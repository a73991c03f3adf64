//! Retries, rates and fairness, in every engine.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/heap.rs"]
mod heap;

mod advice;
mod backoff;
mod context;
mod cost;
mod floods;
mod order;
mod rates;
mod stuck;
mod support;
