//! The events and handlers of each workload, once as an enum and once as creel's event types.

use std::{array, marker::PhantomData};

use creel::DispatcherHandle;
use seq_macro::seq;

use crate::harness::{Tally, Totals, pick};

pub trait Workload: Copy + Send + Sync + Unpin + 'static {
    /// The one type that a channel carries.
    type Event: Send + Sync + 'static;
    /// Whether handlers post, which a bounded channel cannot allow without deadlock.
    const FOLLOW_UPS: bool = false;

    fn event(self, index: u64) -> Self::Event;
    fn handle(self, event: &Self::Event, tally: &mut Tally, follow_up: impl FnMut(Self::Event));

    /// How many events one post leads to, itself included.
    fn events_per_post(self) -> u64 {
        1
    }

    fn register(self, events: &DispatcherHandle, totals: &Totals);
    fn post(self, events: &DispatcherHandle, index: u64);
}

/// A workload that can also post through typed senders.
pub trait Typed: Workload {
    fn sender(self, events: &DispatcherHandle) -> impl FnMut(u64) + Send + use<Self>;
}

pub trait Payload: Send + Sync + Unpin + 'static {
    fn new(index: u64) -> Self;
    /// Reads the whole payload.
    fn value(&self) -> u64;
}

pub struct Words<const N: usize>([u64; N]);
pub type Small = Words<2>;

impl<const N: usize> Payload for Words<N> {
    fn new(index: u64) -> Self {
        Self(array::from_fn(|word| index * (2 * word as u64 + 1)))
    }

    fn value(&self) -> u64 {
        self.0.iter().sum()
    }
}

pub struct Text(u64, String);

impl Payload for Text {
    fn new(index: u64) -> Self {
        Self(index, "attempt_1700000000000_0001_m_000042_0"[..24 + index as usize % 8].to_owned())
    }

    fn value(&self) -> u64 {
        self.0 + self.1.len() as u64 + self.1.bytes().last().map_or(0, u64::from)
    }
}

/// A payload that takes some hundreds of cycles to read.
pub struct Slow(u64);

impl Payload for Slow {
    fn new(index: u64) -> Self {
        Self(index)
    }

    fn value(&self) -> u64 {
        (0..100).fold(self.0, |value, step| pick(value + step, 1 << 32))
    }
}

/// Events of one type.
pub struct Plain<P, const LISTENERS: u64 = 1>(PhantomData<fn(P)>);

impl<P, const LISTENERS: u64> Plain<P, LISTENERS> {
    pub const NEW: Self = Self(PhantomData);
}

impl<P, const LISTENERS: u64> Copy for Plain<P, LISTENERS> {}

impl<P, const LISTENERS: u64> Clone for Plain<P, LISTENERS> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Payload, const LISTENERS: u64> Workload for Plain<P, LISTENERS> {
    type Event = P;

    fn event(self, index: u64) -> P {
        P::new(index)
    }

    fn handle(self, event: &P, tally: &mut Tally, _: impl FnMut(P)) {
        (0..LISTENERS).for_each(|listener| tally.add(event.value() + listener));
    }

    fn register(self, events: &DispatcherHandle, totals: &Totals) {
        for listener in 0..LISTENERS {
            let mut tally = totals.tally();
            events.on(move |event: &P, _| {
                tally.add(event.value() + listener);
                Ok(())
            });
        }
    }

    fn post(self, events: &DispatcherHandle, index: u64) {
        events.post(P::new(index)).unwrap();
    }
}

impl<P: Payload, const LISTENERS: u64> Typed for Plain<P, LISTENERS> {
    fn sender(self, events: &DispatcherHandle) -> impl FnMut(u64) + Send + use<P, LISTENERS> {
        let sender = events.sender::<P>();
        move |index| sender.post(P::new(index)).unwrap()
    }
}

/// One of many 16-byte event types.
pub struct Kind<const K: u64>(u64, u64);

// Out of line, so that in every contender each type has its own posting site and its own handler,
// as in a real program. Inlined, the arms of the enum's `match` would fold into one.
impl<const K: u64> Kind<K> {
    #[inline(never)]
    fn new(index: u64) -> Self {
        Self(index, index * 3 + K)
    }

    #[inline(never)]
    fn handle(&self, tally: &mut Tally) {
        tally.add(self.0 + self.1 + K);
    }

    fn register(events: &DispatcherHandle, totals: &Totals) {
        let mut tally = totals.tally();
        events.on(move |event: &Self, _| {
            event.handle(&mut tally);
            Ok(())
        });
    }
}

