//! A router against a plain model, over random events, times, evictions and restarts.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::common::Log;
use crate::support::*;

const IDS: u32 = 3;
const LINGER: Duration = Duration::from_secs(25);
const MAX_POSTPONED: usize = 4;

/// A state, the notes, and the deadline on a clock that runs on through restarts.
type Row = (Job, Notes, Option<Duration>);

#[derive(Default)]
struct Model {
    now: Duration,
    live: BTreeMap<u32, (Row, Vec<JobEvent>)>,
    lingering: BTreeMap<u32, (Job, Duration)>,
    /// Each machine that is gone, with its last state and notes.
    gone: Vec<(u32, Job, Notes)>,
    unfinished: Vec<ToJob>,
    late: u64,
    errors: u64,
}

impl Model {
    fn post(&mut self, id: u32, event: JobEvent) {
        use JobEvent as E;
        let Some(((state, notes, deadline), postponed)) = self.live.get_mut(&id) else {
            match (self.lingering.get(&id), event) {
                (None, E::Open(_)) => _ = self.live.insert(id, ((Waiting, vec![], None), vec![])),
                (Some((Done, _)), E::Finish(_)) => {}
                _ => self.late += 1,
            }
            return;
        };
        let next = match (*state, &event) {
            (Waiting, E::Note(_) | E::Pause(_) | E::Finish(_)) => {
                postponed.push(event);
                if postponed.len() > MAX_POSTPONED {
                    self.fail(id);
                }
                return;
            }
            (Running, E::Note(Note(BAD)) | E::Start(_)) => return self.fail(id),
            (Running, E::Note(Note(note))) => return notes.push(*note),
            (Waiting, E::Start(_)) => Running,
            (Running, E::Pause(_)) => Waiting,
            (Running, E::Finish(_)) => Done,
            (_, E::Cancel(_)) | (Running, E::Overdue(_)) => Lost,
            _ => return self.late += 1,
        };
        (*state, *deadline) = (next, (next == Running).then_some(self.now + LIMIT));
        if matches!(next, Done | Lost) {
            return self.end(id);
        }
        for event in mem::take(postponed) {
            match self.live.contains_key(&id) {
                true => self.post(id, event),
                false => self.unfinished.push(to(id, event)),
            }
        }
    }

    fn fail(&mut self, id: u32) {
        self.errors += 1;
        self.end(id);
    }

    fn end(&mut self, id: u32) {
        let (state, _) = self.evict(id).unwrap();
        self.lingering.insert(id, (state, self.now + LINGER));
    }

    fn evict(&mut self, id: u32) -> Option<(Job, Notes)> {
        self.lingering.remove(&id);
        let ((state, notes, _), postponed) = self.live.remove(&id)?;
        self.unfinished.extend(postponed.into_iter().map(|event| to(id, event)));
        self.gone.push((id, state, notes.clone()));
        Some((state, notes))
    }

    fn advance(&mut self, by: Duration) {
        let end = self.now + by;
        for (id, (_, _, deadline)) in self.rows() {
            if let Some(deadline) = deadline.filter(|&deadline| deadline <= end) {
                self.now = deadline;
                self.post(id, Overdue.into());
            }
        }
        self.now = end;
        self.lingering.retain(|_, (_, until)| *until > end);
    }

    fn rows(&self) -> BTreeMap<u32, Row> {
        self.live.iter().map(|(&id, (row, _))| (id, row.clone())).collect()
    }
}

#[derive(Clone, Default)]
struct Store(Arc<Mutex<BTreeMap<u32, Row>>>);

/// Starts a router from what is in the store, which it then keeps up to date by the batch.
fn boot(store: &Store, epoch: Duration, gone: &Log<(u32, Job, Notes)>) -> Rig {
    let mut router = router().linger(LINGER).max_postponed(MAX_POSTPONED);
    for (id, (state, notes, deadline)) in store.0.lock().unwrap().clone() {
        router = router.restore(id, state, notes, deadline.map(|deadline| deadline - epoch));
    }
    let (store, gone) = (store.clone(), gone.clone());
    let router = router.on_error(|_, _, _, _, _| Ok(())).on_late(|_, _| Ok(()));
    Rig::with(router, |events, router| {
        let changes = events.local(Vec::new());
        events.register(router.on_change(move |change, cx| {
            let deadline = change.timeout.map(|left| epoch + cx.now() + left);
            let row = (change.state, change.data.clone(), deadline);
            Ok(cx[changes].push((*change.id, row, change.is_gone)))
        }));
        events.on_batch_end(move |cx| {
            let mut rows = store.0.lock().unwrap();
            for (id, row, is_gone) in cx[changes].drain(..) {
                if is_gone {
                    rows.remove(&id);
                    gone.push((id, row.0, row.1));
                } else {
                    rows.insert(id, row);
                }
            }
            Ok(())
        });
    })
}

