//! The dispatcher's thread: when it spins, and when it sleeps.

use std::time::{Duration, Instant};

use creel_core::sync::Ordering::Acquire;
use creel_core::sync::{Backoff, thread};
use creel_core::{Stage, Time};

use crate::consumer::Consumer;
use crate::inbox::Shared;

/// How long a stream of posts is left to grow between batches. To take each event as it comes would
/// make both cores fight for the inbox.
const LINGER: Duration = Duration::from_micros(10);

/// How long after a burst its memory is given back.
const CALM: Duration = Duration::from_millis(250);

impl Shared {
    pub(crate) fn work(&self, consumer: &mut Consumer) {
        let mut trim_at = Time::NEVER;
        while !self.gate.is_halted() {
            let pulled = consumer.gather();
            if consumer.has_batch() {
                let began = (pulled > 1).then(Instant::now);
                consumer.run(u64::MAX);
                if let Some(began) = began.filter(|_| consumer.cx.next.len == 0) {
                    self.gate.went_idle();
                    while began.elapsed() < LINGER {
                        thread::yield_now();
                    }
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

    /// Waits some microseconds for news, which is far cheaper than being woken.
    fn spin(&self) -> bool {
        self.gate.went_idle();
        let backoff = Backoff::new();
        while !backoff.is_completed() {
            if self.dirty.load(Acquire) {
                return true;
            }
            backoff.snooze();
        }
        false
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
