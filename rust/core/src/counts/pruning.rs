//! Drops the pattern that a mix of the others replaces best.
//!
//! The loss is measured in squared error on genes of unit residual variance, with every cell counting alike. That is
//! keener on rare, distinct types than the likelihood is, which would rather split a large type of deep cells.

use rayon::prelude::*;

use super::ascent::Factors;
use super::births::nth_largest;
use crate::numeric::linalg::Eigen;
use crate::numeric::panel::Panel;

/// A few overdispersed genes are no programme, so a pattern's strongest genes count only as the last of them. They are
/// one in this many of all genes, since in a small panel a type has few markers.
const GENES_PER_LEVELLED: usize = 700;
/// A loss is divided by this power of the number of cells that share it, so that a small type can outweigh a faint state.
const RARITY_POWER: f32 = 0.15;
/// Fewer cells than this gain no more by their rarity: they may be a chance group.
const FEWEST_FAVOURED: f32 = 10.0;
/// A loss is multiplied by the pattern's usual share in those cells, so that a type outweighs one more state of another
/// type. The floor protects a programme that is only ever a small part of a cell.
const LEAST_PURITY: f32 = 0.3;

/// What would be lost with each pattern, and the mix of the others that would stand in for it.
pub struct Losses {
    pub losses: Vec<f32>,
    mixes: Vec<Vec<f32>>,
}

impl Losses {
    /// `variances` are those of the genes' residuals.
    pub fn new(factors: &Factors, variances: &[f32]) -> Self {
        let (k, genes, shares) = (factors.n_patterns(), &factors.genes, factors.shares());
        let gram = genes.cross(genes, |gene| variances[gene].recip()).widened();
        let mixes: Vec<Vec<f32>> = (0..k).into_par_iter().map(|pattern| best_mix(&gram, pattern)).collect();
        let contrasts = Panel::from_fn(k, k, |i, j| f32::from(i == j) - mixes[j][i]);
        let differences = genes.times(&contrasts);
        // The other patterns would move to make up for the loss. What counts is the use that they could not follow,
        // which is 1 / cᵀ (SᵀS)⁻¹ c for the contrast c and the shares S. Two halves of one type thus count for little.
        let eigen = Eigen::new(&shares.cross(&shares, |_| 1.0).widened());
        let whitened = Panel::from_dense(&eigen.map(|value| value.max(1e-6).sqrt().recip()), k).times(&contrasts);
        let loss = |pattern: usize| {
            let squares: Vec<f32> = differences.column(pattern).zip(variances).map(|(x, v)| x * x / v).collect();
            let most =
                nth_largest(squares.clone(), (squares.len() / GENES_PER_LEVELLED).clamp(2.min(squares.len() / 10), 10));
            let distance: f32 = squares.iter().map(|x| x.min(most)).sum();
            let [second, fourth] = [2, 4].map(|power| shares.column(pattern).map(|x| if power == 2 { x * x } else { x * x * x * x }).sum::<f32>());
            let n_cells = (second * second / fourth).max(FEWEST_FAVOURED);
            let purity = (fourth / second).sqrt().max(LEAST_PURITY);
            distance / whitened.column(pattern).map(|x| x * x).sum::<f32>() / n_cells.powf(RARITY_POWER) * purity
        };
        Self { losses: (0..k).into_par_iter().map(loss).collect(), mixes }
    }

    /// Returns what was lost.
    pub fn drop_least(&self, factors: &mut Factors) -> f32 {
        let k = factors.n_patterns();
        let least = (0..k).min_by(|&a, &b| self.losses[a].total_cmp(&self.losses[b])).expect("there is a pattern");
        let (mix, kept) = (&self.mixes[least], |j: usize| j + usize::from(j >= least));
        let total = mix.iter().sum::<f32>().max(1e-9);
        let Factors { cells, genes, .. } = factors;
        *genes = Panel::from_fn(genes.n_rows(), k - 1, |gene, j| genes.row(gene)[kept(j)]);
        *cells = Panel::from_fn(cells.n_rows(), k - 1, |cell, j| {
            cells.row(cell)[kept(j)] + cells.row(cell)[least] * mix[kept(j)] / total
        });
        self.losses[least]
    }
}

/// The non-negative least-squares fit of one pattern by the others, by coordinate descent on their Gram matrix.
fn best_mix(gram: &[f64], pattern: usize) -> Vec<f32> {
    let k = gram.len().isqrt();
    let (mut mix, mut slopes) = (vec![0.0; k], gram[pattern * k..][..k].to_vec());
    for _ in 0..500 {
        let mut moved = 0.0;
        for j in (0..k).filter(|&j| j != pattern) {
            let change = (slopes[j] / gram[j * k + j]).max(-mix[j]);
            if change != 0.0 {
                (mix[j], moved) = (mix[j] + change, moved + change.abs());
                slopes.iter_mut().zip(&gram[j * k..]).for_each(|(slope, entry)| *slope -= change * entry);
            }
        }
        if moved < 1e-4 {
            break;
        }
    }
    mix.iter().map(|&x| x as f32).collect()
}
