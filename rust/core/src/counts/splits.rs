//! Splits patterns in two, each along the direction in which the residuals of its own cells vary most.
//!
//! Births find cells that have something more. Two related types that share a pattern each have something less as well,
//! and neither stands out among all cells.

use rayon::prelude::*;

use super::ascent::Factors;
use super::observations::Observations;
use super::residuals::Residuals;
use crate::Result;
use crate::numeric::panel::Panel;
use crate::numeric::random::Stream;
use crate::numeric::ranks::{centre_and_spread, nth_largest};
use crate::runtime::Monitor;

const POWER_STEPS: usize = 8;
/// A cell has a say in the patterns of which it has more than this share.
const LEAST_SHARE: f32 = 0.1;
/// A direction keeps the genes that score this many SDs, and this many of its strongest count alike.
const GENE_THRESHOLD: f32 = 1.5;
const LEVELLED_GENES: usize = 4;
/// No cell counts as lying further out than this many SDs, so that a few odd ones do not decide the direction.
const MAX_SIDE: f32 = 1.5;
/// Noise alone explains more among more cells, so a gain is divided by this power of their number.
const SIZE_POWER: f32 = 0.3;
/// Each half keeps this part of every cell's weight, so that cells can still change sides.
const FOOTHOLD: f32 = 0.03;

/// Where the search for a direction starts.
pub enum FirstGuess<'a> {
    /// Between the cells with much of the pattern and those with little, as two types seldom use one pattern equally.
    ByShare,
    Random(&'a mut Stream),
}

/// Splits the `count` patterns that promise most. Both halves start with the whole's genes.
pub fn split_patterns(
    data: &Observations,
    factors: &mut Factors,
    count: usize,
    guess: FirstGuess,
    monitor: &Monitor,
) -> Result<()> {
    let (k, shares, residuals) = (factors.n_patterns(), factors.shares(), Residuals::standardized(data, factors));
    let says = shares.map(|share| (share - LEAST_SHARE).max(0.0).sqrt());
    let (mut sides, mut gains) = match guess {
        FirstGuess::ByShare => sides_of(&shares, &says),
        FirstGuess::Random(stream) => sides_of(&Panel::from_fn(says.n_rows(), k, |_, _| stream.normal()), &says),
    };
    for _ in 0..POWER_STEPS {
        monitor.check()?;
        (sides, gains) = sides_of(&residuals.to_cells(&strongest(&residuals.to_genes(&product(&sides, &says)))), &says);
    }
    let mut chosen: Vec<usize> = (0..k).collect();
    chosen.sort_by(|&a, &b| gains[b].total_cmp(&gains[a]));
    chosen.truncate(count);

    let moved = product(&factors.cells, &sides.map(|side| (0.5 + side).clamp(FOOTHOLD, 1.0 - FOOTHOLD)));
    let (width, origin) = (k + chosen.len(), |j: usize| if j < k { j } else { chosen[j - k] });
    let is_split: Vec<f32> = (0..k).map(|j| f32::from(chosen.contains(&j))).collect();
    factors.genes = Panel::from_fn(data.genes.len(), width, |gene, j| factors.genes.row(gene)[origin(j)]);
    factors.cells = Panel::from_fn(data.depths.len(), width, |cell, j| {
        let moved = moved.row(cell)[origin(j)];
        if j < k { factors.cells.row(cell)[j] - is_split[j] * moved } else { moved }
    });
    Ok(())
}

/// The cells' scores in SDs from the mean of those that have a say, and how far they vary beyond noise.
fn sides_of(scores: &Panel, says: &Panel) -> (Panel, Vec<f32>) {
    let sizes: Vec<f32> = says.column_sums().iter().map(|size| size + 1e-9).collect();
    let mean = |values: &Panel| -> Vec<f32> {
        product(values, says).column_sums().iter().zip(&sizes).map(|(sum, size)| sum / size).collect()
    };
    let centres = mean(scores);
    let centred = scores.map_by_column(|score, j| score - centres[j]);
    let variances = mean(&centred.map(|x| x * x));
    let gains = variances.iter().zip(&sizes).map(|(variance, size)| (variance - 1.0) * size.powf(1.0 - SIZE_POWER));
    (centred.map_by_column(|x, j| (x / (variances[j] + 1e-20).sqrt()).clamp(-MAX_SIDE, MAX_SIDE)), gains.collect())
}

/// How far each gene's score passes the threshold, either way, as unit columns.
fn strongest(scores: &Panel) -> Panel {
    let bounds = |j: usize| {
        let high = nth_largest(scores.column(j).map(f32::abs), LEVELLED_GENES);
        // Where most genes differ, as in a panel, none stands out from the rest. The strongest are kept all the same.
        ((GENE_THRESHOLD * centre_and_spread(scores.column(j)).1).min(0.75 * high), high)
    };
    let (lows, highs): (Vec<f32>, Vec<f32>) = (0..scores.width()).into_par_iter().map(bounds).unzip();
    scores.map_by_column(|x, j| (x.abs().min(highs[j]) - lows[j]).max(0.0).copysign(x)).with_unit_columns()
}

/// Entry by entry.
fn product(left: &Panel, right: &Panel) -> Panel {
    let mut product = left.clone();
    product.padded_mut().iter_mut().zip(right.padded()).for_each(|(x, y)| *x *= y);
    product
}
