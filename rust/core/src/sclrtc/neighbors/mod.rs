//! Finds the cells that resemble each cell. No search holds a cells x cells table.

mod components;
mod correlated;
mod nearest;

pub use components::principal_components;
pub use correlated::paper_members;
pub use nearest::nearest;
