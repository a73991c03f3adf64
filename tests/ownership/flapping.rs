//! Leadership that changes again and again, under load.

use std::thread;

use crate::support::*;

const FLAPS: u32 = 1_000;

/// Tells whether a term's code runs when it must not.
struct Referee {
    built: AtomicU32,
    /// The last term whose `off` has returned.
    ended: AtomicU32,
    fouls: Log,
    /// Who has begun to post since this was last emptied.
    posting: Log<&'static str>,
    /// Gets an entry when a post is worth another try.
    open: Log<()>,
    /// Gets an entry for each event that a term handles.
    worked: Log<()>,
}

impl Referee {
    fn new() -> Arc<Self> {
        let ((built, ended), fouls, posting) = (Default::default(), Log::new(), Log::new());
        Arc::new(Self { built, ended, fouls, posting, open: Log::new(), worked: Log::new() })
    }

    /// In some terms this yields between two looks, so that an `off` which does not wait can be caught out.
    fn check(&self, term: u32, what: &str) {
        for _ in 0..2 {
            if self.ended.load(SeqCst) >= term || self.built.load(SeqCst) != term {
                self.fouls.push(format!("{what} of term {term}"));
            }
            if term.is_multiple_of(16) {
                thread::yield_now();
            }
        }
    }
}

/// A term with a handler, a timer, a thread and an engine. The last two flood the dispatcher.
fn term(desk: &Desk, referee: &Arc<Referee>) -> Probe {
    struct Beat;
    let number = referee.built.fetch_add(1, SeqCst) + 1;
    let checker = |what: &'static str| {
        let referee = referee.clone();
        move || referee.check(number, what)
    };
    let (check, handled, worked) =
        (checker("a handler"), desk.handled.clone(), referee.worked.clone());
    desk.events.on(move |&Work(n): &Work, _| {
        check();
        handled.push(n);
        worked.save(())
    });
    referee.open.push(());
    desk.events.on(|_: &Beat, _| Ok(()));
    let check = checker("a timer");
    // An `off` may have come first.
    let _ = desk.events.post_every(Duration::from_micros(200), move || (check(), Beat).1);

    let (check, events, leftovers) = (checker("a task"), desk.events.clone(), desk.events.clone());
    let (by_task, by_thread) = (referee.posting.clone(), referee.posting.clone());
    let engine = ExecuteEngine::builder("engine")
        .capacity(2)
        .processor(move |_: &u8, n: u32| {
            by_task.push("a task");
            events.post(Other(n))?;
            check();
            Ok(())
        })
        .on_unfinished(move |_, n| Ok(leftovers.post(Other(n))?))
        .build();
    let (tasks, events, last) = (engine.handle(), desk.events.clone(), desk.events.clone());
    let (check, check_stop) = (checker("a thread"), checker("the stop hook"));
    let flood = move |stop: StopToken| {
        by_thread.push("a thread");
        // Room is not given out in turn, so an endless flood could starve the other posters.
        for _ in (0..32).take_while(|_| !stop.is_fired()) {
            let _ = tasks.try_submit(0, 0);
            events.post(Other(0))?;
            check();
        }
        stop.wait();
        check();
        Ok(())
    };
    let term = part("term").with(engine).on(Phase::Start, |cx| Ok(cx.spawn("flood", flood)?));
    term.on(Phase::Stop, move |_| {
        last.post(Other(0))?;
        check_stop();
        Ok(())
    })
}

struct Election {
    desk: Arc<Desk>,
    referee: Arc<Referee>,
    switch: Switch,
}

impl Election {
    fn off(&self) -> Result<(), ServiceError> {
        self.switch.off()?;
        self.referee.ended.store(self.referee.built.load(SeqCst), SeqCst);
        Ok(())
    }

    /// One term, which handles at least one event.
    fn flap(&self) {
        self.switch.on().unwrap();
        self.await_work();
        self.off().unwrap();
    }

    fn await_work(&self) {
        self.referee.worked.take();
        self.referee.worked.first();
    }
}

