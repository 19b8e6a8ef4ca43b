//! CoGAPS (Sherman, Gao and Fertig 2020): Bayesian non-negative matrix factorization with an atomic prior.
//!
//! The data are normal around the product of a gene factor and a cell factor. The chain updates one factor given the
//! other, in turn. Both sides are treated alike, so below a *row* is a gene or a cell of the side being updated, and
//! a *column* is one of the other side.

mod atoms;
mod chain;
mod luck;
mod moves;
mod normal;
mod options;
mod posterior;
mod samplers;
#[cfg(test)]
mod testing;

pub use chain::{Chain, Fit, Lead, Shard, TracePoint};
pub use normal::observations::Data;
pub use options::{Options, Sampler, SideOptions};
pub use posterior::{Estimate, Snapshot};
