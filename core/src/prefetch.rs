//! Filling a buffer that another core has just read.
//!
//! Each of its cache lines has to be taken back before it can be written, and an unlock waits for
//! every write before it. Prefetched a block at a time, the lines are waited for all at once.

use std::mem::MaybeUninit;

/// How many values make about 2 KiB.
const fn block_len<T>() -> usize {
    let size = if size_of::<T>() == 0 { 1 } else { size_of::<T>() };
    2048usize.div_ceil(size).next_power_of_two()
}

/// Whether the next push should follow [`prefetch_block`]. It holds for an empty buffer too.
#[inline(always)]
pub fn starts_block<T>(buffer: &[T]) -> bool {
    buffer.len().is_multiple_of(const { block_len::<T>() }) || buffer.len() == 1
}

/// Writes to each cache line of the next block. A first value is often the only one, and is not
/// worth it.
#[inline(never)]
pub fn prefetch_block<T>(buffer: &mut Vec<T>) {
    if buffer.is_empty() {
        return;
    }
    buffer.reserve(block_len::<T>());
    let per_line = (64 / size_of::<T>().max(1)).max(1);
    for spare in buffer.spare_capacity_mut()[..block_len::<T>()].iter_mut().step_by(per_line) {
        *spare = MaybeUninit::zeroed();
    }
}

/// Pushes a value, and prefetches the block ahead when it has to.
#[inline(always)]
pub fn push_prefetching<T>(buffer: &mut Vec<T>, value: T) {
    if starts_block(buffer) {
        prefetch_block(buffer);
    }
    buffer.push(value);
}