/// Runs `drive`, which makes [`FLAPS`] terms, while an outsider posts work all the time.
fn under_load(drive: impl FnOnce(&ServiceHandle, &Arc<Election>)) {
    let (root, desk) = Desk::new(4);
    desk.events.on(|_: &Other, _| Ok(()));
    let referee = Referee::new();
    let (own, judge) = (desk.clone(), referee.clone());
    let (supervisor, switch) = Supervisor::standby("sup", move || term(&own, &judge));
    let tree = started(root.with(supervisor));
    let (events, open) = (desk.events.clone(), referee.open.clone());
    let load = background(move || {
        let mut accepted = 0;
        loop {
            match events.post(Work(accepted)).map_err(|refused| refused.reason()) {
                Ok(()) => accepted += 1,
                Err(Reason::NoHandler) => {
                    open.first();
                    open.take();
                }
                Err(_) => return accepted,
            }
        }
    });
    drive(&tree, &Arc::new(Election { desk: desk.clone(), referee: referee.clone(), switch }));
    tree.stop().unwrap();
    referee.open.push(());
    assert_eq!((referee.built.load(SeqCst), referee.fouls.entries()), (FLAPS, vec![]));
    let mut all = desk.handled.entries();
    assert!(all.is_sorted());
    all.extend(desk.unfinished.entries());
    all.sort_unstable();
    assert!(all.into_iter().eq(0..load.join()), "each event is handled or unfinished, once");
}

#[test]
fn no_code_outlasts_its_term_when_an_outsider_switches() {
    under_load(|_, election| (0..FLAPS).for_each(|_| election.flap()));
}

#[test]
fn no_code_outlasts_its_term_when_a_spawned_thread_switches() {
    under_load(|tree, election| {
        let (election, flaps) = (election.clone(), Log::<()>::new());
        let log = flaps.clone();
        let elect = move |_| {
            (0..FLAPS).try_for_each(|_| {
                election.flap();
                log.save(())
            })
        };
        tree.add_child(part("ha").on(Phase::Start, |cx| Ok(cx.spawn("elect", elect)?))).unwrap();
        (0..FLAPS as usize).for_each(|done| drop(flaps.wait_until(|all| all.len() > done)));
    });
}

#[test]
fn no_code_outlasts_its_term_when_a_handler_switches() {
    under_load(|_, election| {
        for _ in 0..FLAPS {
            let (first, second) = (election.clone(), election.clone());
            election.desk.in_handler(move || first.switch.on()).first().unwrap();
            election.await_work();
            election.desk.in_handler(move || second.off()).first().unwrap();
        }
    });
}

#[test]
fn a_handler_can_switch_off_a_term_that_is_blocked_on_its_full_dispatcher() {
    under_load(|_, election| {
        for _ in 0..FLAPS {
            let own = election.clone();
            let flap = move || {
                // Nothing leaves the queue during this call, so each post of the term finds it full.
                while own.desk.events.try_post(Other(0)).is_ok() {}
                own.referee.posting.take();
                own.switch.on()?;
                own.referee.posting.wait_for("a thread");
                own.referee.posting.wait_for("a task");
                own.off()
            };
            election.desk.in_handler(flap).first().unwrap();
        }
    });
}

#[test]
fn terms_never_overlap_when_two_threads_fight_over_the_switch() {
    let (root, desk) = Desk::new(4);
    desk.events.on(|_: &Other, _| Ok(()));
    let referee = Referee::new();
    let (own, judge) = (desk.clone(), referee.clone());
    let (supervisor, switch) = Supervisor::standby("sup", move || term(&own, &judge));
    let tree = started(root.with(supervisor));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                for _ in 0..FLAPS / 2 {
                    switch.on().unwrap();
                    let built = referee.built.load(SeqCst);
                    switch.off().unwrap();
                    referee.ended.fetch_max(built, SeqCst);
                }
            });
        }
    });
    assert!(tree.find("app/sup/term").is_none());
    tree.stop().unwrap();
    assert_eq!(referee.fouls.entries(), [""; 0]);
}
