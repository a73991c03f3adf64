//! State machines: a task attempt's life, with a different hook on each of twelve arcs.

use std::{
    cell::LazyCell,
    hint::black_box,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use creel::{Table, events, states};
use statig::prelude::IntoStateMachineExt;

use crate::harness::{
    Figures, Row,
    Target::AtLeast,
    Total,
    hadoop::{HADOOP, Hadoop},
    pick, rate,
};
use Phase::*;

const MACHINES: u64 = 1_000;
const STEPS: u64 = 500_000;
const PASSES: u64 = 8;
const BY_HAND: &str = "hand-written match";

pub fn rows(hadoop: &Hadoop) -> Vec<Row> {
    let row = |name, random: bool| {
        let script = Rc::new(LazyCell::new(move || Script::new(random)));
        let on_script = |run: fn(&Script) -> Figures| {
            let script = script.clone();
            move || run(&script)
        };
        let row = Row::rate(format!("machines: {name}"))
            .target(BY_HAND, AtLeast(0.6))
            .target(HADOOP, AtLeast(2.0))
            .creel(on_script(with_creel))
            .peer(BY_HAND, on_script(by_hand))
            .peer("statig", on_script(with_statig));
        let request = format!("machines {MACHINES} {STEPS} {PASSES} {}", u8::from(random));
        hadoop.join(row, request, move || (script.expected, STEPS * PASSES))
    };
    vec![row("life-cycle order", false), row("random order", true)]
}

states! { enum Phase { New, Scheduled, Assigned, Running, Committing, Done } }

macro_rules! kinds {
    ($($kind:ident)*) => {
        $(pub struct $kind(u64);)*
        events! { pub enum Event { $($kind),* } }
    };
}
kinds!(Schedule Assign Launch Finish Commit Reset Progress Kill Fail);

/// A machine's data.
struct Attempt(Total);

impl Attempt {
    const NEW: Self = Self(Total { count: 0, sum: 1 });

    /// The hook of one arc. No two do the same operation, so the compiler cannot fold them into one.
    #[inline(always)]
    fn hook(&mut self, arc: u8, value: u64) {
        let Total { count, sum } = self.0;
        let sum = match arc {
            0 => sum.wrapping_add(value),
            1 => sum ^ value,
            2 => sum.wrapping_sub(value),
            3 => sum.wrapping_mul(3),
            4 => !sum,
            5 => sum.rotate_left(7),
            6 => sum.wrapping_add(1),
            7 => sum.swap_bytes(),
            8 => sum ^ (sum >> 9),
            9 => sum.wrapping_add(value << 4),
            10 => value.wrapping_sub(sum),
            _ => sum ^ 0x55,
        };
        self.0 = Total { count: count + 1, sum };
    }
}

struct Arc {
    from: Phase,
    event: fn(u64) -> Event,
    to: Phase,
    hook: u8,
}

/// Writes one list of arcs as data, as creel's table, as a `match`, and as statig's handlers.
macro_rules! arcs {
    ($($from:ident $handler:ident { $($kind:ident => $to:ident $target:ident, hook $hook:literal;)* })*) => {
        const ARCS: &[Arc] =
            &[$($(Arc { from: $from, event: |value| $kind(value).into(), to: $to, hook: $hook },)*)*];

        fn table() -> Result<Table<Phase, Event, Attempt>> {
            Ok(Table::<Phase, Event, Attempt>::builder(New)
                $($(.on::<$kind>($from, $to, |attempt, event, _| {
                    attempt.hook($hook, event.0);
                    Ok(())
                }))*)*
                .build()?)
        }

        #[inline(always)]
        fn transition((phase, attempt): &mut (Phase, Attempt), event: &Event) -> Result<()> {
            *phase = match (*phase, event) {
                $($(($from, Event::$kind(event)) => {
                    attempt.hook($hook, event.0);
                    $to
                })*)*
                _ => bail!("no arc"),
            };
            Ok(())
        }

        #[statig::state_machine(initial = "State::fresh()")]
        impl Attempt {
            $(#[state]
            fn $handler(&mut self, event: &Event) -> statig::Outcome<State> {
                match event {
                    $(Event::$kind(event) => {
                        self.hook($hook, event.0);
                        statig::Outcome::Transition(State::$target())
                    })*
                    _ => statig::Outcome::Super,
                }
            })*
        }
    };
}

// A state's first arc is the one that a life without mishap takes.
arcs! {
    New fresh { Schedule => Scheduled scheduled, hook 0; }
    Scheduled scheduled {
        Assign => Assigned assigned, hook 1;
        Kill => Done done, hook 2;
    }
    Assigned assigned {
        Launch => Running running, hook 3;
        Kill => Done done, hook 4;
    }
    Running running {
        Finish => Committing committing, hook 5;
        Progress => Running running, hook 6;
        Kill => Done done, hook 7;
        Fail => Scheduled scheduled, hook 8;
    }
    Committing committing {
        Commit => Done done, hook 9;
        Fail => Scheduled scheduled, hook 10;
    }
    Done done { Reset => New fresh, hook 11; }
}

/// Legal events, each for one machine, and the total that playing them must give.
struct Script {
    steps: Vec<(usize, Event)>,
    expected: Total,
}

impl Script {
    fn new(random: bool) -> Self {
        let choose = |index, bound, otherwise| if random { pick(index, bound) } else { otherwise };
        let mut machines: Vec<_> = (0..MACHINES).map(|_| (New, Attempt::NEW)).collect();
        let step = |index| {
            let machine = choose(2 * index, MACHINES, index % MACHINES) as usize;
            let (phase, attempt) = &mut machines[machine];
            let arcs: Vec<_> = ARCS.iter().filter(|arc| arc.from == *phase).collect();
            let arc = arcs[choose(2 * index + 1, arcs.len() as u64, 0) as usize];
            *phase = arc.to;
            attempt.hook(arc.hook, index);
            (machine, (arc.event)(index))
        };
        let steps = (0..STEPS).map(step).collect();
        let mut expected = Total::default();
        for _ in 0..PASSES {
            machines.iter().for_each(|(_, attempt)| expected.merge(attempt.0));
        }
        Self { steps, expected }
    }

    fn play<M>(
        &self,
        new: impl Fn() -> M,
        fire: impl Fn(&mut M, &Event) -> Result<()>,
        data: impl Fn(&M) -> &Attempt,
    ) -> Figures {
        let (mut time, mut total) = (Duration::ZERO, Total::default());
        for _ in 0..PASSES {
            let mut machines: Vec<M> = black_box((0..MACHINES).map(|_| new()).collect());
            let start = Instant::now();
            for (machine, event) in &self.steps {
                fire(&mut machines[*machine], event)?;
            }
            time += start.elapsed();
            machines.iter().for_each(|machine| total.merge(data(machine).0));
        }
        total.check(self.expected)?;
        rate(STEPS * PASSES, time)
    }
}

fn with_creel(script: &Script) -> Figures {
    let table = table()?;
    script.play(
        || table.machine(Attempt::NEW),
        |machine, event| Ok(machine.fire_ref(event, &mut ()).map(drop)?),
        |machine| machine.data(),
    )
}

fn by_hand(script: &Script) -> Figures {
    script.play(|| (New, Attempt::NEW), transition, |machine| &machine.1)
}

fn with_statig(script: &Script) -> Figures {
    script.play(
        || Attempt::NEW.uninitialized_state_machine().init(),
        |machine, event| {
            machine.handle(event);
            Ok(())
        },
        |machine| machine,
    )
}
