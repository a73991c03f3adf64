//! The production master under the simulation. Only an attempt's work is modelled, with timers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::mpsc;

use anyhow::{anyhow, ensure};
use creel::testkit::{Simulation, explore};

use super::job::JobState;
use super::*;
use crate::count;

const SECOND: Duration = Duration::from_secs(1);
const SETTINGS: Settings = Settings { workers: 3, reducers: 2, timeout: Duration::from_secs(10) };

/// What an attempt does, in whole seconds, so that many things happen at the same moment.
#[derive(Clone, Copy)]
enum Fate {
    Works(u32),
    FailsAfter(u32),
    /// It finishes, but sends no heartbeat.
    WorksSilently(u32),
    /// It holds its slot until it is cancelled.
    Hangs,
}

struct Tick {
    assignment: Assignment,
    done: Completion<Counts>,
    fate: Fate,
    age: u32,
}

fn tick(mut tick: Tick, cx: &mut creel::EventContext) -> Result<()> {
    tick.age += 1;
    let Tick { assignment, done, age, .. } = &tick;
    let result = match tick.fate {
        _ if done.context().is_interrupted() => Err(anyhow!("interrupted")),
        Fate::FailsAfter(time) if *age >= time => Err(anyhow!("modelled failure")),
        Fate::Works(time) | Fate::WorksSilently(time) if *age >= time => match &assignment.input {
            Input::Map { file, partitions } => {
                let text = format!("all {}", file.path.display());
                count::map(text.as_bytes(), 0, *partitions, |_| Ok(()))
            }
            Input::Reduce { partition, maps } => count::reduce(maps, *partition, |_| Ok(())),
        },
        fate => {
            if let Fate::Works(time) | Fate::FailsAfter(time) = fate {
                assignment.heartbeat(f64::from(*age) / f64::from(time))?;
            }
            cx.post_after(tick, SECOND)?;
            return Ok(());
        }
    };
    tick.done.complete(result);
    Ok(())
}

/// How and when the job is killed.
#[derive(Clone, Copy)]
enum Killer {
    Nobody,
    Event(Duration),
    /// As Ctrl-C does it.
    Stop(Duration),
}

/// Kills the job after this many hops.
struct Fuse(Killer, u32);

struct Run {
    state: JobState,
    /// The tasks' and attempts' events, as `Commit for map_3_0`.
    events: BTreeSet<String>,
}

impl Run {
    fn has(&self, event: &str) -> bool {
        self.events.iter().any(|seen| seen.starts_with(event))
    }
}

/// Runs one job to its end, and checks what must hold for every run.
fn simulate(
    seed: u64,
    sizes: &[u64],
    killer: Killer,
    fate: impl Fn(AttemptId) -> Fate + Send + Sync + 'static,
) -> Result<Run> {
    let node = AsyncDispatcher::new("node");
    let ticks = node.handle();
    ticks.on_owned(tick)?;
    let killing = node.handle();
    let file = |(at, &size)| InputFile { path: Path::new(&format!("f{at}")).into(), size };
    let files = sizes.iter().enumerate().map(file).collect();
    let Master { tree, events } = Master::new(files, SETTINGS, move |assignment, done| {
        let fate = fate(assignment.id);
        ticks.post_after(Tick { assignment, done, fate, age: 0 }, SECOND).unwrap();
    })?;
    let (report, finished) = mpsc::channel();
    events.on_owned(move |ended: Finished, _| Ok(report.send(ended)?))?;
    let sim = Simulation::with_seed(CompositeService::new("test").with(node).with(tree), seed);
    let recorder = recorder().attach(&sim)?;
    let sim = sim.started()?;

    // The kill comes from another engine, so the seed places it among the events of its moment.
    let master = events.sender();
    killing.on(move |&Fuse(killer, left): &Fuse, cx| {
        match killer {
            _ if left > 0 => cx.post(Fuse(killer, left - 1))?,
            Killer::Stop(_) => cx.request_stop(),
            _ => master.post(ToJob::new(TheJob, Kill))?,
        }
        Ok(())
    });
    if let Killer::Event(at) | Killer::Stop(at) = killer {
        killing.post_after(Fuse(killer, fastrand::Rng::with_seed(!seed).u32(..20)), at)?;
    }
    let mut waits = (0..600).map(|_| sim.advance(SECOND));
    let ended = waits.find_map(|()| finished.try_recv().ok());
    let Finished { state, result } = ended.ok_or_else(|| anyhow!("no end: {}", sim.status()))?;

    // A cancelled attempt notices at its next tick. This comes before the stop, which would free
    // a leaked slot and so hide it.
    sim.advance(SECOND);
    let status = sim.status();
    for path in ["launcher", "liveliness"] {
        let engine = sim.find(&format!("test/master/{path}")).and_then(|s| s.status().engine);
        ensure!(engine.is_some_and(|e| e.totals.pending == 0), "{path} is not idle: {status}");
    }
    sim.stop()?;
    ensure!(finished.try_recv().is_err(), "the job ended twice");
    ensure!(result.is_ok() == (state == JobState::Succeeded));

    let mut commits = BTreeMap::<_, u32>::new();
    let recording = recorder.recording()?;
    for entry in recording.entries().filter(|entry| entry.label() == Some("AttemptCommitted")) {
        *commits.entry(entry.key()).or_default() += 1;
    }
    ensure!(commits.values().all(|&count| count == 1), "a task committed twice: {commits:?}");
    if let Ok(reduced) = result {
        ensure!(commits.len() == sizes.len() + SETTINGS.reducers as usize);
        let all = (!sizes.is_empty()).then(|| format!("all\t{}\n", sizes.len()));
        let expected = all.into_iter().chain((0..sizes.len()).map(|at| format!("f{at}\t1\n")));
        let mut output = Vec::new();
        count::write_merged(&reduced, &mut output)?;
        ensure!(String::from_utf8(output)? == expected.collect::<String>(), "wrong counts");
    }
    Ok(Run { state, events: recording.entries().map(ToString::to_string).collect() })
}

