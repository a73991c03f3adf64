//! Letting the signs of life that are on their way arrive, before anything expires.

use std::sync::Arc;

use creel_core::sync::AtomicBool;
use creel_core::sync::Ordering::SeqCst;
use creel_core::{DropGuard, EventQueue};

use crate::consumer::call;
use crate::control::Control;
use crate::shared::Shared;

/// How many generations of follow-ups are waited for. A cascade may go on for ever.
const GENERATIONS: u32 = 32;

/// When it is dropped, has the guard kept until the queued events have been handled.
struct ThenQueue(Arc<Shared>, DropGuard);

/// When it is dropped, has the guard kept until the events that wait for a successor, and their
/// follow-ups, have been handled.
struct ThenHeld(Arc<Shared>, DropGuard);

impl Drop for ThenHeld {
    fn drop(&mut self) {
        let Self(shared, guard) = self;
        let mut inbox = shared.inbox.lock();
        if inbox.holds.len > 0 && !shared.parts.life.is_halted() {
            inbox.holds.keep_for_events(Arc::new(ThenQueue(shared.clone(), guard.clone())));
        }
    }
}

impl Drop for ThenQueue {
    fn drop(&mut self) {
        let Self(shared, guard) = self;
        let mut inbox = shared.inbox.lock();
        if shared.parts.life.is_halted() {
            return;
        }
        let first = round(inbox.begin_flush(), GENERATIONS, guard.clone());
        shared.queue_control(inbox, first);
    }
}

/// Each time that this control comes round, one more generation of follow-ups has been handled.
fn round(is_over: Arc<AtomicBool>, left: u32, guard: DropGuard) -> Control {
    Control::Call(call(move |consumer| {
        let shared = &consumer.cx.cursor.shared;
        let mut inbox = shared.inbox.lock();
        if is_over.load(SeqCst) || left == 0 || shared.parts.life.is_halted() {
            inbox.flushing -= 1;
            drop(inbox);
            drop(guard);
        } else {
            shared.queue_control(inbox, round(is_over, left - 1, guard));
        }
    }))
}

impl EventQueue for Shared {
    fn keep_until_caught_up(self: Arc<Self>, guard: DropGuard) {
        let then_held = Arc::new(ThenHeld(self.clone(), guard));
        let then_queue: DropGuard = Arc::new(ThenQueue(self.clone(), then_held));
        self.parts.gate.keep_for_waiters(&then_queue);
    }
}
