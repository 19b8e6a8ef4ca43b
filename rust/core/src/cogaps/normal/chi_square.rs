//! χ² = Σ w (D − AP)², in double precision and without forming AP.

use rayon::prelude::*;

use super::observations::{BASE_WEIGHT, Observations};
use crate::Result;
use crate::numeric::panel::{Panel, dot};
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

/// `factor` has the rows of `observations`, and `other` its columns.
pub fn chi_square(observations: &Observations, factor: &Panel, other: &Panel, monitor: &Monitor) -> Result<f64> {
    let k = other.width();
    let mut gram = vec![0.0; k * k];
    gram.par_chunks_mut(k).enumerate().try_for_each(|(pattern, sums)| {
        for v in other.rows() {
            sums.iter_mut().zip(v).for_each(|(sum, &x)| *sum += f64::from(v[pattern]) * f64::from(x));
        }
        monitor.check()
    })?;
    let rows = (0..observations.n_rows()).into_par_iter().with_min_len(16).map(|row| {
        monitor.check()?;
        Ok(vectorized(
            #[inline(always)]
            || row_chi_square(observations, row, factor.row(row), other, &gram),
        ))
    });
    // Summed in order, so that the thread count cannot change the rounding.
    Ok(rows.collect::<Result<Vec<f64>>>()?.iter().sum())
}

#[inline(always)]
fn row_chi_square(observations: &Observations, row: usize, a: &[f32], other: &Panel, gram: &[f64]) -> f64 {
    let entries = observations.stored(row);
    let (mut stored, mut stored_squares, mut all_squares) = (0.0, 0.0, 0.0);
    for (index, (&column, &value)) in entries.columns.iter().zip(entries.values).enumerate() {
        let fitted = dot(a, other.row(column as usize));
        stored += f64::from(entries.weight(index)) * (f64::from(value) - fitted).powi(2);
        stored_squares += fitted * fitted;
    }
    for (gram_row, &x) in gram.chunks_exact(other.width()).zip(a) {
        all_squares += f64::from(x) * gram_row.iter().zip(a).map(|(g, &y)| g * f64::from(y)).sum::<f64>();
    }
    let mut zero_squares = all_squares - stored_squares;
    if zero_squares < 1e-7 * all_squares {
        // Large values have cancelled most of the digits, so visit the zeros.
        let mut is_zero = vec![true; other.n_rows()];
        entries.columns.iter().for_each(|&column| is_zero[column as usize] = false);
        zero_squares = (0..other.n_rows()).filter(|&c| is_zero[c]).map(|c| dot(a, other.row(c)).powi(2)).sum();
    }
    stored + f64::from(BASE_WEIGHT) * zero_squares
}
