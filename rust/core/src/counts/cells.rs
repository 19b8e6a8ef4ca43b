//! Weighs cells in known patterns. Each cell depends on no other, so any block of them gives the same bits.

use rayon::prelude::*;

use super::ascent::deviance;
use super::batches::Batches;
use super::newton::{Newton, Row};
use super::observations::scaled;
use crate::numeric::panel::{Panel, dot};
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::{Error, Result};

/// The shape of the gamma prior on each of a cell's weights.
pub(super) const PRIOR_SHAPE: f32 = 0.15;
/// The part of the prior's own spread that counts as error. Tests on split molecules and on simulations both hold with it.
const PRIOR_NOISE: f32 = 0.2;
const WARM_STEPS: usize = 4;
const MAX_STEPS: usize = 30;

#[derive(Clone, Debug, PartialEq)]
pub struct CellWeights {
    /// Cells x patterns. Each cell's sum to 1.
    pub shares: Vec<f32>,
    /// These take the gene weights as known.
    pub sds: Vec<f32>,
    pub deviances: Vec<f64>,
}

/// `genes` is genes x patterns, and `effects` genes x batches. Genes without influence are passed over.
pub fn weigh_cells(
    counts: Csr,
    influence: &[f32],
    genes: &Panel,
    effects: &Panel,
    batches: &Batches,
    monitor: &Monitor,
) -> Result<CellWeights> {
    let (k, n_genes) = (genes.width(), counts.n_columns());
    let fits =
        [influence.len(), genes.n_rows(), effects.n_rows()] == [n_genes; 3] && effects.width() == batches.count();
    Error::unless(fits, "the gene weights or the batch effects do not match the data")?;
    let genes = &Panel::from_fn(n_genes, k, |gene, j| genes.row(gene)[j] * influence[gene]);
    let rates = effects.cross(genes, |_| 1.0);
    let squares_in =
        |batch: usize| genes.cross(genes, |gene| effects.row(gene)[batch].powi(2) * f32::from(influence[gene] > 0.0));
    let squares: Vec<Panel> = (0..batches.count()).map(squares_in).collect();
    let shape = PRIOR_SHAPE;

    let weigh = |(fitted, newton, own): &mut (Vec<f32>, Newton, Panel), cell: usize| {
        monitor.check()?;
        let (columns, values): (Vec<u32>, Vec<f32>) = scaled(counts.row(cell), influence).unzip();
        let (batch, depth) = (batches.of(cell), values.iter().sum::<f32>() + 1e-3);
        let (weights, pull) = own.padded_mut().split_at_mut(genes.stride());
        // The prior expects every pattern to give the cell as many counts. One that has no genes here gives none.
        let with_prior = |&rate: &f32| if rate > 0.0 { rate * (1.0 + shape * k as f32 / depth) } else { 1e15 };
        let all_rates: Vec<f32> = rates.row(batch)[..k].iter().map(with_prior).collect();
        let row = Row { entries: (&columns, &values), other: genes, shape, rates: &all_rates };
        weights.iter_mut().zip(&all_rates).for_each(|(weight, rate)| *weight = depth / k as f32 / rate);
        for _ in 0..WARM_STEPS {
            genes.ratio_sum(row.entries, weights, pull);
            (0..k).for_each(|i| weights[i] = (shape + weights[i] * pull[i]) / all_rates[i]);
        }
        (0..MAX_STEPS).any(|_| newton.step(row, weights));
        let effect = |gene: u32| effects.row(gene as usize)[batch];
        let [covariance, _] = newton.covariances(row, weights, effect, squares[batch].padded(), PRIOR_NOISE);

        let total: f32 = weights.iter().sum();
        let shares: Vec<f32> = weights[..k].iter().map(|weight| weight / total).collect();
        let sd = |i: usize| {
            let share = f64::from(shares[i]);
            let variance =
                covariance[(i, i)] - 2.0 * share * covariance.col(i).sum() + share * share * covariance.sum();
            // A share that is known no better than by its prior has this SD.
            (variance.max(0.0).sqrt() as f32 / total).min(0.5)
        };
        let sds: Vec<f32> = (0..k).map(sd).collect();
        genes.dots(&columns, weights, fitted);
        fitted.iter_mut().zip(&columns).for_each(|(fitted, &gene)| *fitted *= effect(gene));
        Ok((shares, sds, deviance(&values, fitted, dot(weights, rates.row(batch)))))
    };
    let room = || (Vec::new(), Newton::new(k), Panel::zeros(2, k));
    let cells = (0..counts.n_rows()).into_par_iter().map_init(room, weigh).collect::<Result<Vec<_>>>()?;
    Ok(CellWeights {
        shares: cells.iter().flat_map(|cell| &cell.0).copied().collect(),
        sds: cells.iter().flat_map(|cell| &cell.1).copied().collect(),
        deviances: cells.iter().map(|cell| cell.2).collect(),
    })
}
