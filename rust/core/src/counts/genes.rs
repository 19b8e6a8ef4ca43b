//! Fits every gene, each on its own, to known cell weights.

use rayon::prelude::*;

use super::batches::Batches;
use super::newton::{Newton, Row};
use super::observations::Entries;
use super::prior::GenePrior;
use crate::numeric::panel::{Panel, add_multiple, dot};
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::{Error, Result};

const WARM_STEPS: usize = 6;
const MAX_STEPS: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GeneWeights {
    /// Genes x patterns. A gene without counts has zeros.
    pub means: Vec<f32>,
    /// These take the cell weights as known.
    pub sds: Vec<f32>,
    /// Genes x batches.
    pub effects: Vec<f32>,
    /// The variance of each gene's residuals over its mean, which is 1 for Poisson counts.
    pub dispersions: Vec<f32>,
}

/// With `fixed` gene weights, only the effects and the dispersions are learned.
pub fn fit_genes(
    counts: Csr,
    cells: &Panel,
    batches: &Batches,
    fixed: Option<&Panel>,
    monitor: &Monitor,
) -> Result<GeneWeights> {
    let fits = fixed.is_none_or(|fixed| (fixed.n_rows(), fixed.width()) == (counts.n_columns(), cells.width()));
    Error::unless(fits && cells.n_rows() == counts.n_rows(), "the weights do not match the data")?;
    let (by_gene, held) = (counts.transposed(), HeldCells::new(cells, batches));
    let fit = |gene_fit: &mut GeneFit, gene: usize| {
        monitor.check()?;
        Ok(gene_fit.fit(by_gene.trusted().row(gene), fixed.map(|fixed| fixed.row(gene))))
    };
    let genes =
        (0..counts.n_columns()).into_par_iter().map_init(|| GeneFit::new(&held), fit).collect::<Result<Vec<_>>>()?;
    let mut all = GeneWeights::default();
    for gene in genes {
        all.means.extend(gene.means);
        all.sds.extend(gene.sds);
        all.effects.extend(gene.effects);
        all.dispersions.extend(gene.dispersions);
    }
    Ok(all)
}

/// The cell weights, with their sums over each batch. These stand in for the zeros of every gene.
struct HeldCells<'a> {
    weights: &'a Panel,
    batches: &'a Batches,
    inverse_sizes: Vec<f32>,
    totals: Panel,
    sizes: Vec<f32>,
    /// Σ v vᵀ.
    squares: Vec<Panel>,
    /// Σ v vᵀ / size, and Σ v / size, where a cell's size is the sum of its weights.
    squares_by_size: Vec<Panel>,
    totals_by_size: Panel,
}

impl<'a> HeldCells<'a> {
    fn new(weights: &'a Panel, batches: &'a Batches) -> Self {
        let inverse = |row: &[f32]| Some(row.iter().sum::<f32>()).filter(|&size| size > 0.0).map_or(0.0, f32::recip);
        let inverse_sizes: Vec<f32> = weights.rows().map(inverse).collect();
        let sums = |weight: &(dyn Fn(usize) -> f32 + Sync)| {
            let squares_in =
                |batch| weights.cross(weights, |cell| if batches.of(cell) == batch { weight(cell) } else { 0.0 });
            let totals = weights.group_sums(batches.count(), |cell| (batches.of(cell), weight(cell)));
            ((0..batches.count()).map(squares_in).collect(), totals)
        };
        let ((squares, totals), (squares_by_size, totals_by_size)) =
            (sums(&|_| 1.0), sums(&|cell| inverse_sizes[cell]));
        let sizes = totals.rows().map(|row| row.iter().sum()).collect();
        Self { weights, batches, inverse_sizes, totals, sizes, squares, squares_by_size, totals_by_size }
    }
}

/// Room to fit one gene after another.
struct GeneFit<'a> {
    cells: &'a HeldCells<'a>,
    fitted: Vec<f32>,
    pull: Panel,
    newton: Newton,
    weights: Panel,
    exposure: Panel,
    squares: Panel,
    observed: Vec<f32>,
    effects: Vec<f32>,
}

impl<'a> GeneFit<'a> {
    fn new(cells: &'a HeldCells) -> Self {
        let (k, n_batches) = (cells.weights.width(), cells.batches.count());
        let [weights, pull, exposure, squares] = [1, 1, 1, k].map(|n_rows| Panel::zeros(n_rows, k));
        let [observed, effects] = [(); 2].map(|()| vec![0.0; n_batches]);
        Self { cells, fitted: Vec::new(), pull, newton: Newton::new(k), weights, exposure, squares, observed, effects }
    }

    fn fit(&mut self, entries: Entries, fixed: Option<&[f32]>) -> GeneWeights {
        let (k, batches) = (self.weights.width(), self.cells.batches);
        self.observed.fill(0.0);
        entries.0.iter().zip(entries.1).for_each(|(&cell, count)| self.observed[batches.of(cell as usize)] += count);
        self.effects.fill(1.0);
        self.weights.padded_mut().fill(0.0);
        let (sds, dispersion) = if let Some(fixed) = fixed {
            self.weights.padded_mut().copy_from_slice(fixed);
            self.learn_effects(false);
            (vec![0.0; k], self.dispersion(entries))
        } else if entries.0.is_empty() {
            (vec![0.0; k], 1.0)
        } else {
            self.learn_weights(entries)
        };
        GeneWeights {
            means: self.weights.to_dense(),
            sds,
            effects: self.effects.clone(),
            dispersions: vec![dispersion],
        }
    }

