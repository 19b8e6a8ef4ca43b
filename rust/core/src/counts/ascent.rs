//! The two factors, and the variational steps that improve them.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::mixes::plain_mixes;
use super::observations::Observations;
use super::prior::GenePrior;
use crate::Result;
use crate::numeric::dots::TINY;
use crate::numeric::elementary::{exp_m1, ln};
use crate::numeric::panel::{Panel, add_multiple, dot};
use crate::numeric::random::Stream;
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

/// Each step goes on by this share of the one before, which reaches the optimum several times sooner.
const MOMENTUM: f32 = 0.8;
/// The last steps of a run have no momentum, so that it ends where the two factors agree.
const CALM_STEPS: usize = 3;
/// How far the centre of a gene weight's prior lies from the gene's level towards its weight in like patterns.
const KINSHIP: f32 = 0.5;
const GENES_PER_TASK: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Factors {
    /// The counts that each cell has from each pattern.
    pub cells: Panel,
    /// Each pattern's column sums to 1.
    pub genes: Panel,
    /// Genes x batches.
    pub effects: Panel,
    pub priors: Vec<GenePrior>,
}

/// The shapes of the gamma priors on a cell's weights. Lower is sparser.
#[derive(Clone, Copy)]
pub enum CellPrior<'a> {
    Same(f32),
    ByPattern(&'a [f32]),
}

/// What a run of steps fits.
#[derive(Clone, Copy)]
pub struct Ascent<'a> {
    pub data: &'a Observations,
    pub cell_prior: CellPrior<'a>,
    /// How often each cell counts towards the genes. Without them, each counts once.
    pub repeats: Option<&'a [f32]>,
    pub holds_genes: bool,
    pub monitor: &'a Monitor,
}

impl Factors {
    /// Patterns that differ from the average cell only by a little noise.
    pub fn random(data: &Observations, k: usize, stream: &mut Stream) -> Self {
        let total = data.depths.iter().sum::<f32>();
        let prior = |counts: &[f32]| GenePrior { shape: 1.0, level: (counts.iter().sum::<f32>() + 1e-3) / total };
        let priors: Vec<_> = data.totals.rows().map(prior).collect();
        let mut noise = || (0.22 * stream.normal()).exp();
        Self {
            cells: Panel::from_fn(data.depths.len(), k, |cell, _| data.depths[cell] / k as f32 * noise()),
            genes: Panel::from_fn(priors.len(), k, |gene, _| priors[gene].level * noise()),
            effects: Panel::from_fn(priors.len(), data.batches.count(), |_, _| 1.0),
            priors,
        }
    }

    pub fn n_patterns(&self) -> usize {
        self.cells.width()
    }

    /// Each cell's weights as shares of their sum.
    pub fn shares(&self) -> Panel {
        self.cells.with_rows_scaled(&self.cells.rows().map(|row| row.iter().sum::<f32>().recip()).collect::<Vec<f32>>())
    }

    /// The centre of each gene weight's prior, in units of the gene's level.
    ///
    /// A prior around the level alone would fill a small pattern with the genes of every other type. Its cells would
    /// then leave it for a larger relative, and a rare subtype could never get a pattern of its own.
    fn prior_centres(&self) -> Panel {
        let inverse_levels: Vec<f32> = self.priors.iter().map(|prior| prior.level.recip()).collect();
        let mixes = plain_mixes(&self.genes.cross(&self.genes, |gene| inverse_levels[gene]));
        let (sums, like) = (mixes.column_sums(), self.genes.times(&mixes).with_rows_scaled(&inverse_levels));
        like.map_by_column(|weight, j| 1.0 + KINSHIP * (weight - sums[j]))
    }

    /// For each pattern, the first shape of the beta distribution that has the mean and the variance of its shares.
    pub fn share_shapes(&self) -> Vec<f32> {
        let (shares, n_cells) = (self.shares(), self.cells.n_rows() as f32);
        let shape = |k: usize| {
            let mean = shares.column(k).sum::<f32>() / n_cells;
            let variance = shares.column(k).map(|x| (x - mean).powi(2)).sum::<f32>() / n_cells;
            mean * (mean * (1.0 - mean) / (variance + TINY) - 1.0)
        };
        (0..self.n_patterns()).map(shape).collect()
    }

