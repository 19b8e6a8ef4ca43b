//! The count model: a cell's count of a gene is Poisson around (its batch's effect) x Σ (cell weight) x (gene weight).
//!
//! Real counts are overdispersed, so each gene's likelihood is raised to a power, its *influence*. That only scales
//! the gene's counts, so zeros cost nothing. A [`Chain`] finds the patterns among the variable genes. Then
//! [`fit_genes`] and [`weigh_cells`] give every gene and every cell its weights, with their SDs.

mod ascent;
mod batches;
mod births;
mod cells;
mod chain;
mod genes;
mod mixes;
mod newton;
mod observations;
mod prior;
mod pruning;
mod residuals;
mod splits;
#[cfg(test)]
mod tests;

pub use batches::{Batches, MAX_SPREADS};
pub use cells::{CellWeights, weigh_cells};
pub use chain::{Chain, Found, Options};
pub use genes::{GeneWeights, fit_genes};
