//! CoGAPS (Sherman, Gao and Fertig 2020): Bayesian non-negative matrix factorization with an atomic prior.
//!
//! The data are normal around the product of a gene factor and a cell factor. The chain updates one factor given the
//! other, in turn. Both sides are treated alike, so below a *row* is a gene or a cell of the side being updated, and
//! a *column* is one of the other side.

mod atoms;
mod blocks;
mod chain;
mod chi_square;
mod conflicts;
mod likelihood;
mod moves;
mod observations;
mod options;
mod posterior;
mod queue;
#[cfg(test)]
mod testing;
mod turn;

pub use chain::{Chain, Fit, TracePoint};
pub use observations::Data;
pub use options::{Options, Sampler, SideOptions};
pub use posterior::{Estimate, Snapshot};
