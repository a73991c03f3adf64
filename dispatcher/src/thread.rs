//! The dispatcher's thread: when it works, spins and sleeps.

use std::time::Duration;

use creel_core::sync::Ordering::Acquire;
use creel_core::sync::{nap, pause_for, spin_until};
use creel_core::{Time, has_woken_task};

use crate::consumer::Consumer;
use crate::shared::Shared;

/// The pauses, in microseconds, for which a stream of posts is left to grow between batches. To take
/// each event as it comes would make both cores fight for the inbox.
const LINGER: [u64; 3] = [2, 4, 8];
/// So many events in one batch are a stream, which is likely to go on.
const STREAM: usize = 256;
/// The system adds some 50 µs to this.
const NAP: Duration = Duration::from_micros(30);
/// The capacity that holds what a stream brings during a nap.
const ROOM_FOR_NAP: usize = 1 << 15;

/// How many times as long the thread spins after it has answered a task. The task's own thread has
/// to wake first, and its next request would otherwise pay for a second wake-up.
const SPINS_FOR_TASK: usize = 8;

/// How long after a burst its memory is given back.
const SHRINK_AFTER: Duration = Duration::from_millis(250);

/// Runs the consumer until the dispatcher halts.
pub(crate) fn work(consumer: &mut Consumer, shared: &Shared) {
    let life = &shared.parts.life;
    let (mut shrink_at, mut last_batch) = (Time::NEVER, 0);
    while while_busy(consumer, shared, |consumer| last_batch = work_off(consumer, shared)) {
        let look = || shared.has_news.load(Acquire);
        let has_news = match has_woken_task() {
            true => (0..SPINS_FOR_TASK).any(|_| spin_until(look)),
            false => shared.last_waker.spin_until(look),
        };
        if has_news || (last_batch >= STREAM && nap_in_stream(shared)) {
            continue;
        }
        if std::mem::take(&mut consumer.cx.cursor.needs_shrink) {
            shrink_at = life.now() + SHRINK_AFTER;
        } else if shrink_at != Time::NEVER && shrink_at <= life.now() {
            consumer.shrink();
            shrink_at = Time::NEVER;
        }
        sleep(shared, consumer.cx.cursor.next_timer.min(shrink_at));
        consumer.cx.cursor.stopwatch.wake();
    }
}

/// Calls `work` unless the dispatcher has halted, and counts as busy meanwhile. False if it has
/// halted by the end.
#[inline(always)]
pub(crate) fn while_busy(
    consumer: &mut Consumer,
    shared: &Shared,
    work: impl FnOnce(&mut Consumer),
) -> bool {
    let life = &shared.parts.life;
    let busy = consumer.cx.cursor.stopwatch.enter(&shared.parts.meter);
    if !life.is_halted() {
        work(consumer);
    }
    let is_halted = life.is_halted();
    if is_halted {
        consumer.give_back();
    }
    drop(busy);
    life.notify_idle();
    !is_halted
}

/// Handles events until there are none. Returns the size of the last batch that was posted.
#[inline(always)]
fn work_off(consumer: &mut Consumer, shared: &Shared) -> usize {
    let mut last_batch = 0;
    while !shared.parts.life.is_halted() && consumer.gather(shared) {
        consumer.run(u64::MAX, shared);
        let cursor = &consumer.cx.cursor;
        last_batch = consumer.pulled;
        if last_batch > 1 && cursor.done == cursor.tail && shared.has_news.load(Acquire) {
            linger(shared, last_batch);
        }
    }
    last_batch
}

/// Waits while posts keep coming thick and fast.
fn linger(shared: &Shared, last_batch: usize) {
    shared.parts.life.notify_room();
    let mut seen = 0;
    for pause in LINGER {
        pause_for(Duration::from_micros(pause));
        // If the lock is taken, somebody is posting.
        let Some(inbox) = shared.inbox.try_lock() else { continue };
        let grown = inbox.batch.len.saturating_sub(std::mem::replace(&mut seen, inbox.batch.len));
        if grown < pause as usize || !inbox.flushes.is_empty() {
            return;
        }
    }
    // Fewer may be the requests of tasks that now all wait for their replies.
    if last_batch.max(seen) >= STREAM {
        nap_in_stream(shared);
    }
}

/// Leaves the core to others for a moment: to a thread whose flush has ended, or to a poster
/// on the same core. No post ends a nap, so that poster is not interrupted for each event. False if there is too little room.
fn nap_in_stream(shared: &Shared) -> bool {
    let has_room = shared.parts.gate.capacity() >= ROOM_FOR_NAP;
    if has_room {
        nap(NAP);
    }
    has_room
}

/// Sleeps until there is news or it is `time`.
fn sleep(shared: &Shared, time: Time) {
    let life = &shared.parts.life;
    // Whoever looked under the lock and saw work is watching by now, and hears this.
    shared.inbox.lock().sleeping = true;
    life.notify_idle();
    let mut falling_asleep = shared.falling_asleep.lock();
    if !shared.has_news.load(Acquire) && !life.is_halted() {
        life.sleep_until(&shared.wake, &mut falling_asleep, time);
    }
    drop(falling_asleep);
    shared.inbox.lock().sleeping = false;
}
