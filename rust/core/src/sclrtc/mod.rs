//! scLRTC (Pan et al. 2021): imputation by completing, for each cell, a low-rank tensor of similar cells.
//!
//! [`Scale`] takes logarithms and [`neighbors`] chooses the cells of every tensor. [`Imputer`] then completes the
//! tensors of any range of cells.

mod dropouts;
mod impute;
pub mod neighbors;
mod scale;
mod solvers;
mod tensor;
mod tucker;
mod unfolding;

pub use dropouts::Rule;
pub use impute::{ABSENT, Imputer, Options, Rows};
pub use scale::Scale;
pub use solvers::{Completion, Outcome, Solver};
pub use tensor::{Shape, Tensor};