    /// Returns the SDs and the dispersion.
    fn learn_weights(&mut self, entries: Entries) -> (Vec<f32>, f32) {
        let (k, cells) = (self.weights.width(), self.cells);
        let level = self.observed.iter().sum::<f32>() / cells.totals.padded().iter().sum::<f32>();
        let (mut prior, mut dispersion) = (GenePrior { shape: 0.5, level }, 1.0);
        self.weights.padded_mut()[..k].fill(level);
        for step in 0..WARM_STEPS {
            self.learn_effects(true);
            cells.weights.ratio_sum(entries, self.weights.padded(), self.pull.padded_mut());
            let taken: Vec<f32> =
                self.weights.padded()[..k].iter().zip(self.pull.padded()).map(|(x, pull)| x * pull).collect();
            if step + 1 == WARM_STEPS {
                // Overdispersed counts are worth as much as that many times fewer Poisson counts.
                dispersion = self.dispersion(entries);
                let worth = |counts: &[f32]| counts[..k].iter().map(|x| x / dispersion).collect::<Vec<_>>();
                prior = prior.learned(&worth(&taken), &worth(self.exposure.padded()));
                prior.shape *= dispersion;
            }
            for (i, taken) in taken.iter().enumerate() {
                self.weights.padded_mut()[i] = (prior.shape + taken) / (prior.rate() + self.exposure.padded()[i]);
            }
        }
        let mut rates = Vec::new();
        for _ in 0..MAX_STEPS {
            self.learn_effects(true);
            rates = self.exposure.padded().iter().map(|exposure| exposure + prior.rate()).collect();
            if self.newton.step(
                Row { entries, other: cells.weights, shape: prior.shape, rates: &rates },
                self.weights.padded_mut(),
            ) {
                break;
            }
        }
        let row = Row { entries, other: cells.weights, shape: prior.shape, rates: &rates };
        let final_dispersion = self.dispersion(entries);
        self.sum_squares(&cells.squares);
        let effect = |cell: u32| self.effects[cells.batches.of(cell as usize)];
        let [sandwich, poisson] =
            self.newton.covariances(row, self.weights.padded(), effect, self.squares.padded(), dispersion);
        // A pattern of a few cells has too few residuals to show its own spread.
        let sd = |i: usize| sandwich[(i, i)].max(poisson[(i, i)] * f64::from(final_dispersion)).sqrt() as f32;
        ((0..k).map(sd).collect(), final_dispersion)
    }

    /// Also brings the exposure up to date.
    fn learn_effects(&mut self, is_centred: bool) {
        let HeldCells { batches, totals, sizes, .. } = self.cells;
        if batches.have_effects() && (!is_centred || batches.could_explain(&self.observed, sizes)) {
            let expected: Vec<f32> =
                (0..batches.count()).map(|b| dot(self.weights.padded(), totals.row(b)) as f32).collect();
            let common = batches.learn(&self.observed, &expected, is_centred, &mut self.effects);
            self.weights.padded_mut().iter_mut().for_each(|weight| *weight *= common);
        }
        self.exposure.padded_mut().fill(0.0);
        self.effects
            .iter()
            .enumerate()
            .for_each(|(b, &effect)| add_multiple(self.exposure.padded_mut(), effect, totals.row(b)));
    }

    fn sum_squares(&mut self, by_batch: &[Panel]) {
        self.squares.padded_mut().fill(0.0);
        for (squares, effect) in by_batch.iter().zip(&self.effects) {
            add_multiple(self.squares.padded_mut(), effect * effect, squares.padded());
        }
    }

    /// Σ (count − fitted)² / size over Σ fitted / size, and at least 1.
    fn dispersion(&mut self, (columns, counts): Entries) -> f32 {
        let cells = self.cells;
        self.sum_squares(&cells.squares_by_size);
        let weights = self.weights.padded();
        let mut squares: f64 =
            (0..self.weights.width()).map(|i| f64::from(weights[i]) * dot(self.squares.row(i), weights)).sum();
        cells.weights.dots(columns, weights, &mut self.fitted);
        for ((&cell, count), fitted) in columns.iter().zip(counts).zip(&self.fitted) {
            let effect = self.effects[cells.batches.of(cell as usize)];
            squares += f64::from(count * (count - 2.0 * effect * fitted) * cells.inverse_sizes[cell as usize]);
        }
        let by_batch = self.effects.iter().enumerate();
        let total: f64 =
            by_batch.map(|(b, &effect)| f64::from(effect) * dot(weights, cells.totals_by_size.row(b))).sum();
        if total > 0.0 { ((squares / total) as f32).max(1.0) } else { 1.0 }
    }
}
