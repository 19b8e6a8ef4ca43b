//! Weighted sums over chosen rows v of a [`Panel`], with the vector instructions that the CPU has.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::panel::{LINE, Panel};
use super::simd::with_simd;

/// Rows summed at a time: few enough to stay in cache between tiles, and to keep single-precision sums accurate.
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
    fn add_sums_by<S: Simd>(&self, simd: S, terms: impl WeightedRows, sums: &mut Sums) {
        let (panel, n_terms) = (self, terms.rows().len());
        for start in (0..n_terms).step_by(BATCH) {
            let batch = Batch { simd, panel, terms, span: start..n_terms.min(start + BATCH) };
            match sums {
                Sums::Vector(out) => batch.add_vector(None, out),
                Sums::GramRow(row, out) => batch.add_vector(Some(*row), out),
                Sums::Both(gram, vector) => batch.add_both(gram, vector),
            }
        }
        if let Sums::Both(gram, _) = sums {
            // Tiles skip the vectors above the diagonal.
            for column in S::F32_LANES..panel.width() {
                for row in 0..column - column % S::F32_LANES {
                    gram[row * panel.stride() + column] = gram[column * panel.stride() + row];
                }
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

    #[inline(always)]
    fn add_both(&self, gram: &mut [f32], vector: &mut [f32]) {
        let width = self.panel.width();
        // Diagonals are the faster, but unpacking them only pays over many terms.
        if (2..=S::F32_LANES).contains(&width) && self.span.len() >= 5 * width {
            let ring = if width + width / 2 <= S::F32_LANES { width } else { S::F32_LANES };
            return match ring / 2 + 1 {
                2 => self.add_diagonals::<2>(ring, gram, vector),
                3 => self.add_diagonals::<3>(ring, gram, vector),
                4 => self.add_diagonals::<4>(ring, gram, vector),
                5 => self.add_diagonals::<5>(ring, gram, vector),
                6 => self.add_diagonals::<6>(ring, gram, vector),
                _ => self.add_diagonals::<9>(ring, gram, vector),
            };
        }
        // The largest tiles that fit in the registers, with a row for Σ p v and one for v itself.
        let is_roomy = S::REGISTER_COUNT >= 32;
        let (widest, mut first) = (if is_roomy { 3 } else { 2 }, 0);
        while first < width {
            let height = if width - first > 4 && (is_roomy || first + 8 <= S::F32_LANES) { 8 } else { 4 };
            let n_vectors = width.min(first + height).div_ceil(S::F32_LANES);
            for start in (0..n_vectors).step_by(widest) {
                let corner = (first, start * S::F32_LANES);
                match (height, widest.min(n_vectors - start)) {
                    (4, 1) => self.add_tile::<4, 1>(corner, gram, vector),
                    (4, 2) => self.add_tile::<4, 2>(corner, gram, vector),
                    (4, _) => self.add_tile::<4, 3>(corner, gram, vector),
                    (_, 1) => self.add_tile::<8, 1>(corner, gram, vector),
                    (_, 2) => self.add_tile::<8, 2>(corner, gram, vector),
                    (_, _) => self.add_tile::<8, 3>(corner, gram, vector),
                }
            }
            first += height;
        }
    }

    /// Both sums, for rows that fit in one vector. With the columns on a ring, v times its rotation by d is the d-th
    /// diagonal of v vᵀ, and by symmetry half the diagonals suffice. Unlike tiles, this reads each row only once.
    #[inline(always)]
    fn add_diagonals<const COUNT: usize>(&self, ring: usize, gram: &mut [f32], vector: &mut [f32]) {
        let (simd, width, lines) = (self.simd, self.panel.width(), self.panel.padded().as_chunks::<LINE>().0);
        let past_ring = load::<S>(&[[0.0; LINE], [1.0; LINE]].as_flattened()[LINE - ring..]);
        let (mut diagonals, mut sum) = ([simd.splat_f32s(0.0); COUNT], simd.splat_f32s(0.0));
        self.for_each::<2>(
            #[inline(always)]
            |_, row, g, p| {
                let v = load::<S>(&lines[row]);
                sum = simd.mul_add_e_f32s(v, simd.splat_f32s(p), sum);
                // A ring shorter than the vector is closed by repeating its start after its end.
                let repeated = simd.mul_add_e_f32s(simd.rotate_right_f32s(v, ring), past_ring, v);
                let weighted = simd.mul_f32s(v, simd.splat_f32s(g));
                for (d, diagonal) in diagonals.iter_mut().enumerate() {
                    let rotated = if d == 0 { v } else { simd.rotate_left_f32s(repeated, d) };
                    *diagonal = simd.mul_add_e_f32s(weighted, rotated, *diagonal);
                }
            },
        );
        self.add_to(vector, sum);
        for (d, diagonal) in diagonals.into_iter().enumerate() {
            for (i, &x) in cast_slice::<_, f32>(&[diagonal])[..width].iter().enumerate() {
                let j = if i + d < ring { i + d } else { i + d - ring };
                if j < width {
                    gram[i * LINE + j] += x;
                    if d != 0 && 2 * d != ring {
                        gram[j * LINE + i] += x;
                    }
                }
            }
        }
    }

    /// `HEIGHT` rows by `WIDTH` vectors of the Gram matrix, from a (row, column) on. The tiles of the last rows span
    /// every column, so they also add Σ p v.
    #[inline(always)]
    fn add_tile<const HEIGHT: usize, const WIDTH: usize>(
        &self,
        (first, column): (usize, usize),
        gram: &mut [f32],
        vector: &mut [f32],
    ) {
        let (simd, values, stride) = (self.simd, self.panel.padded(), self.panel.stride());
        assert!(
            first < stride && HEIGHT <= stride - first && column < stride && WIDTH * S::F32_LANES <= stride - column
        );
        let (mut tile, mut sums) = ([[simd.splat_f32s(0.0); WIDTH]; HEIGHT], [simd.splat_f32s(0.0); WIDTH]);
        self.for_each::<1>(
            #[inline(always)]
            |_, row, g, p| {
                let v = &values[row * stride..][..stride];
                let mut weighted = sums;
                for j in 0..WIDTH {
                    let part = load::<S>(&v[column..][..WIDTH * S::F32_LANES][j * S::F32_LANES..]);
                    sums[j] = simd.mul_add_e_f32s(part, simd.splat_f32s(p), sums[j]);
                    weighted[j] = simd.mul_f32s(part, simd.splat_f32s(g));
                }
                for (tile_row, &scale) in tile.iter_mut().zip(&v[first..][..HEIGHT]) {
                    for j in 0..WIDTH {
                        tile_row[j] = simd.mul_add_e_f32s(weighted[j], simd.splat_f32s(scale), tile_row[j]);
                    }
                }
            },
        );
        // Indexing the sums themselves, as below, would keep them out of registers above.
        let (tile, sums) = std::hint::black_box((tile, sums));
        for j in 0..WIDTH {
            let column = column + j * S::F32_LANES;
            for (i, tile_row) in tile.iter().enumerate() {
                if first + i < self.panel.width() {
                    self.add_to(&mut gram[(first + i) * stride + column..], tile_row[j]);
                }
            }
            if first + HEIGHT >= self.panel.width() {
                self.add_to(&mut vector[column..], sums[j]);
            }
        }
    }
}

#[inline(always)]
fn load<S: Simd>(values: &[f32]) -> S::f32s {
    bytemuck::pod_read_unaligned(cast_slice(&values[..S::F32_LANES]))
}

#[cfg(test)]
mod tests;
