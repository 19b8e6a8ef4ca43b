//! Weighted sums over chosen rows v of a [`Panel`], with the vector instructions that the CPU has.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::panel::{LINE, Panel};

/// Terms summed at a time: few enough to stay in cache between tiles, and to keep single-precision sums accurate.
const BATCH: usize = 512;
/// Separate partial sums, which hide the latency of adding.
const WAYS: usize = 4;

/// Rows to sum over, each with a weight g for Σ g v vᵀ and a weight p for Σ p v.
pub trait Terms: Copy {
    fn rows(&self) -> &[u32];

    /// g and p for the `N` terms from `start` on.
    fn weights<const N: usize>(&self, start: usize) -> ([f32; N], [f32; N]);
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
    pub fn add_sums(&self, terms: impl Terms, sums: &mut Sums) {
        if !terms.rows().is_empty() {
            Arch::new().dispatch(Kernel { panel: self, terms, sums });
        }
    }
}

struct Kernel<'a, 'b, T> {
    panel: &'a Panel,
    terms: T,
    sums: &'a mut Sums<'b>,
}

impl<T: Terms> WithSimd for Kernel<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (panel, terms, n_terms) = (self.panel, self.terms, self.terms.rows().len());
        for start in (0..n_terms).step_by(BATCH) {
            let batch = Batch { simd, panel, terms, span: start..n_terms.min(start + BATCH) };
            match self.sums {
                Sums::Vector(out) => batch.add_vector(None, out),
                Sums::GramRow(row, out) => batch.add_vector(Some(*row), out),
                Sums::Both(gram, vector) => batch.add_both(gram, vector),
            }
        }
        if let Sums::Both(gram, _) = self.sums {
            // Tiles skip the lines above the diagonal.
            for column in LINE..panel.width() {
                for row in 0..column - column % LINE {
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

impl<S: Simd, T: Terms> Batch<'_, S, T> {
    /// Visits (way, row, g, p). Weights are worked out a line at a time, so that reading them overlaps the sums.
    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(usize, usize, f32, f32)) {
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
            let mut sums = [simd.splat_f32s(0.0); WAYS];
            self.for_each(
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
        for lane in (0..width).step_by(S::F32_LANES) {
            // Twelve rows' sums fit in AVX2's registers.
            for first in (lane - lane % LINE..width).step_by(12) {
                match width - first {
                    ..=4 => self.add_tile::<4>(first, lane, gram, vector),
                    5..=8 => self.add_tile::<8>(first, lane, gram, vector),
                    _ => self.add_tile::<12>(first, lane, gram, vector),
                }
            }
        }
    }

    /// Both sums, for rows that fit in one vector. With the columns on a ring, v times its rotation by d is the d-th
    /// diagonal of v vᵀ, and by symmetry half the diagonals suffice. Unlike tiles, this reads each row only once.
    #[inline(always)]
    fn add_diagonals<const COUNT: usize>(&self, ring: usize, gram: &mut [f32], vector: &mut [f32]) {
        let (simd, width, lines) = (self.simd, self.panel.width(), self.panel.padded().as_chunks::<LINE>().0);
        let load = |line: &[f32]| bytemuck::pod_read_unaligned::<S::f32s>(cast_slice(&line[..S::F32_LANES]));
        let past_ring = load(&[[0.0; LINE], [1.0; LINE]].as_flattened()[LINE - ring..]);
        let (mut diagonals, mut sum) = ([simd.splat_f32s(0.0); COUNT], simd.splat_f32s(0.0));
        self.for_each(
            #[inline(always)]
            |_, row, g, p| {
                let v = load(&lines[row]);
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

    /// Up to `HEIGHT` rows of the Gram matrix from `first` on, in the one vector of columns that starts at `lane`.
    /// The tile on the diagonal also adds those columns of Σ p v.
    #[inline(always)]
    fn add_tile<const HEIGHT: usize>(&self, first: usize, lane: usize, gram: &mut [f32], vector: &mut [f32]) {
        let (simd, values, stride) = (self.simd, self.panel.padded(), self.panel.stride());
        let (vectors, per_row) = (cast_slice::<_, S::f32s>(&values[lane..]), stride / S::F32_LANES);
        let (mut sums, mut sum) = ([simd.splat_f32s(0.0); HEIGHT], simd.splat_f32s(0.0));
        self.for_each(
            #[inline(always)]
            |_, row, g, p| {
                let v = vectors[row * per_row];
                sum = simd.mul_add_e_f32s(v, simd.splat_f32s(p), sum);
                let weighted = simd.mul_f32s(v, simd.splat_f32s(g));
                let scales = &values[row * stride + first..][..HEIGHT];
                for i in 0..HEIGHT {
                    sums[i] = simd.mul_add_e_f32s(weighted, simd.splat_f32s(scales[i]), sums[i]);
                }
            },
        );
        if first == lane - lane % LINE {
            self.add_to(&mut vector[lane..], sum);
        }
        for (i, sum) in sums.into_iter().enumerate() {
            if first + i < self.panel.width() {
                self.add_to(&mut gram[(first + i) * stride + lane..], sum);
            }
        }
    }
}

#[cfg(test)]
mod tests;
