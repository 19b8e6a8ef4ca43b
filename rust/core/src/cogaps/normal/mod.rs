//! The published noise model: each entry is normal around its fitted value, with a known SD.

pub mod chi_square;
pub mod likelihood;
pub mod observations;
