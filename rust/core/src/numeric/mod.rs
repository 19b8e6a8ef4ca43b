//! Numerical tools that belong to neither method.

pub mod dots;
pub mod elementary;
pub mod gram;
pub mod lanes;
pub mod linalg;
pub mod panel;
mod products;
pub mod random;
pub mod ranks;
pub mod simd;
pub mod sparse;
#[cfg(test)]
pub mod testing;
