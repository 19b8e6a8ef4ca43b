//! Weighted sums over chosen rows v of a [`Panel`], with the vector instructions that the CPU has.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::panel::{LINE, Panel};

impl Panel {
    /// Adds Σ w v to `out`, a row of a panel this wide.
    pub fn add_weighted_sum(&self, rows: &[u32], weights: &[f32], out: &mut [f32]) {
        Arch::new().dispatch(Sum { panel: self, rows, weights, gram_rows: None, out });
    }

    /// Adds rows `wanted` of Σ w v vᵀ to `out`: either one of them, or all. Call [`Self::finish_gram`] after the last.
    pub fn add_gram(&self, rows: &[u32], weights: &[f32], wanted: Range<usize>, out: &mut [f32]) {
        Arch::new().dispatch(Sum { panel: self, rows, weights, gram_rows: Some(wanted), out });
    }

    /// Fills in the part above the diagonal that [`Self::add_gram`] skips.
    #[inline(always)]
    pub fn finish_gram(&self, out: &mut [f32]) {
        let stride = self.stride();
        for column in LINE..out.len() / stride {
            for row in 0..column - column % LINE {
                out[row * stride + column] = out[column * stride + row];
            }
        }
    }
}

struct Sum<'a> {
    panel: &'a Panel,
    rows: &'a [u32],
    weights: &'a [f32],
    gram_rows: Option<Range<usize>>,
    out: &'a mut [f32],
}

impl WithSimd for Sum<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for lane in (0..self.panel.width()).step_by(S::F32_LANES) {
            let Some(wanted) = self.gram_rows.clone() else {
                self.add_tile::<S, 1, 4, false>(simd, 0, 0, lane);
                continue;
            };
            let mut first = if wanted.len() > 1 { lane - lane % LINE } else { wanted.start };
            while first < wanted.end {
                let left = wanted.end - first;
                // Twelve sums fit in AVX2's registers. Low tiles keep several of each, to hide the latency of adding.
                let height = if left <= 12 { left } else { left.div_ceil(left.div_ceil(12)) };
                macro_rules! tile {
                    ($($height:literal x $ways:literal),*) => {
                        match height {
                            $($height => self.add_tile::<S, $height, $ways, true>(simd, first, first - wanted.start, lane),)*
                            _ => unreachable!(),
                        }
                    };
                }
                tile!(1 x 4, 2 x 4, 3 x 2, 4 x 2, 5 x 2, 6 x 2, 7 x 1, 8 x 1, 9 x 1, 10 x 1, 11 x 1, 12 x 1);
                first += height;
            }
        }
    }
}

impl Sum<'_> {
    /// For each i below `HEIGHT`, adds Σ w v (times `v[first + i]` if `SCALED`) to row `out_row + i` of the output, in
    /// the one vector of columns that starts at `lane`.
    #[inline(always)]
    fn add_tile<S: Simd, const HEIGHT: usize, const WAYS: usize, const SCALED: bool>(
        &mut self,
        simd: S,
        first: usize,
        out_row: usize,
        lane: usize,
    ) {
        let (values, stride) = (self.panel.padded(), self.panel.stride());
        assert!(first < stride && HEIGHT <= stride - first && lane < stride && S::F32_LANES <= stride - lane);
        let mut sums = [[simd.splat_f32s(0.0); HEIGHT]; WAYS];
        macro_rules! add {
            ($sums:expr, $row:expr, $weight:expr) => {
                let v = &values[$row as usize * stride..][..stride];
                let vector: S::f32s = bytemuck::pod_read_unaligned(cast_slice(&v[lane..][..S::F32_LANES]));
                let weight = simd.splat_f32s($weight);
                if SCALED {
                    let weighted = simd.mul_f32s(vector, weight);
                    for (sum, &scale) in $sums.iter_mut().zip(&v[first..][..HEIGHT]) {
                        *sum = simd.mul_add_e_f32s(weighted, simd.splat_f32s(scale), *sum);
                    }
                } else {
                    $sums[0] = simd.mul_add_e_f32s(vector, weight, $sums[0]);
                }
            };
        }
        let (row_groups, last_rows) = self.rows.as_chunks::<WAYS>();
        let (weight_groups, last_weights) = self.weights.as_chunks::<WAYS>();
        for (rows, weights) in row_groups.iter().zip(weight_groups) {
            for way in 0..WAYS {
                add!(sums[way], rows[way], weights[way]);
            }
        }
        for (&row, &weight) in last_rows.iter().zip(last_weights) {
            add!(sums[0], row, weight);
        }
        for i in 0..HEIGHT {
            let out = &mut self.out[(out_row + i) * stride + lane..][..S::F32_LANES];
            let out: &mut S::f32s = &mut cast_slice_mut(out)[0];
            for sums in &sums {
                *out = simd.add_f32s(*out, sums[i]);
            }
        }
    }
}

#[cfg(test)]
mod tests;
