//! Numerical tools that belong to neither method.

pub mod sparse;
