//! Finds the cells that resemble each cell. No search holds a cells x cells table.

mod components;
mod correlated;
mod nearest;
mod scaling;
mod weights;

pub use components::{AXES, Axes, project};
pub use correlated::paper_members;
pub use nearest::{Nearest, nearest};
pub use weights::weigh;
