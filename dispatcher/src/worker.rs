//! The dispatcher's thread: when it spins, and when it sleeps.

use std::time::Duration;

use creel_core::sync::Ordering::Acquire;
use creel_core::sync::{pause_for, spin_until};
use creel_core::{Stage, Time};

use crate::consumer::Consumer;
use crate::inbox::Shared;

/// The pauses, in microseconds, for which a stream of posts is left to grow between batches. To take
/// each event as it comes would make both cores fight for the inbox.
const LINGER: [u64; 6] = [2, 4, 8, 16, 32, 32];

/// How long after a burst its memory is given back.
const CALM: Duration = Duration::from_millis(250);

impl Shared {
    pub(crate) fn work(&self, consumer: &mut Consumer) {
        let mut trim_at = Time::NEVER;
        while !self.gate.is_halted() {
            let pulled = consumer.gather();
            if consumer.has_batch() {
                consumer.run(u64::MAX, self);
                if pulled > 1 && consumer.cx.next.len == 0 && self.dirty.load(Acquire) {
                    self.linger();
                }
            } else if consumer.cx.next.len == 0 && !self.spin() {
                if std::mem::take(&mut consumer.swollen) {
                    trim_at = self.gate.now() + CALM;
                } else if trim_at != Time::NEVER && trim_at <= self.gate.now() {
                    consumer.trim();
                    trim_at = Time::NEVER;
                }
                if !self.sleep(consumer.cx.next_timer.min(trim_at)) {
                    break;
                }
            }
        }
        self.inbox.lock().sleeping = false;
        self.gate.went_idle();
    }

    /// Waits while posts keep coming thick and fast.
    fn linger(&self) {
        self.gate.made_room();
        let mut seen = 0;
        for pause in LINGER {
            pause_for(Duration::from_micros(pause));
            // If the lock is taken, somebody is posting.
            let Some(inbox) = self.inbox.try_lock() else { continue };
            let grown = inbox.batch.len - std::mem::replace(&mut seen, inbox.batch.len);
            if grown < pause as usize || inbox.flushing > 0 {
                return;
            }
        }
    }

    /// Whether news comes within some microseconds.
    fn spin(&self) -> bool {
        self.gate.went_idle();
        spin_until(|| self.dirty.load(Acquire))
    }

    /// Sleeps until there is news or it is `time`. False if the dispatcher has closed.
    fn sleep(&self, time: Time) -> bool {
        // Whoever looked under the lock and saw work is watching by now, and hears this.
        self.inbox.lock().sleeping = true;
        self.gate.went_idle();
        let mut inbox = self.inbox.lock();
        if self.gate.stage() == Stage::Closed {
            return false;
        }
        if !self.dirty.load(Acquire) {
            match self.gate.instant(time) {
                Some(deadline) => drop(self.wake.wait_until(&mut inbox, deadline)),
                None => self.wake.wait(&mut inbox),
            }
        }
        inbox.sleeping = false;
        true
    }
}