/// The order between machines is not promised.
fn by_id<T>(mut items: Vec<T>, id: fn(&T) -> u32) -> Vec<T> {
    items.sort_by_key(id);
    items
}

fn random_event(dice: &mut fastrand::Rng) -> JobEvent {
    match dice.u32(..24) {
        0..5 => Open.into(),
        5..9 => Start.into(),
        9..12 => Pause.into(),
        12 => Finish.into(),
        13 => Cancel.into(),
        14 => Note(BAD).into(),
        15 => Overdue.into(),
        _ => Note(dice.u32(100..200)).into(),
    }
}

fn compare(rig: &Rig, model: &mut Model, store: &Store, gone: &Log<(u32, Job, Notes)>, at: &str) {
    let [_, pending, _] = rig.account();
    let postponed: usize = model.live.values().map(|(_, postponed)| postponed.len()).sum();
    assert_eq!(pending, postponed as u64, "{at}");
    assert_eq!(*store.0.lock().unwrap(), model.rows(), "{at}");
    let [real, expected] = [gone.take(), mem::take(&mut model.gone)].map(|all| by_id(all, |g| g.0));
    assert_eq!(real, expected, "{at}");
    let unfinished = [rig.unfinished.take(), mem::take(&mut model.unfinished)];
    let [real, expected] = unfinished.map(|all| by_id(all, |to| to.id));
    assert_eq!(real, expected, "{at}");
    let status = rig.events.status();
    assert_eq!((status.late, status.totals.failed), (model.late, model.errors), "{at}");
    for id in 0..IDS {
        let live = model.live.get(&id).map(|(row, _)| row.0);
        let expected = live.or(model.lingering.get(&id).map(|(state, _)| *state));
        assert_eq!(rig.ask(move |jobs, cx| jobs.state(cx, &id)), expected, "{at}");
    }
    for state in [New, Waiting, Running, Done, Lost] {
        let expected = model.live.values().filter(|(row, _)| row.0 == state).count();
        let shown = status.routers.values().next().unwrap().machines[&format!("{state:?}")];
        assert_eq!(shown, expected as u64, "{at}");
    }
}

#[test]
fn a_router_does_what_a_plain_model_does() {
    for seed in 0..60 {
        let (mut dice, mut model) = (fastrand::Rng::with_seed(seed), Model::default());
        let (store, gone) = (Store::default(), Log::new());
        let mut rig = boot(&store, model.now, &gone);
        for step in 0..200 {
            let id = dice.u32(..IDS);
            match dice.u32(..30) {
                0 => {
                    let evicted = rig.ask(move |jobs, cx| jobs.evict(cx, &id).unwrap());
                    assert_eq!(evicted, model.evict(id), "seed {seed}, step {step}");
                }
                1 => {
                    // Events may still be queued, and a stop handles them.
                    rig.sim.stop().unwrap();
                    let left = by_id(rig.unfinished.take(), |to| to.id);
                    let mut expected = mem::take(&mut model.unfinished);
                    let postponed = model.live.iter().flat_map(|(&id, (_, events))| {
                        events.iter().map(move |event| to(id, event.clone()))
                    });
                    let postponed: Vec<_> = postponed.collect();
                    expected.extend(postponed.clone());
                    assert_eq!(left, by_id(expected, |to| to.id), "seed {seed}, step {step}");
                    rig = boot(&store, model.now, &gone);
                    postponed.into_iter().for_each(|event| rig.events.post(event).unwrap());
                    (model.lingering, model.late, model.errors) = Default::default();
                }
                2..7 => {
                    let by = SECOND * 5 * dice.u32(..10);
                    rig.sim.advance(by);
                    model.advance(by);
                }
                _ => {
                    let event = random_event(&mut dice);
                    send!(rig, id, event.clone());
                    model.post(id, event);
                }
            }
            if dice.u32(..4) == 0 {
                compare(&rig, &mut model, &store, &gone, &format!("seed {seed}, step {step}"));
            }
        }
        rig.sim.stop().unwrap();
    }
}