#[test]
fn under_failures_stragglers_and_kills_the_job_ends_once_commits_once_and_frees_every_slot() {
    let mut seen = BTreeSet::new();
    explore(0..1000, |seed| {
        let mut dice = fastrand::Rng::with_seed(seed);
        let at = SECOND * dice.u32(..25);
        let killer = [Killer::Nobody, Killer::Event(at), Killer::Stop(at)][dice.usize(..3)];
        let fates: Vec<_> = (0..40)
            .map(|_| match dice.u32(..20) {
                0..5 => Fate::FailsAfter(dice.u32(1..4)),
                5..7 => Fate::Works(dice.u32(6..14)),
                7..9 => Fate::WorksSilently(dice.u32(6..12)),
                9 => Fate::Hangs,
                _ => Fate::Works(dice.u32(1..4)),
            })
            .collect();
        let run = simulate(seed, &vec![100; dice.usize(..8)], killer, move |id| {
            let task = match id.task {
                TaskId::Map(index) => index,
                TaskId::Reduce(partition) => 8 + partition as usize,
            };
            fates[4 * task + id.number as usize]
        })?;
        seen.insert(run.state.to_string());
        seen.extend(["Speculate", "Expired"].into_iter().filter(|e| run.has(e)).map(String::from));
        Ok(())
    })
    .unwrap();
    assert_eq!(Vec::from_iter(seen), ["Expired", "Failed", "Killed", "Speculate", "Succeeded"]);
}

/// The attempts of the first map have these fates. All others work for two seconds.
fn with_first_map(sizes: &[u64], fates: &'static [Fate]) -> Run {
    let fate = |id: AttemptId| match id.task {
        TaskId::Map(0) => fates[id.number as usize],
        _ => Fate::Works(2),
    };
    simulate(0, sizes, Killer::Nobody, fate).unwrap()
}

#[test]
fn a_twin_that_finishes_first_commits_and_the_straggler_is_killed() {
    let run = with_first_map(&[100; 3], &[Fate::Works(100), Fate::Works(2)]);
    assert!(run.has("Commit for map_0_1") && run.has("Kill for map_0_0"));
}

#[test]
fn a_straggler_that_finishes_first_commits_and_its_twin_is_killed() {
    let run = with_first_map(&[100; 3], &[Fate::Works(9), Fate::Works(100)]);
    assert!(run.has("Commit for map_0_0") && run.has("Kill for map_0_1"));
}

#[test]
fn one_large_file_among_small_ones_is_neither_timed_out_nor_given_a_twin() {
    let run = with_first_map(&[1 << 30, 100, 100, 100], &[Fate::Works(200)]);
    assert!(run.state == JobState::Succeeded && !run.has("Speculate") && !run.has("Expired"));
}

#[test]
fn a_silent_attempt_is_timed_out_and_retried() {
    let run = with_first_map(&[100], &[Fate::Hangs, Fate::Works(2)]);
    assert!(run.has("Expired for map_0_0") && run.has("Commit for map_0_1"));
}

#[test]
fn waiting_for_a_slot_is_not_silence() {
    let run = simulate(0, &[100; 9], Killer::Nobody, |_| Fate::Works(30)).unwrap();
    assert!(run.state == JobState::Succeeded && !run.has("Expired"));
}

#[test]
fn the_fourth_failure_of_a_task_fails_the_job() {
    const FAILS: Fate = Fate::FailsAfter(1);
    assert_eq!(
        with_first_map(&[1], &[FAILS, FAILS, FAILS, Fate::Works(1)]).state,
        JobState::Succeeded
    );
    assert_eq!(with_first_map(&[1], &[FAILS; 4]).state, JobState::Failed);
}
