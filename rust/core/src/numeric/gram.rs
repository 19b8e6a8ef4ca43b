//! Weighted sums over chosen rows v of a [`Panel`], with the vector instructions that the CPU has.

pub(super) mod shuffles;
mod tiles;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use self::shuffles::Shuffle;
use super::panel::{LINE, Panel};
use super::simd::with_simd;

/// Rows summed into one vector at a time: few enough to stay in cache, and to keep single-precision sums accurate.
const BATCH: usize = 512;

/// Rows to sum over, each with a weight g for Σ g v vᵀ and a weight p for Σ p v.
pub trait WeightedRows: Copy {
    fn rows(&self) -> &[u32];

    /// g and p for the `N` terms from `start` on.
    fn weights<const N: usize>(&self, start: usize) -> ([f32; N], [f32; N]);
}

/// Rows whose weights have been worked out already.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub rows: &'a [u32],
    pub g: &'a [f32],
    pub p: &'a [f32],
}

impl WeightedRows for Listed<'_> {
    #[inline(always)]
    fn rows(&self) -> &[u32] {
        self.rows
    }

    #[inline(always)]
    fn weights<const N: usize>(&self, start: usize) -> ([f32; N], [f32; N]) {
        let take = |weights: &[f32]| *weights[start..].first_chunk().expect("each row has its weights");
        (take(self.g), take(self.p))
    }
}

/// Where sums are added. Each slice has the layout of the panel's rows.
pub enum Sums<'a> {
    /// Σ p v.
    Vector(&'a mut [f32]),
    /// One row of Σ g v vᵀ.
    GramRow(usize, &'a mut [f32]),
    /// Σ g v vᵀ and Σ p v.
    Both(&'a mut [f32], &'a mut [f32]),
}

impl Panel {
    #[inline(always)]
    pub fn add_sums(&self, terms: impl WeightedRows, sums: &mut Sums) {
        if !terms.rows().is_empty() {
            with_simd!(|simd| self.add_sums_by(simd, terms, sums));
        }
    }

    #[inline(always)]
    fn add_sums_by<S: Shuffle>(&self, simd: S, terms: impl WeightedRows, sums: &mut Sums) {
        let (gram_row, out) = match sums {
            Sums::Vector(out) => (None, out),
            Sums::GramRow(row, out) => (Some(*row), out),
            Sums::Both(gram, vector) => return tiles::add_both(simd, self, terms, gram, vector),
        };
        let n_terms = terms.rows().len();
        for start in (0..n_terms).step_by(BATCH) {
            let batch = Batch { simd, panel: self, terms, span: start..n_terms.min(start + BATCH) };
            // Each call is compiled for its own case.
            match gram_row {
                None => batch.add_vector(None, out),
                Some(row) => batch.add_vector(Some(row), out),
            }
        }
    }
}

struct Batch<'a, S, T> {
    simd: S,
    panel: &'a Panel,
    terms: T,
    span: Range<usize>,
}

impl<S: Simd, T: WeightedRows> Batch<'_, S, T> {
    /// Visits (way, row, g, p), with the ways in rotation: a partial sum for each hides the latency of adding. Weights
    /// are worked out a line at a time, so that reading them overlaps the sums.
    #[inline(always)]
    fn for_each<const WAYS: usize>(&self, mut visit: impl FnMut(usize, usize, f32, f32)) {
        let (lines, rest) = self.terms.rows()[self.span.clone()].as_chunks::<LINE>();
        for (line, rows) in lines.iter().enumerate() {
            let (g, p) = self.terms.weights::<LINE>(self.span.start + line * LINE);
            for group in 0..LINE / WAYS {
                for way in 0..WAYS {
                    let i = group * WAYS + way;
                    visit(way, rows[i] as usize, g[i], p[i]);
                }
            }
        }
        for (i, &row) in rest.iter().enumerate() {
            let ([g], [p]) = self.terms.weights(self.span.end - rest.len() + i);
            visit(0, row as usize, g, p);
        }
    }

    #[inline(always)]
    fn add_to(&self, out: &mut [f32], sum: S::f32s) {
        let out: &mut S::f32s = &mut cast_slice_mut(&mut out[..S::F32_LANES])[0];
        *out = self.simd.add_f32s(*out, sum);
    }

    /// Adds a row of the Gram matrix or, without one, Σ p v.
    #[inline(always)]
    fn add_vector(&self, gram_row: Option<usize>, out: &mut [f32]) {
        let (simd, values, stride) = (self.simd, self.panel.padded(), self.panel.stride());
        for lane in (0..self.panel.width()).step_by(S::F32_LANES) {
            let (vectors, per_row) = (cast_slice::<_, S::f32s>(&values[lane..]), stride / S::F32_LANES);
            let mut sums = [simd.splat_f32s(0.0); 4];
            self.for_each::<4>(
                #[inline(always)]
                |way, row, g, p| {
                    let weight = gram_row.map_or(p, |pattern| g * values[row * stride + pattern]);
                    sums[way] = simd.mul_add_e_f32s(vectors[row * per_row], simd.splat_f32s(weight), sums[way]);
                },
            );
            let [a, b, c, d] = sums;
            self.add_to(&mut out[lane..], simd.add_f32s(simd.add_f32s(a, b), simd.add_f32s(c, d)));
        }
    }
}

#[cfg(test)]
mod tests;
