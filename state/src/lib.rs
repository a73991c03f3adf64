//! Table-driven state machines for creel.
