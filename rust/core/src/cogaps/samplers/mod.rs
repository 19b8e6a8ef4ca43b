//! The two ways of running the atomic moves over a factor.

pub mod blocks;
mod conflicts;
pub mod queue;
pub mod turn;
