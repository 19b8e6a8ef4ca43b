//! What a caller chooses, and the schedule that follows from it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sampler {
    /// Independent blocks of rows, each with its own atoms, that see the data through K x K matrices.
    Blocks,
    /// One line of atoms, whose proposals are queued and evaluated in parallel.
    Queue,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SideOptions {
    /// The prior's expected number of atoms for each element.
    pub alpha: f64,
    /// The cap on a drawn mass, as a multiple of the prior's mean mass.
    pub max_mass: f64,
    /// Hold the factor at these values (rows x patterns) instead of sampling it.
    pub fixed: Option<Vec<f32>>,
}

impl Default for SideOptions {
    fn default() -> Self {
        Self { alpha: 0.01, max_mass: 100.0, fixed: None }
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub n_patterns: usize,
    /// Sweeps in each of the two phases.
    pub n_iterations: u64,
    pub sampler: Sampler,
    pub seed: u64,
    pub genes: SideOptions,
    pub cells: SideOptions,
    /// Sweeps of one side before the other has its turn. `None` chooses from the data's shape.
    pub sweeps_per_turn: Option<u64>,
    /// How many snapshots to take while equilibrating, and while sampling.
    pub n_snapshots: [u64; 2],
    /// The most runs of cells that `blocks` sums apart. It changes the rounding, and so the chain's path.
    pub n_shards: usize,
}

impl Options {
    pub fn new(n_patterns: usize, n_iterations: u64) -> Self {
        Self {
            n_patterns,
            n_iterations,
            sampler: Sampler::Blocks,
            seed: 0,
            genes: SideOptions::default(),
            cells: SideOptions::default(),
            sweeps_per_turn: None,
            n_snapshots: [0, 0],
            n_shards: 1,
        }
    }

    pub(super) fn check(&self, n_genes: usize, n_cells: usize) -> Result<()> {
        let counts =
            [self.n_patterns as u64, self.n_iterations, self.sweeps_per_turn.unwrap_or(1), self.n_shards as u64];
        Error::unless(!counts.contains(&0), "the numbers of patterns, iterations, sweeps and shards must be positive")?;
        Error::unless(self.genes.fixed.is_none() || self.cells.fixed.is_none(), "only one factor can be fixed")?;
        for (side, n_rows) in [(&self.genes, n_genes), (&self.cells, n_cells)] {
            let n_elements = n_rows.saturating_mul(self.n_patterns);
            Error::unless(n_elements < 1 << 31, "a factor must have fewer than 2^31 elements")?;
            Error::unless(side.alpha > 0.0 && side.max_mass > 0.0, "alpha and the mass cap must be positive")?;
            let fits = side.fixed.as_ref().is_none_or(|fixed| fixed.len() == n_elements);
            Error::unless(fits, "the fixed factor does not match the data and the number of patterns")?;
        }
        Ok(())
    }
}

/// The chain runs in *rounds*: a turn of the genes, then a turn of the cells. Each phase has the same rounds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Schedule {
    n_iterations: u64,
    pub sweeps_per_turn: u64,
}

impl Schedule {
    /// Enough samples for a mean and an SD, however short the run.
    const MIN_ROUNDS: u64 = 20;

    pub fn new(options: &Options, n_genes: usize, n_cells: usize) -> Self {
        // A turn's set-up costs more as rows lengthen and patterns multiply, while a narrow matrix mixes only by
        // changing sides often. Turns that are much longer than these fall behind the paper's sampler in χ².
        let k = options.n_patterns;
        let suited = (n_genes.min(n_cells) * (k.max(10) + 5) / 100).isqrt().clamp(2, k.clamp(30, 40));
        Self::within_limits(options, suited, options.n_snapshots.into_iter().fold(Self::MIN_ROUNDS, u64::max))
    }

    /// The schedule of a stored chain that does not say how long its turns are.
    pub fn unrecorded(options: &Options, n_genes: usize, n_cells: usize) -> Self {
        let suited = (n_genes.min(n_cells) * options.n_patterns.max(10) / 160).isqrt().clamp(4, 30);
        Self::within_limits(options, suited, Self::MIN_ROUNDS)
    }

    fn within_limits(options: &Options, suited: usize, min_rounds: u64) -> Self {
        let suited = if options.sampler == Sampler::Queue { 1 } else { suited as u64 };
        let chosen = suited.min(options.n_iterations / min_rounds).max(1);
        Self { n_iterations: options.n_iterations, sweeps_per_turn: options.sweeps_per_turn.unwrap_or(chosen) }
    }

    pub fn rounds_per_phase(&self) -> u64 {
        self.n_iterations.div_ceil(self.sweeps_per_turn)
    }

    /// 0 while equilibrating, 1 while sampling, 2 once finished.
    pub fn phase(&self, round: u64) -> usize {
        (round / self.rounds_per_phase()) as usize
    }

    /// The sweeps of a round, counted through both phases.
    pub fn sweeps(&self, round: u64) -> Range<u64> {
        let phase_start = self.phase(round) as u64 * self.n_iterations;
        let start = round % self.rounds_per_phase() * self.sweeps_per_turn;
        phase_start + start..phase_start + (start + self.sweeps_per_turn).min(self.n_iterations)
    }

    /// The likelihood's weight, which rises from 0 to 1 over the first half of equilibration.
    pub fn temperature(&self, sweep: u64) -> f32 {
        (2.0 * sweep as f32 / self.n_iterations as f32).min(1.0)
    }

    /// Whether `round` is one of `count` spread evenly over its phase, the last round among them.
    pub fn is_among(&self, round: u64, count: u64) -> bool {
        let (rounds, index) = (self.rounds_per_phase(), round % self.rounds_per_phase());
        (index + 1) * count / rounds > index * count / rounds
    }
}
