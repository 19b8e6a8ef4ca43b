//! The numerical core of cellgaps. It knows nothing of Python, files or terminals.

pub mod cogaps;
pub mod counts;
mod error;
pub mod numeric;
pub mod runtime;
pub mod sclrtc;

pub use error::{Error, Result};
