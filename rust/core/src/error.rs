/// Why a job gave no result.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The caller's data or options cannot be used.
    #[error("{0}")]
    Invalid(String),
    #[error("the job was cancelled")]
    Cancelled,
    #[error("could not start the threads: {0}")]
    Threads(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Refuses with `problem` unless `holds`.
    pub fn unless(holds: bool, problem: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(Self::Invalid(problem.into())) }
    }
}
