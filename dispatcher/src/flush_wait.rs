//! The caller's side of a flush.

use std::sync::Arc;

use creel_core::sync::Ordering::SeqCst;
use creel_core::{Awaited, Needs, Time, WaitError, Waiter};
use creel_engine::Parts;

use crate::control::{BATCH_END, CONTROL, Control};
use crate::inbox::Inbox;
use crate::shared::Shared;

pub(crate) async fn flush(shared: &Arc<Shared>, waiter: Waiter) -> Result<(), WaitError> {
    let Parts { life, gate, .. } = &shared.parts;
    gate.may_wait_for_all()?;
    shared.release_to_caller();
    let (waiter, skipped_before) = (waiter.counting_down(|| life.now()), shared.skipped.get());
    loop {
        let let_go_before = wait_for_queue(shared, waiter()).await?;
        let ever_held = shared.inbox.lock().holds.ever_held;
        let skipped = shared.skipped.get();
        // Events that were skipped earlier count only if a failed handler is stopping the dispatcher.
        if skipped > skipped_before || (skipped > 0 && life.is_stopping()) {
            return Err(WaitError::Stopped);
        } else if ever_held == let_go_before {
            return Ok(());
        }
        // The next round waits until the held events have been handled, and their follow-ups too.
        wait_for_held(shared, ever_held, waiter()).await?;
    }
}

fn what(shared: &Shared) -> String {
    format!("a flush of `{}`", shared.parts.identity.path())
}

/// Waits until the consumer has come past the events so far and their follow-ups. Returns how many held events had
/// been let go when the wait began, and so are among those.
async fn wait_for_queue(shared: &Shared, waiter: Waiter) -> Result<u64, WaitError> {
    let Parts { life, gate, .. } = &shared.parts;
    let outcome = |inbox: &Inbox| match shared.is_empty(inbox) && !inbox.has_handed_over {
        true => Some(Ok(())),
        false => life.is_halted().then_some(Err(WaitError::Stopped)),
    };
    let (is_over, let_go) = {
        let mut inbox = shared.inbox.lock();
        let let_go = inbox.holds.ever_held - inbox.holds.len as u64;
        if inbox.next_time() != Time::NEVER && life.is_started() && !life.is_halted() {
            inbox.queue_due_timers(life.now(), usize::MAX);
        }
        // The hook for the end of a batch may be yet to run.
        let has_batch_hook = inbox.routes[BATCH_END as usize].handlers > 0 && !life.is_halted();
        if let Some(outcome) = outcome(&inbox).filter(|_| !has_batch_hook) {
            return outcome.map(|()| let_go);
        }
        if has_batch_hook {
            inbox.batch.push(CONTROL, Control::Mark(Arc::default()));
        }
        let is_over = inbox.begin_flush();
        shared.unlock_and_wake(inbox);
        (is_over, let_go)
    };
    let _flushing = scopeguard::guard((), |()| {
        let mut inbox = shared.inbox.lock();
        inbox.flushing -= 1;
        inbox.flushes.retain(|(_, other)| !Arc::ptr_eq(other, &is_over));
    });
    let awaited = || {
        let (is_over, life, needs) = (is_over.clone(), life.clone(), shared.consumer_needs());
        let needs = move || {
            if is_over.load(SeqCst) || life.is_halted() { Needs::Nobody } else { needs.clone() }
        };
        Awaited { what: what(shared), needs: Box::new(needs) }
    };
    gate.wait(&life.changed, waiter, awaited, || match is_over.load(SeqCst) {
        true => Some(Ok(())),
        false => life.is_halted().then(|| outcome(&shared.inbox.lock()))?,
    })
    .await??;
    Ok(let_go)
}

/// Waits until the first `count` events that were ever held have been let go.
async fn wait_for_held(shared: &Arc<Shared>, count: u64, waiter: Waiter) -> Result<(), WaitError> {
    let Parts { life, gate, .. } = &shared.parts;
    let awaited = || {
        let own = shared.clone();
        Awaited { what: what(shared), needs: Box::new(move || own.held_needs(count)) }
    };
    gate.wait(&life.changed, waiter, awaited, || match life.is_halted() {
        true => Some(Err(WaitError::Stopped)),
        false => {
            shared.inbox.lock().holds.with_any_of_first(count).next().is_none().then_some(Ok(()))
        }
    })
    .await?
}
