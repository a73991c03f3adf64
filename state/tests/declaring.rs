//! The macros, and the traits written by hand.

use creel_state::{BuildError, Event, Kinds, State, Table, TransitionError};

/// Public, so that the lint for missing docs proves that docs pass through.
#[deny(missing_docs)]
pub mod declared {
    creel_state::states! {
        /// A lamp.
        #[derive(Default, PartialOrd)]
        pub enum Lamp {
            /// Dark.
            Off,
            /// Lit.
            #[default]
            On,
        }
    }

    /// Named like something that the macro might use itself.
    #[derive(Debug, PartialEq)]
    pub struct Kind(pub u8);
    /// Named like an associated type.
    #[derive(Debug, PartialEq)]
    pub struct Payload;

    creel_state::events! {
        /// Two kinds.
        #[derive(Debug, PartialEq)]
        pub enum Both {
            /// The first.
            Payload,
            Kind,
        }
    }
    creel_state::events! {
        /// One kind, which is also in [`Both`].
        #[derive(Debug)]
        pub enum Only { Kind }
    }
}
use declared::*;

#[test]
fn states_are_numbered_and_named_in_order_and_keep_their_attributes() {
    assert_eq!(
        Lamp::ALL.iter().map(|s| (s.index(), s.name())).collect::<Vec<_>>(),
        [(0, "Off"), (1, "On")]
    );
    assert!(Lamp::default() > Lamp::Off);
    assert_eq!(format!("{:<4}|", Lamp::On), "On  |");
}

#[test]
fn one_type_can_be_a_kind_of_several_events() {
    assert_eq!(Both::KINDS, ["Payload", "Kind"]);
    assert_eq!(Both::from(Kind(3)), Both::Kind(Kind(3)));
    assert_eq!((Both::from(Kind(3)).kind(), Only::from(Kind(3)).kind()), (1, 0));
    assert_eq!(Kind::payload(&Only::from(Kind(3))), Some(&Kind(3)));
    assert_eq!(Kind::payload(&Both::from(Payload)), None);
}

/// An event whose kind is whatever it is told, so that it can be wrong.
struct Raw(usize);

impl Event for Raw {
    const KINDS: &'static [&'static str] = &["zero", "one"];
    fn kind(&self) -> usize {
        self.0
    }
}

/// Claims the kind `N`, but has a payload only for kind zero.
struct Nth<const N: usize>;

impl<const N: usize> Kinds<Raw> for Nth<N> {
    type Payload = str;
    fn kinds() -> Vec<usize> {
        vec![N]
    }
    fn payload(event: &Raw) -> Option<&str> {
        (event.0 == 0).then_some("payload")
    }
}

/// A state that is its own index, where `ALL` should be `[0, 1]` and is `[0, SECOND]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Level<const SECOND: usize = 1>(usize);

impl<const SECOND: usize> State for Level<SECOND> {
    const ALL: &'static [Self] = &[Level(0), Level(SECOND)];
    fn index(self) -> usize {
        self.0
    }
    fn name(self) -> &'static str {
        ["low", "high", "stray"][self.0]
    }
}

type Levels = Table<Level, Raw, String>;

#[test]
fn hand_written_states_and_events_drive_a_machine() {
    let table = Levels::builder(Level(0)).on::<Nth<0>>(Level(0), Level(1), |seen, payload, ()| {
        seen.push_str(payload);
        Ok(())
    });
    let mut machine = table.build().unwrap().machine(String::new());
    machine.fire(Raw(0), &mut ()).unwrap();
    assert_eq!((machine.state(), machine.data().as_str()), (Level(1), "payload"));
}

#[test]
fn a_state_that_is_missing_from_the_list_or_misplaced_in_it_is_named() {
    let missing = Levels::builder(Level(0)).arc::<Nth<0>>(Level(0), Level(2));
    assert_eq!(missing.build().unwrap_err(), BuildError::MisnumberedStates(vec!["stray"]));
    let misplaced = Table::<Level<2>, Raw>::builder(Level(0));
    assert_eq!(misplaced.build().unwrap_err(), BuildError::MisnumberedStates(vec!["stray"]));
}

#[test]
fn choosing_a_state_that_is_missing_from_the_list_is_an_undeclared_target() {
    let table =
        Levels::builder(Level(0)).choose::<Nth<0>>(Level(0), Level(1), |_, _, ()| Ok(Level(2)));
    let fired = table.build().unwrap().machine(String::new()).fire(Raw(0), &mut ());
    assert!(matches!(fired, Err(TransitionError::UndeclaredTarget { target: "stray", .. })));
}

#[test]
fn an_arc_for_a_kind_past_the_end_is_rejected() {
    let builder = Levels::builder(Level(0)).arc::<Nth<2>>(Level(0), Level(1));
    assert_eq!(builder.build().unwrap_err(), BuildError::UnknownKinds(vec![2]));
}

#[test]
#[should_panic(expected = "Event::kind is past the end of Event::KINDS")]
fn an_event_with_a_kind_past_the_end_never_takes_another_states_arc() {
    let table = Levels::builder(Level(0)).arc::<Nth<0>>(Level::ALL, Level(1)).build().unwrap();
    let _ = table.machine(String::new()).fire(Raw(2), &mut ());
}

#[test]
fn a_kind_without_its_payload_is_an_error_that_says_so() {
    let table = Levels::builder(Level(0))
        .on::<Nth<1>>(Level(0), Level(1), |_, _, ()| Ok(()))
        .build()
        .unwrap();
    let error =
        anyhow::Error::from(table.machine(String::new()).fire(Raw(1), &mut ()).unwrap_err());
    assert_eq!(
        error.root_cause().to_string(),
        "Kinds gave no payload for an event of its own kind"
    );
}
