//! The hooks of an independent composite's children.

use anyhow::bail;
use creel::{CompositeService, Phase, Service, ServiceContext};

use crate::harness::{Hook, Log, Outcome, check, check_each, root, start};
use crate::subject::{Kind, Setup};

/// Its `start` ends only once all its siblings are in theirs.
struct Sibling(&'static str, Log<(char, Phase)>);

impl Sibling {
    fn note(&self, phase: Phase) -> Outcome {
        self.1.push((self.0.parse()?, phase));
        Ok(())
    }
}

impl Service for Sibling {
    fn name(&self) -> &str {
        self.0
    }

    fn init(&mut self, _: &ServiceContext) -> Outcome {
        self.note(Phase::Init)
    }

    fn start(&mut self, _: &ServiceContext) -> Outcome {
        self.note(Phase::Start)?;
        "abc".chars().for_each(|name| self.1.wait_for((name, Phase::Start)));
        if self.0 == "b" { bail!("no route") } else { Ok(()) }
    }

    fn stop(&mut self, _: &ServiceContext) -> Outcome {
        self.note(Phase::Stop)
    }
}

#[test]
fn a_failure_among_side_by_side_hooks_rolls_all_back() {
    check(|| {
        let log = Log::new();
        let add = |root: CompositeService, name| root.with(Sibling(name, log.clone()));
        let error = start(["a", "b", "c"].into_iter().fold(root().independent(), add)).unwrap_err();
        assert!(format!("{error:#}").contains("no route"), "{error:#}");
        for name in "abc".chars() {
            assert_eq!(log.of(name), [Phase::Init, Phase::Start, Phase::Stop]);
        }
        Ok(())
    });
}

#[test]
fn engines_that_stop_side_by_side_get_room_in_a_halted_engine_before_them() {
    check_each([Kind::Dispatcher, Kind::Execute], |kind| {
        let setup = Setup { capacity: 1, discards: true, ..Setup::new(kind, "full") };
        let (root, full) = setup.add(root(), |_| Ok(()));
        let (mut both, mut submits) = (CompositeService::new("both").independent(), Vec::new());
        for name in ["left", "right"] {
            let subject;
            let submit = full.submit.clone();
            (both, subject) = Setup::new(Kind::Dispatcher, name).add(both, move |n| Ok(submit(n)?));
            submits.push(subject.submit);
        }
        let last_words = move || Ok(submits.iter().try_for_each(|submit| submit(7))?);
        start(root.with(both).with(Hook(Phase::Stop, last_words)))?.stop()?;
        full.assert_accounts_for(&[7, 7]);
        Ok(())
    });
}
