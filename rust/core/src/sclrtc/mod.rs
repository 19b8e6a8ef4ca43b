//! scLRTC (Pan et al. 2021): imputation by completing, for each cell, a low-rank tensor of similar cells.
//!
//! [`neighbors`] chooses the cells of every tensor. [`Imputer`] then works through any range of cells, and needs only
//! their own rows and those of their neighbours.

mod cells;
mod denoise;
mod dropouts;
mod impute;
mod kinship;
pub mod neighbors;
mod solvers;
mod tensor;
mod tucker;
mod unfolding;

pub use cells::{ABSENT, Cells, NEGLIGIBLE, Neighborhoods};
pub use denoise::local_means;
pub use dropouts::Rule;
pub use impute::{Estimate, Imputer, Options, Rows};
pub use solvers::{Completion, Outcome, Solver};
pub use tensor::{Shape, Tensor};
