//! Stacks for actors' steps, so that a callback can wait while the test goes on, without a thread.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use creel_core::Actor;

/// That of a main thread. Only the pages that are used take memory.
const STACK_BYTES: usize = 8 << 20;

/// A step to begin. `None` resumes a step, or ends a stack that has none.
type Input = Option<(Arc<dyn Actor>, u64)>;
/// What the step has returned, or `None` if it waits.
type Output = Option<bool>;
type Stack = Coroutine<Input, Output, ()>;

// A switch of stacks leaves the scopes of `YIELDER` open, so the key holds whatever was set last. Each switch
// is therefore made inside a scope that sets the value which it already has: leaving that scope after the
// switch back restores it. So `YIELDER` is the running stack's whenever `IS_ON_STACK`, and is read only then.
scoped_tls::scoped_thread_local!(static YIELDER: Yielder<Input, Output>);

thread_local! {
    static IS_ON_STACK: Cell<bool> = const { Cell::new(false) };
    static IDLE: RefCell<Vec<Idle>> = const { RefCell::new(Vec::new()) };
    /// The steps that wait, by number. One that is never resumed is leaked, as a stuck thread is.
    static SUSPENDED: RefCell<Vec<Option<ManuallyDrop<Stack>>>> = const { RefCell::new(Vec::new()) };
}

struct Idle(Option<Stack>);

impl Drop for Idle {
    fn drop(&mut self) {
        self.0.as_mut().map(|stack| switch_to(stack, None));
    }
}

/// A step that waits. Only the thread that began it can resume it.
pub(super) struct Suspended(usize, std::thread::ThreadId);

/// Runs one step of `actor`, and returns its answer unless it waits.
pub(super) fn begin(actor: Arc<dyn Actor>, pick: u64) -> Result<bool, Suspended> {
    let idle = IDLE.try_with(|idle| idle.borrow_mut().pop()).ok().flatten();
    run(idle.and_then(|mut idle| idle.0.take()).unwrap_or_else(new_stack), Some((actor, pick)))
}

impl Suspended {
    pub(super) fn is_on_this_thread(&self) -> bool {
        self.1 == std::thread::current().id()
    }

    pub(super) fn resume(self) -> Result<bool, Suspended> {
        assert!(
            self.is_on_this_thread(),
            "while a callback waits, only the thread that began it can drive the simulation"
        );
        let stack =
            SUSPENDED.with_borrow_mut(|all| all[self.0].take()).expect("a step is resumed once");
        run(ManuallyDrop::into_inner(stack), None)
    }
}

/// In a step: returns from [`begin`] or [`Suspended::resume`], and goes on when the step is resumed.
pub(super) fn suspend() {
    switch_back(None);
}

fn new_stack() -> Stack {
    let memory = DefaultStack::new(STACK_BYTES)
        .expect("there is no memory for a simulated callback's stack");
    Coroutine::with_stack(memory, |yielder: &Yielder<Input, Output>, mut input: Input| {
        YIELDER.set(yielder, || {
            while let Some((actor, pick)) = input {
                let stepped = actor.step(pick);
                drop(actor);
                input = switch_back(Some(stepped));
            }
        });
    })
}

fn run(mut stack: Stack, input: Input) -> Result<bool, Suspended> {
    if let Some(stepped) = switch_to(&mut stack, input) {
        let idle = Idle(Some(stack));
        let _ = IDLE.try_with(|all| all.borrow_mut().push(idle));
        return Ok(stepped);
    }
    SUSPENDED.with_borrow_mut(|all| {
        let number = all.iter().position(Option::is_none).unwrap_or(all.len());
        all.resize_with(all.len().max(number + 1), || None);
        all[number] = Some(ManuallyDrop::new(stack));
        Err(Suspended(number, std::thread::current().id()))
    })
}

fn switch_to(stack: &mut Stack, input: Input) -> Output {
    let was_on_stack = scopeguard::guard(IS_ON_STACK.replace(true), |was| IS_ON_STACK.set(was));
    let result = match *was_on_stack {
        // One simulation's callback drives another.
        true => YIELDER.with(|own| YIELDER.set(own, || stack.resume(input))),
        false => stack.resume(input),
    };
    match result {
        CoroutineResult::Yield(output) => output,
        CoroutineResult::Return(()) => None,
    }
}

fn switch_back(output: Output) -> Input {
    assert!(IS_ON_STACK.get(), "only a step can be suspended");
    YIELDER.with(|own| YIELDER.set(own, || own.suspend(output)))
}
