//! What a sampler is handed when it is one side's turn to be updated.

use serde::{Deserialize, Serialize};

use crate::cogaps::atoms::Atoms;
use crate::cogaps::moves::Prior;
use crate::cogaps::options::Schedule;
use crate::numeric::random::Key;
use crate::runtime::Monitor;

pub struct Turn<'a> {
    pub prior: Prior,
    pub schedule: Schedule,
    pub round: u64,
    /// Whether the trace will want χ² as this turn leaves it.
    pub is_traced: bool,
    /// Whether blocks draw their random numbers ahead.
    pub deals_hands: bool,
    pub key: Key,
    pub monitor: &'a Monitor,
}

impl Turn<'_> {
    /// One for each of its sweeps.
    pub fn temperatures(&self) -> impl Iterator<Item = f32> {
        self.schedule.sweeps(self.round).map(|sweep| self.schedule.temperature(sweep))
    }
}

/// A line of atoms: a block's, or for the queue a whole side's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AtomLine {
    pub atoms: Atoms,
    /// A line takes a turn wholly or not at all, so a cancelled round resumes with the lines that are behind.
    pub rounds_done: u64,
    /// Σ w D² − χ² over its rows after its last turn. The queue leaves this zero unless it is wanted and cheap.
    pub explained: f64,
    /// For the queue, how many have been evaluated, and the proposals in them.
    pub n_queues: u64,
    pub n_queued: u64,
}

impl AtomLine {
    pub fn new(n_rows: usize, n_patterns: usize) -> Self {
        Self { atoms: Atoms::new(n_rows, n_patterns), rounds_done: 0, explained: 0.0, n_queues: 0, n_queued: 0 }
    }
}
