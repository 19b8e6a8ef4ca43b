//! Finds the cells that resemble each cell. No search holds a cells x cells table.

mod components;
mod correlated;
mod lists;
mod nearest;
mod scaling;
mod weights;

pub use components::{AXES, Axes, project};
pub use correlated::paper_members;
pub use lists::{Lists, centres, homes};
pub use nearest::{Nearest, Points, nearest};
pub use weights::weigh;