    pub fn deviance(&self, data: &Observations) -> f64 {
        let (rates, by_cell) = (self.effects.cross(&self.genes, |_| 1.0), data.by_cell());
        let of_cell = |fitted: &mut Vec<f32>, cell: usize| {
            let (own, batch, (genes, counts)) = (self.cells.row(cell), data.batches.of(cell), by_cell.row(cell));
            self.genes.dots(genes, own, fitted);
            fitted.iter_mut().zip(genes).for_each(|(x, &gene)| *x *= self.effects.row(gene as usize)[batch]);
            deviance(counts, fitted, dot(own, rates.row(batch)))
        };
        (0..by_cell.n_rows()).into_par_iter().map_init(Vec::new, of_cell).collect::<Vec<_>>().iter().sum()
    }
}

/// The Poisson deviance of a row, given the `fitted` values at its non-zeros, which are used up, and their sum over all.
pub fn deviance(counts: &[f32], fitted: &mut [f32], total: f64) -> f64 {
    vectorized(
        #[inline(always)]
        || {
            for (fitted, &count) in fitted.iter_mut().zip(counts) {
                *fitted = count * (ln(count / (*fitted + TINY) + TINY) - 1.0);
            }
        },
    );
    2.0 * (fitted.iter().map(|&term| f64::from(term)).sum::<f64>() + total)
}

/// What the genes' steps need that stays the same throughout a run.
struct GeneTerms {
    /// Those of the weights' priors, unless the weights are held.
    centres: Option<Panel>,
    /// Each gene's counts in each batch, if batches have effects.
    observed: Option<Panel>,
}

/// A factor as the next step reads it: carried on a little in the direction in which it last moved.
struct Lead {
    ahead: Panel,
    last: Panel,
}

impl Lead {
    fn of(factor: &Panel) -> Self {
        Self { ahead: factor.clone(), last: factor.clone() }
    }
}

#[inline(always)]
fn lead(value: f32, momentum: f32, ahead: &mut f32, last: &mut f32) {
    let change = ((value + TINY) / (*last + TINY)).clamp(0.5, 2.0);
    (*ahead, *last) = (value * (1.0 + exp_m1(momentum * ln(change))), value);
}

