//! Some rows of one factor, and the plan by which a chain's parts update theirs.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::cogaps::moves::Prior;
use crate::cogaps::normal::likelihood::Conditional;
use crate::cogaps::normal::observations::Totals;
use crate::cogaps::options::{Sampler, Schedule, SideOptions};
use crate::cogaps::posterior::{Moments, Scales};
use crate::cogaps::samplers::blocks::{self, Source};
use crate::cogaps::samplers::queue;
use crate::cogaps::samplers::turn::{AtomLine, Turn};
use crate::numeric::panel::Panel;
use crate::numeric::random::Key;
use crate::runtime::Monitor;

pub const GENES: usize = 0;
pub const CELLS: usize = 1;
const TRACE_POINTS_PER_PHASE: u64 = 250;

/// How the chain runs, and how far it has come.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub sampler: Sampler,
    pub seed: u64,
    pub schedule: Schedule,
    pub n_snapshots: [u64; 2],
    /// For the genes and the cells, without any fixed values.
    pub sides: [SideOptions; 2],
    pub totals: Totals,
    /// Format version 1 drew its random numbers one by one. Its chains go on so, and end where they would have ended.
    pub deals_hands: bool,
    pub round: u64,
    pub n_samples: u64,
    /// Those of the latest sample.
    pub scales: Scales,
}

impl Plan {
    pub fn is_traced(&self) -> bool {
        self.schedule.is_among(self.round, TRACE_POINTS_PER_PHASE)
    }

    pub fn is_snapshot(&self) -> bool {
        self.schedule.is_among(self.round, self.n_snapshots[self.schedule.phase(self.round)])
    }
}

/// Where some rows belong in a chain.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seat {
    /// [`GENES`] or [`CELLS`].
    pub side: usize,
    pub first_row: usize,
    pub n_rows: usize,
    pub n_patterns: usize,
    pub sampler: Sampler,
    /// Their values, if the factor is fixed.
    pub fixed: Option<Vec<f32>>,
}

impl Seat {
    /// The lines of atoms that the rows start with. A fixed side has none.
    pub fn empty_lines(&self) -> Vec<AtomLine> {
        let (n_rows, k) = (self.n_rows, self.n_patterns);
        let height = if self.sampler == Sampler::Blocks { blocks::rows_per_block(k) } else { n_rows };
        let starts = (0..n_rows).step_by(height).filter(|_| self.fixed.is_none());
        starts.map(|start| AtomLine::new(height.min(n_rows - start), k)).collect()
    }
}

/// What a checkpoint keeps of some rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub lines: Vec<AtomLine>,
    pub moments: Moments,
}

/// All the genes, or the cells of one shard.
#[derive(Clone, Serialize, Deserialize)]
pub struct Side {
    side: usize,
    first_row: usize,
    /// The sums of the atoms, or the fixed values.
    pub factor: Panel,
    pub progress: Progress,
}

impl Side {
    pub fn new(seat: Seat) -> Self {
        let Seat { side, first_row, n_rows, n_patterns: k, .. } = seat;
        let factor = seat.fixed.as_ref().map_or_else(|| Panel::zeros(n_rows, k), |fixed| Panel::from_dense(fixed, k));
        let progress = Progress { lines: seat.empty_lines(), moments: Moments::new(n_rows * k) };
        Self { side, first_row, factor, progress }
    }

    pub fn restore(&mut self, progress: Progress) {
        let mut start = 0;
        for AtomLine { atoms, .. } in &progress.lines {
            atoms.write_factor(self.factor.rows_mut(start..start + atoms.n_rows()));
            start += atoms.n_rows();
        }
        self.progress = progress;
    }

    pub fn is_fixed(&self) -> bool {
        self.progress.lines.is_empty()
    }

    /// Whether any of the rows have yet to take their turn in this round.
    pub fn is_behind(&self, round: u64) -> bool {
        self.progress.lines.iter().any(|line| line.rounds_done <= round)
    }

    pub fn n_atoms(&self) -> u64 {
        self.progress.lines.iter().map(|line| line.atoms.count() as u64).sum()
    }

    /// Σ w D² − χ² after the latest turn, or zero if that is not known.
    pub fn explained(&self) -> f64 {
        self.progress.lines.iter().map(|line| line.explained).sum()
    }

    pub fn mean_queue_length(&self) -> Option<f64> {
        let line = self.progress.lines.first().filter(|line| line.n_queues > 0)?;
        Some(line.n_queued as f64 / line.n_queues as f64)
    }

    /// Takes a turn given all the columns, in `parts`. The queue needs them in one.
    pub fn take_turn(&mut self, plan: &Plan, parts: &[Conditional], monitor: &Monitor) -> Result<()> {
        match plan.sampler {
            Sampler::Blocks => self.take_turn_in_blocks(plan, &parts, monitor),
            Sampler::Queue => {
                queue::take_turn(&self.turn(plan, monitor), &parts[0], &mut self.progress.lines[0], &mut self.factor)
            }
        }
    }

    pub fn take_turn_in_blocks(&mut self, plan: &Plan, source: &dyn Source, monitor: &Monitor) -> Result<()> {
        let first_block = self.first_row / blocks::rows_per_block(self.factor.width());
        blocks::take_turn(&self.turn(plan, monitor), source, first_block, &mut self.progress.lines, &mut self.factor)
    }

    fn turn<'a>(&self, plan: &Plan, monitor: &'a Monitor) -> Turn<'a> {
        Turn {
            prior: Prior::new(&plan.sides[self.side], self.factor.width(), plan.totals.mean()),
            schedule: plan.schedule,
            round: plan.round,
            deals_hands: plan.deals_hands,
            is_traced: plan.is_traced(),
            key: Key::new(plan.seed).child(self.side as u64).child(plan.round),
            monitor,
        }
    }
}
