/// Before a push: drops the entries that are not `wanted`, but only if the list would have to grow.
/// So each push costs a constant time on average, and the list stays near twice what is wanted.
pub fn prune_before_growing<T>(list: &mut Vec<T>, wanted: impl FnMut(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(wanted);
        list.reserve(list.len());
    }
}