impl Ascent<'_> {
    /// With `learns_priors`, the last step also learns each gene's prior again.
    pub fn run(&self, factors: &mut Factors, n_steps: usize, learns_priors: bool) -> Result<()> {
        let (mut cells, mut genes) = (Lead::of(&factors.cells), Lead::of(&factors.genes));
        let observed = self.data.batches.have_effects().then(|| match self.repeats {
            Some(repeats) => self.data.batch_totals(|cell| repeats[cell]),
            None => self.data.totals.clone(),
        });
        let given = GeneTerms { centres: (!self.holds_genes).then(|| factors.prior_centres()), observed };
        for step in 0..n_steps {
            self.monitor.check()?;
            let momentum = if step > 0 && step + CALM_STEPS < n_steps { MOMENTUM } else { 0.0 };
            let pulls = self.update_cells(factors, &mut cells, &genes.ahead, momentum);
            let learns_priors = learns_priors && step + 1 == n_steps;
            self.update_genes(factors, &mut genes, &pulls, &given, momentum, learns_priors);
            if !self.holds_genes {
                let sums = factors.genes.column_sums();
                let inverses: Vec<f32> = sums.iter().map(|sum| sum.recip()).collect();
                for panel in [&mut factors.genes, &mut genes.ahead, &mut genes.last] {
                    panel.scale_columns(&inverses);
                }
                for panel in [&mut factors.cells, &mut cells.ahead, &mut cells.last] {
                    panel.scale_columns(&sums);
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn repeats(&self, cell: usize) -> f32 {
        self.repeats.map_or(1.0, |repeats| repeats[cell])
    }

    /// Returns, for each gene, Σ count / fitted x the cell's weights. So one pass over the counts serves both factors.
    fn update_cells(&self, factors: &mut Factors, cells: &mut Lead, genes: &Panel, momentum: f32) -> Panel {
        let (k, data) = (genes.width(), self.data);
        let mut shapes = vec![1.0; genes.stride()];
        match self.cell_prior {
            CellPrior::Same(shape) => shapes[..k].fill(shape),
            CellPrior::ByPattern(given) => shapes[..k].copy_from_slice(given),
        }
        let prior_counts: f32 = shapes[..k].iter().sum();
        let rates = factors.effects.cross(genes, |_| 1.0);
        let rows = factors.cells.each_row_mut().zip(cells.ahead.each_row_mut()).zip(cells.last.each_row_mut());
        data.summed(&mut rows.collect::<Vec<_>>(), |first, rows| {
            let (mut pulls, mut room) = (Panel::zeros(genes.n_rows(), k), Panel::zeros(2, k));
            vectorized(
                #[inline(always)]
                || {
                    for (cell, ((mean, ahead), last)) in (first..).zip(rows.iter_mut()) {
                        let (n, repeats) = (genes.stride(), self.repeats(cell));
                        if repeats == 0.0 {
                            continue;
                        }
                        let (pull, repeated) = room.padded_mut().split_at_mut(n);
                        repeated.iter_mut().zip(&**ahead).for_each(|(x, weight)| *x = repeats * weight);
                        // Batch effects cancel here, as they multiply every pattern alike.
                        genes.ratio_sums(data.by_cell().row(cell), ahead, pull, Some((&mut pulls, repeated)));
                        let (rates, shapes) = (&rates.row(data.batches.of(cell))[..n], &shapes[..n]);
                        let (mean, ahead, last) = (&mut mean[..n], &mut ahead[..n], &mut last[..n]);
                        let with_prior = 1.0 + prior_counts / data.depths[cell];
                        for i in 0..n {
                            let shape = shapes[i] + ahead[i] * pull[i];
                            let scale = if rates[i] > 0.0 { 1.0 / (rates[i] * with_prior) } else { 0.0 };
                            mean[i] = shape * scale;
                            // The counts are shared out by the geometric mean, exp(digamma), which this is close to.
                            let geometric = (shape + 0.5) * (1.0 + exp_m1(-1.0 / shape));
                            lead(geometric * scale, momentum, &mut ahead[i], &mut last[i]);
                        }
                    }
                },
            );
            pulls
        })
    }

    fn update_genes(
        &self,
        factors: &mut Factors,
        genes: &mut Lead,
        pulls: &Panel,
        given: &GeneTerms,
        momentum: f32,
        learns_priors: bool,
    ) {
        let (k, data, batches) = (pulls.width(), self.data, &self.data.batches);
        let totals = factors.cells.group_sums(batches.count(), |cell| (batches.of(cell), self.repeats(cell)));
        let mut sizes = vec![0.0; batches.count()];
        data.depths.iter().enumerate().for_each(|(cell, depth)| sizes[batches.of(cell)] += depth * self.repeats(cell));
        let rows = factors.genes.par_rows_mut().zip(genes.ahead.par_rows_mut()).zip(genes.last.par_rows_mut());
        let rows = rows.zip(factors.effects.par_rows_mut()).zip(&mut factors.priors);
        rows.enumerate().with_min_len(GENES_PER_TASK).for_each_init(
            || (Panel::zeros(2, k), vec![0.0; batches.count()]),
            |(by_pattern, expected), (gene, ((((mean, ahead), last), effects), prior))| {
                vectorized(
                    #[inline(always)]
                    || {
                        if let Some(centres) = &given.centres {
                            let n = mean.len();
                            let (taken, exposure) = by_pattern.padded_mut().split_at_mut(n);
                            let (exposure, ahead, centres) = (&mut exposure[..n], &ahead[..n], &centres.row(gene)[..n]);
                            let (pull, first) = (&pulls.row(gene)[..n], &totals.row(0)[..n]);
                            for i in 0..n {
                                (taken[i], exposure[i]) = (ahead[i] * pull[i], effects[0] * first[i]);
                            }
                            (1..batches.count()).for_each(|b| add_multiple(exposure, effects[b], totals.row(b)));
                            if learns_priors {
                                *prior = prior.learned(&taken[..k], &exposure[..k]);
                            }
                            for i in 0..n {
                                mean[i] = (prior.shape * centres[i] + taken[i]) / (prior.rate() + exposure[i]);
                            }
                        }
                        if let Some(observed) = given.observed.as_ref().map(|observed| observed.row(gene))
                            && (self.holds_genes || batches.could_explain(observed, &sizes))
                        {
                            (0..batches.count()).for_each(|b| expected[b] = dot(mean, totals.row(b)) as f32);
                            let common = batches.learn(observed, expected, !self.holds_genes, effects);
                            mean.iter_mut().for_each(|x| *x *= common);
                        }
                        for ((&mean, ahead), last) in mean.iter().zip(&mut *ahead).zip(&mut *last) {
                            lead(mean, momentum, ahead, last);
                        }
                    },
                );
            },
        );
    }
}
