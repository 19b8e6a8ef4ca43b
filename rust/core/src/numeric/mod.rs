//! Numerical tools that belong to neither method.

mod gram;
pub mod linalg;
pub mod panel;
pub mod random;
pub mod sparse;
