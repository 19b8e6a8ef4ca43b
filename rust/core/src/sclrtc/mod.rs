//! scLRTC (Pan et al. 2021): imputation by completing, for each cell, a low-rank tensor of similar cells.
//!
//! [`Scale`] takes logarithms and [`neighbors`] chooses the cells of every tensor. [`Imputer`] then completes the
//! tensors of any range of cells.

mod admm;
mod completion;
mod dropouts;
mod elementary;
mod impute;
mod lanes;
pub mod neighbors;
mod reweighted;
mod root;
mod scale;
mod tensor;
mod tucker;

pub use completion::{Completion, Outcome, Solver};
pub use dropouts::Rule;
pub use impute::{ABSENT, Imputer, Options, Rows};
pub use scale::Scale;
pub use tensor::{Shape, Tensor};
