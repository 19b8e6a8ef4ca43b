//! Drops the pattern that a mix of the others replaces best.
//!
//! The loss is measured in squared error on genes of unit residual variance, with every cell counting alike. That is
//! keener on rare, distinct types than the likelihood is, which would rather split a large type of deep cells.

use rayon::prelude::*;

use super::ascent::Factors;
use super::mixes::{plain_mixes, signed_mixes};
use crate::numeric::linalg::Eigen;
use crate::numeric::panel::Panel;
use crate::numeric::ranks::nth_largest;

/// A mix may also subtract patterns, at this small cost. Stimulated B cells then add nothing to resting B cells and to T
/// cells in both states, so the fit comes to hold one pattern for each type, and one for the response that they share.
const NEGATIVE_COST: f64 = 0.01;
/// A few overdispersed genes are no programme, so a pattern's strongest genes count only as the last of them. They are
/// one in this many of all genes, since in a small panel a type has few markers.
const GENES_PER_LEVELLED: usize = 700;

/// What would be lost with each pattern.
pub struct Losses {
    pub losses: Vec<f32>,
    gram: Panel,
}

impl Losses {
    /// `variances` are those of the genes' residuals.
    pub fn new(factors: &Factors, variances: &[f32]) -> Self {
        let (k, genes, shares) = (factors.n_patterns(), &factors.genes, factors.shares());
        let gram = genes.cross(genes, |gene| variances[gene].recip());
        let mixes = signed_mixes(&gram, NEGATIVE_COST);
        let contrasts = Panel::from_fn(k, k, |i, j| f32::from(i == j) - mixes.row(i)[j]);
        let differences = genes.times(&contrasts);
        // The other patterns would move to make up for the loss. What counts is the use that they could not follow,
        // which is 1 / cᵀ (SᵀS)⁻¹ c for the contrast c and the shares S. Two halves of one type thus count for little.
        let eigen = Eigen::new(&shares.cross(&shares, |_| 1.0).widened());
        let whitened = Panel::from_dense(&eigen.map(|value| value.max(1e-6).sqrt().recip()), k).times(&contrasts);
        let loss = |pattern: usize| {
            let distance = distance(genes.column(pattern).zip(differences.column(pattern)), variances);
            distance / whitened.column(pattern).map(|x| x * x).sum::<f32>()
        };
        Self { losses: (0..k).into_par_iter().map(loss).collect(), gram }
    }

    /// The patterns that stand in for it take over its cells. Returns what was lost.
    pub fn drop_least(&self, factors: &mut Factors) -> f32 {
        let k = factors.n_patterns();
        let least = (0..k).min_by(|&a, &b| self.losses[a].total_cmp(&self.losses[b])).expect("there is a pattern");
        let (mixes, kept) = (plain_mixes(&self.gram), |j: usize| j + usize::from(j >= least));
        let keeps = |i: usize, j: usize| f32::from(i == kept(j));
        let takes = |i: usize, j: usize| if i == least { mixes.row(kept(j))[least] } else { keeps(i, j) };
        factors.genes = factors.genes.times(&Panel::from_fn(k, k - 1, keeps));
        factors.cells = factors.cells.times(&Panel::from_fn(k, k - 1, takes));
        self.losses[least]
    }
}

/// The squared distance of a pattern from its stand-in, given its weight in each gene and by how much that is higher.
///
/// A gene counts fully if only one of the two has it, and hardly at all if they differ by a fifth. So a type with markers
/// of its own outweighs a slight shift in many abundant genes, such as the ribosomal ones.
fn distance(genes: impl Iterator<Item = (f32, f32)>, variances: &[f32]) -> f32 {
    let square = |((weight, difference), variance): ((f32, f32), &f32)| {
        let contrast = (difference.abs() / (weight.max(weight - difference) + 1e-20)).min(1.0);
        difference * difference / variance * contrast * contrast * contrast.sqrt()
    };
    let squares: Vec<f32> = genes.zip(variances).map(square).collect();
    let n_levelled = (squares.len() / GENES_PER_LEVELLED).clamp(2.min(squares.len() / 10), 10);
    let most = nth_largest(squares.iter().copied(), n_levelled);
    squares.iter().map(|square| square.min(most)).sum()
}
