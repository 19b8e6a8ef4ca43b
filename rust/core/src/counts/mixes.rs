//! For each pattern, the mix of the other patterns that is most like it.

use rayon::prelude::*;

use crate::numeric::panel::Panel;
use crate::numeric::simd::vectorized;

const MAX_SWEEPS: usize = 300;
const TOLERANCE: f64 = 1e-4;

/// Column j has the weights of pattern j's mix, by least squares on the patterns' `gram` matrix.
///
/// A negative weight costs its square times `negative_cost` times its pattern's squared length.
pub fn signed_mixes(gram: &Panel, negative_cost: f64) -> Panel {
    let (k, gram) = (gram.width(), gram.widened());
    let mixes: Vec<Vec<f64>> = (0..k).into_par_iter().map(|pattern| best_mix(&gram, pattern, negative_cost)).collect();
    Panel::from_fn(k, k, |i, j| mixes[j][i] as f32)
}

/// As [`signed_mixes`], without negative weights, and with each column scaled to a sum of 1 unless it is all zero.
pub fn plain_mixes(gram: &Panel) -> Panel {
    let mut mixes = signed_mixes(gram, f64::INFINITY);
    mixes.scale_columns(&mixes.column_sums().iter().map(|sum| sum.max(1e-9).recip()).collect::<Vec<f32>>());
    mixes
}

/// Coordinate descent.
fn best_mix(gram: &[f64], pattern: usize, negative_cost: f64) -> Vec<f64> {
    let k = gram.len().isqrt();
    let (mut mix, mut slopes) = (vec![0.0; k], gram[pattern * k..][..k].to_vec());
    vectorized(
        #[inline(always)]
        || {
            for _ in 0..MAX_SWEEPS {
                let mut moved = 0.0;
                for j in (0..k).filter(|&j| j != pattern) {
                    let free = mix[j] + slopes[j] / gram[j * k + j];
                    let change = if free < 0.0 { free / (1.0 + negative_cost) } else { free } - mix[j];
                    if change != 0.0 {
                        (mix[j], moved) = (mix[j] + change, moved + change.abs());
                        slopes.iter_mut().zip(&gram[j * k..]).for_each(|(slope, entry)| *slope -= change * entry);
                    }
                }
                if moved < TOLERANCE {
                    break;
                }
            }
        },
    );
    mix
}
