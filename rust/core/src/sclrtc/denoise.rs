//! Estimates a cell's true expression under a gamma-Poisson model with three tiers.
//!
//! Neighbourhoods vary around a gene's mean, cells around their neighbourhood, and counts around their cell. Each
//! estimate is a posterior mean, so a weak gene takes its level from many cells and a strong one keeps its own.

use rayon::prelude::*;

use super::cells::{Cell, Neighborhoods};
use crate::Result;
use crate::numeric::simd::with_simd;
use crate::runtime::Monitor;

/// How many variances from its prior mean a measurement may lie before [`update`] widens that prior.
const OUTLYING_NEIGHBORHOOD: f32 = 4.0;
const OUTLYING_CELL: f32 = 9.0;
/// A prior that is in doubt has at least this relative variance. It then adds at most 1/30 of a molecule to a zero.
const DOUBTFUL: f32 = 30.0;

/// Which tier above a cell may not speak for it.
#[derive(Clone, Copy)]
pub enum Doubt {
    None,
    /// The cell and its kin stand apart from the rest.
    OfBatch,
    /// The cell may stand apart even from its neighbours.
    OfNeighbors,
}

/// What a batch tells of every gene. Both variances are relative to the squared mean.
#[derive(Clone, Copy)]
pub struct Priors<'a> {
    pub means: &'a [f32],
    pub between_neighborhoods: &'a [f32],
    pub between_cells: &'a [f32],
    /// Whether one molecule gives many counts. An outlying count is then more likely luck than biology.
    pub is_amplified: bool,
}

/// The level of every gene in one cell, with its SD. The buffers are reused from cell to cell.
#[derive(Default)]
pub struct Posterior {
    pub levels: Vec<f32>,
    pub sds: Vec<f32>,
}

impl Posterior {
    #[inline(always)]
    pub fn estimate(&mut self, priors: Priors, own: &Cell, neighbors: &[Cell], doubt: Doubt) {
        let Self { levels, sds } = self;
        let pool = average(neighbors, priors.means.len(), levels);
        sds.clear();
        sds.resize(levels.len(), 0.0);
        // Until a gene is estimated, its place in `sds` holds the cell's measured level.
        own.levels().for_each(|(gene, level)| sds[gene] = level);
        let usual = if priors.is_amplified { f32::INFINITY } else { OUTLYING_CELL };
        let (least_between, least_within, outlying_cell) = match doubt {
            Doubt::None => (0.0, 0.0, usual),
            Doubt::OfBatch => (DOUBTFUL, 0.0, usual),
            Doubt::OfNeighbors => (0.0, DOUBTFUL, 1.0),
        };
        // Among reads, a molecule is so many counts that the full pull of the batch would lend all its markers.
        let widening = remoteness(priors, levels, &pool) * if priors.is_amplified { 30.0 } else { 1.0 };
        let variances = priors.between_neighborhoods.iter().zip(priors.between_cells);
        for (((level, sd), &mean), (&between, &within)) in levels.iter_mut().zip(sds).zip(priors.means).zip(variances) {
            // The neighbours' mean is blurred by their own differences as well as by sampling.
            let exposure = pool.exposure / (1.0 + within * mean * pool.exposure / pool.cells);
            let (local, variance) = update(
                mean,
                (widening * between).max(least_between) * mean * mean,
                *level,
                exposure,
                OUTLYING_NEIGHBORHOOD,
            );
            let variance = variance + within.max(least_within) * (local * local + variance);
            let (own_level, variance) = update(local, variance, *sd, own.exposure, outlying_cell);
            (*level, *sd) = (own_level, variance.sqrt());
        }
    }
}

/// The factor that widens the priors of a neighbourhood that lies unusually far from the batch's means.
///
/// A gene may be steady in all but one rare type. That type then shows itself by being far off in many other genes.
#[inline(always)]
fn remoteness(priors: Priors, levels: &[f32], pool: &Pool) -> f32 {
    let (mut found, mut usual) = (0.0, 1.0);
    for ((&level, &mean), &between) in levels.iter().zip(priors.means).zip(priors.between_neighborhoods) {
        if mean * pool.exposure >= 2.0 {
            let (variance, noise) = (between * mean * mean, mean / pool.exposure);
            found += (((level - mean).powi(2) - noise) / (variance + noise)).min(25.0);
            usual += variance / (variance + noise);
        }
    }
    f32::max(found / usual, 1.0).powi(2)
}

/// The mean and variance of a gamma-distributed level, once it has been `measured` with the given exposure.
///
/// A gamma's tail is too light for the markers of a rare type. So a measurement that lies off the mean by more than
/// `outlying` variances widens the prior until it no longer does.
#[inline(always)]
fn update(mean: f32, variance: f32, measured: f32, exposure: f32, outlying: f32) -> (f32, f32) {
    let mean = mean.max(1e-12);
    let excess = measured - mean;
    let noise = mean / exposure;
    let variance =
        variance.max((excess * excess / outlying - measured.max(mean) / exposure) * mean / measured.max(mean));
    let trust = variance / (variance + noise);
    let level = mean + trust * (measured - mean);
    (level, level * trust / exposure)
}

/// What a weighted mean of neighbours is worth: the exposure and the number of cells that would be as precise.
struct Pool {
    exposure: f32,
    cells: f32,
}

/// Leaves the neighbours' mean level of every gene in `levels`.
#[inline(always)]
fn average(neighbors: &[Cell], n_genes: usize, levels: &mut Vec<f32>) -> Pool {
    levels.clear();
    levels.resize(n_genes, 0.0);
    let levels = &mut levels[..];
    let total = neighbors.iter().map(|cell| cell.weight * cell.exposure).sum::<f32>().max(f32::MIN_POSITIVE);
    let (mut noise, mut squares) = (0.0, 0.0);
    for cell in neighbors.iter().filter(|cell| cell.weight > 0.0) {
        let share = cell.weight * cell.exposure / total;
        cell.levels().for_each(|(gene, level)| levels[gene] += share * level);
        (noise, squares) = (noise + share * share / cell.exposure, squares + share * share);
    }
    Pool { exposure: noise.recip(), cells: squares.recip() }
}

/// For every entry of the cells, its gene's mean level among that cell's neighbours. [`Priors`] are learned from these.
pub fn local_means(neighborhoods: Neighborhoods, monitor: &Monitor) -> Result<Vec<f32>> {
    let rows = neighborhoods.cells.rows;
    let mut means = vec![0.0; rows.values().len()];
    rows.split_by_row(&mut means)[..neighborhoods.n_cells()].par_iter_mut().enumerate().try_for_each_init(
        Vec::new,
        |levels, (cell, means)| {
            with_simd!(|_simd| average(&neighborhoods.of(cell), rows.n_columns(), levels));
            means.iter_mut().zip(rows.row(cell).0).for_each(|(mean, &gene)| *mean = levels[gene as usize]);
            monitor.check()
        },
    )?;
    Ok(means)
}
