//! A fault campaign on real threads: random trees of all engines, with work flowing between them,
//! and an error, a panic, a hang, a slow call or a stop at each kind of callback and destructor, and
//! in the logger. Each item has an id, by which its one end is checked. Deadlines are on a manual
//! clock that moves only while something hangs.
//!
//! `CREEL_CASES` sets the number of cases, and `CREEL_SEED` the first one's seed. A seed fixes the
//! tree and the faults, but not the order in which the threads run.

#[path = "../common/mod.rs"]
mod common;

mod case;
mod checks;
mod clock;
mod dispatcher;
mod items;
mod ledger;
mod logged;
mod plan;
mod rare;
mod releases;
mod run;
mod scheduler;
mod tasks;
mod tenants;
mod terms;
mod tracked;
mod tree;
mod waits;
mod work;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::{env, fs, thread};

use plan::{FAULTS, SITES};

const CASES: u64 = 1500;
/// Most of a case's time is spent waiting.
const AT_ONCE: usize = 48;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn thread_count() -> Option<usize> {
    cfg!(target_os = "linux").then(|| fs::read_dir("/proc/self/task").unwrap().count())
}

#[test]
fn a_tree_stops_and_accounts_for_everything_whatever_its_callbacks_do() {
    logged::install();
    let (first, cases) = (setting("CREEL_SEED", 0), setting("CREEL_CASES", CASES));
    let threads_before = thread_count();
    let seeds = Mutex::new(first..first + cases);
    let (reached, failures) = (Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        for outcome in std::iter::from_fn(next).map(run::case) {
            match outcome {
                Ok(fired) => fired.iter().for_each(|fired| {
                    let mut reached = reached.lock().unwrap();
                    reached.entry(fired.site).or_insert([0; FAULTS.len()])[fired.fault as usize] +=
                        1;
                }),
                Err(failure) => failures.lock().unwrap().push(format!("FAILED {failure}")),
            }
        }
    };
    thread::scope(|scope| (0..AT_ONCE).for_each(|_| _ = scope.spawn(work)));

    let (reached, failures) = (reached.into_inner().unwrap(), failures.into_inner().unwrap());
    println!("{FAULTS:?} in {cases} cases: {reached:?}");
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
    let missed: Vec<_> = SITES.iter().filter(|site| !reached.contains_key(site)).collect();
    assert!(missed.is_empty() || cases < CASES, "no fault reached {missed:?}");
    // This sees the threads that never ran a callback too.
    common::eventually(|| (thread_count() <= threads_before).then_some(()));
}
