//! A run of cells, with their data and their atoms.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::side::{CELLS, GENES, Plan, Seat, Side};
use crate::Result;
use crate::cogaps::normal::chi_square::chi_square;
use crate::cogaps::normal::likelihood::Conditional;
use crate::cogaps::normal::observations::{Data, Observations, Totals};
use crate::cogaps::options::Sampler;
use crate::cogaps::posterior::{Estimate, largest_weights};
use crate::numeric::panel::Panel;
use crate::runtime::Monitor;

/// A clone shares the data.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shard {
    /// By gene and by cell.
    observations: Arc<[Observations; 2]>,
    totals: Totals,
    pub(super) cells: Side,
}

/// What the lead needs to know of a shard at the end of a round.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub largest_weights: Vec<f32>,
    pub n_atoms: u64,
    /// It is left out if the round is not traced, or if only the genes' turn can tell it cheaply.
    pub chi_square: Option<f64>,
    /// The cells' weights, if the round has a snapshot.
    pub snapshot: Vec<f32>,
}

/// A shard's part of the result.
#[derive(Serialize, Deserialize)]
pub struct ShardFit {
    pub cells: Estimate,
    pub chi_square: f64,
    pub mean_queue_length: Option<f64>,
}

impl Shard {
    /// The shard's data are these `rows` of `data`.
    pub(super) fn new(data: Data, rows: Range<usize>, seat: Seat, monitor: &Monitor) -> Result<Self> {
        data.check()?;
        let (by_gene, (by_cell, totals)) = rayon::join(
            || Observations::by_gene(data, rows.clone(), monitor),
            || (Observations::by_cell(data, rows.clone(), monitor), data.totals(rows.clone())),
        );
        Ok(Self { observations: Arc::new([by_gene?, by_cell?]), totals, cells: Side::new(seat) })
    }

    /// About how much memory it holds.
    pub fn n_bytes(&self) -> usize {
        16 * self.observations[CELLS].n_entries() + 9 * size_of_val(self.cells.factor.padded())
    }

    pub(super) fn totals(&self) -> Totals {
        self.totals
    }

    /// What these cells say about the genes.
    pub(super) fn for_genes(&self) -> Conditional<'_> {
        Conditional::new(&self.observations[GENES], &self.cells.factor)
    }

    pub(super) fn take_turn(&mut self, plan: &Plan, genes: &Panel, monitor: &Monitor) -> Result<()> {
        if !self.cells.is_behind(plan.round) {
            return Ok(());
        }
        self.cells.take_turn(plan, &[Conditional::new(&self.observations[CELLS], genes)], monitor)
    }

    pub(super) fn summary(&self, plan: &Plan, genes: &Panel, monitor: &Monitor) -> Result<Summary> {
        let Self { cells, totals, .. } = self;
        let chi_square = match plan.sampler {
            _ if !plan.is_traced() => None,
            Sampler::Queue if cells.explained() == 0.0 => {
                Some(chi_square(&self.observations[CELLS], &cells.factor, genes, monitor)?)
            }
            _ => (!cells.is_fixed()).then(|| totals.weighted_squares - cells.explained()),
        };
        let snapshot = if plan.is_snapshot() { cells.factor.to_dense() } else { Vec::new() };
        let largest_weights = largest_weights(cells.factor.width(), cells.factor.rows());
        Ok(Summary { largest_weights, n_atoms: cells.n_atoms(), chi_square, snapshot })
    }

    /// Adds the latest sample, if it has not yet. Its scales are known only once every shard has had its turn.
    pub(super) fn catch_up(&mut self, plan: &Plan) {
        let Side { factor, progress, .. } = &mut self.cells;
        if progress.moments.n_samples < plan.n_samples {
            progress.moments.add(factor, &plan.scales.cells);
        }
    }

    pub(super) fn fit(&self, gene_means: &Panel, monitor: &Monitor) -> Result<ShardFit> {
        let cells = self.cells.progress.moments.estimate();
        let means = Panel::from_dense(&cells.mean, gene_means.width());
        let chi_square = chi_square(&self.observations[CELLS], &means, gene_means, monitor)?;
        Ok(ShardFit { cells, chi_square, mean_queue_length: self.cells.mean_queue_length() })
    }
}