/// Declares a workload of `$count` event types in random order.
macro_rules! mixed {
    ($name:ident, $event:ident, $count:literal) => {
        #[derive(Clone, Copy)]
        pub struct $name;

        seq!(K in 0..$count {
            pub enum $event { #(Kind~K(Kind<K>),)* }

            impl Workload for $name {
                type Event = $event;

                #[inline]
                fn event(self, index: u64) -> $event {
                    match pick(index, $count) {
                        #(K => $event::Kind~K(Kind::new(index)),)*
                        _ => unreachable!(),
                    }
                }

                #[inline]
                fn handle(self, event: &$event, tally: &mut Tally, _: impl FnMut($event)) {
                    match event { #($event::Kind~K(event) => event.handle(tally),)* }
                }

                fn register(self, events: &DispatcherHandle, totals: &Totals) {
                    #(Kind::<K>::register(events, totals);)*
                }

                #[inline]
                fn post(self, events: &DispatcherHandle, index: u64) {
                    match pick(index, $count) {
                        #(K => events.post(Kind::<K>::new(index)).unwrap(),)*
                        _ => unreachable!(),
                    }
                }
            }
        });
    };
}

mixed!(Mixed14, Event14, 14);
#[cfg(feature = "shapes")]
mixed!(Mixed3, Event3, 3);
#[cfg(feature = "shapes")]
mixed!(Mixed200, Event200, 200);

impl Typed for Mixed14 {
    fn sender(self, events: &DispatcherHandle) -> impl FnMut(u64) + Send + use<> {
        let senders = seq!(K in 0..14 { (#(events.sender::<Kind<K>>(),)*) });
        seq!(K in 0..14 {
            move |index| match pick(index, 14) {
                #(K => senders.K.post(Kind::new(index)).unwrap(),)*
                _ => unreachable!(),
            }
        })
    }
}

pub enum Family {
    Parent(Kind<0>),
    Child(Kind<1>),
}

/// The handler of each posted event posts this many follow-ups, of a second type.
#[derive(Clone, Copy)]
pub struct Cascade(pub u64);

impl Workload for Cascade {
    type Event = Family;
    const FOLLOW_UPS: bool = true;

    fn event(self, index: u64) -> Family {
        Family::Parent(Kind(index, index * 3))
    }

    fn handle(self, event: &Family, tally: &mut Tally, mut follow_up: impl FnMut(Family)) {
        match *event {
            Family::Parent(Kind(id, value)) => {
                tally.add(id + value);
                (0..self.0).for_each(|child| follow_up(Family::Child(Kind(id, child))));
            }
            Family::Child(Kind(id, value)) => tally.add(id + value),
        }
    }

    fn events_per_post(self) -> u64 {
        1 + self.0
    }

    fn register(self, events: &DispatcherHandle, totals: &Totals) {
        let (mut parents, mut children) = (totals.tally(), totals.tally());
        events.on(move |&Kind(id, value): &Kind<0>, cx| {
            parents.add(id + value);
            for child in 0..self.0 {
                cx.post(Kind::<1>(id, child))?;
            }
            Ok(())
        });
        events.on(move |&Kind(id, value): &Kind<1>, _| {
            children.add(id + value);
            Ok(())
        });
    }

    fn post(self, events: &DispatcherHandle, index: u64) {
        events.post(Kind::<0>(index, index * 3)).unwrap();
    }
}

impl Typed for Cascade {
    fn sender(self, events: &DispatcherHandle) -> impl FnMut(u64) + Send + use<> {
        let sender = events.sender::<Kind<0>>();
        move |index| sender.post(Kind(index, index * 3)).unwrap()
    }
}

/// Each posted event begins a chain of this many follow-ups, each posted by the one before.
#[derive(Clone, Copy)]
pub struct Chain(pub u64);

impl Workload for Chain {
    type Event = Small;
    const FOLLOW_UPS: bool = true;

    fn event(self, index: u64) -> Small {
        Words([index, self.0])
    }

    fn handle(self, event: &Small, tally: &mut Tally, mut follow_up: impl FnMut(Small)) {
        tally.add(event.value());
        if let [id, left @ 1..=u64::MAX] = event.0 {
            follow_up(Words([id, left - 1]));
        }
    }

    fn events_per_post(self) -> u64 {
        1 + self.0
    }

    fn register(self, events: &DispatcherHandle, totals: &Totals) {
        let mut tally = totals.tally();
        events.on(move |event: &Small, cx| {
            self.handle(event, &mut tally, |next| cx.post(next).unwrap());
            Ok(())
        });
    }

    fn post(self, events: &DispatcherHandle, index: u64) {
        events.post(self.event(index)).unwrap();
    }
}
