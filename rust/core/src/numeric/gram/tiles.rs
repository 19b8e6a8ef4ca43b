//! Σ g v vᵀ and Σ p v together.
//!
//! The chosen rows are first transposed, so that a vector holds one column for a *group* of terms. Each sum is then a
//! dot product of two columns. No lane is wasted, whatever the width, and symmetry saves half of the work.

use std::cell::Cell;
use std::hint::black_box;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::WeightedRows;
use super::shuffles::{Shuffle, totals, transpose};
use crate::numeric::panel::{LINE, Panel};

/// The side of a tile of sums, which stays in registers.
const SIDE: usize = 4;
/// The most terms that are transposed at a time. For narrow rows, they stay in the first-level cache.
const BATCH: usize = 384;
/// The sums in the lower half of a tile on the diagonal.
const TRIANGLE: usize = in_triangle(SIDE, 0);

/// Adjacent columns, for one group of terms. A *band* is a slice with one of these for each group.
type Columns<S> = [<S as Simd>::f32s; SIDE];

/// Kept by each thread from one call to the next.
struct Workspace {
    /// For each term, its first line in the panel.
    lines: [u32; BATCH],
    /// g and p for each term.
    weights: Panel,
    /// A band times g, and then the bands.
    bands: Panel,
}

thread_local! {
    static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

impl Workspace {
    fn take(n_bands: usize) -> Box<Self> {
        let height = (n_bands + 1) * SIDE;
        WORKSPACE.take().filter(|kept| kept.bands.padded().len() >= height * BATCH).unwrap_or_else(|| {
            Box::new(Self { lines: [0; BATCH], weights: Panel::zeros(2, BATCH), bands: Panel::zeros(height, BATCH) })
        })
    }

    /// Lists some terms, and pads them to whole lines with terms that weigh nothing.
    #[inline(always)]
    fn list(&mut self, terms: impl WeightedRows, span: Range<usize>, lines_per_row: u32) {
        let (whole, rest) = terms.rows()[span.clone()].as_chunks::<LINE>();
        let (g, p) = self.weights.padded_mut().as_chunks_mut::<LINE>().0.split_at_mut(BATCH / LINE);
        let lines = self.lines.as_chunks_mut::<LINE>().0;
        for (line, rows) in whole.iter().enumerate() {
            lines[line] = rows.map(|row| row * lines_per_row);
            (g[line], p[line]) = terms.weights(span.start + line * LINE);
        }
        if !rest.is_empty() {
            let (lines, g, p) = (&mut lines[whole.len()], &mut g[whole.len()], &mut p[whole.len()]);
            (*lines, *g, *p) = ([0; LINE], [0.0; LINE], [0.0; LINE]);
            for (i, &row) in rest.iter().enumerate() {
                (lines[i], ([g[i]], [p[i]])) = (row * lines_per_row, terms.weights(span.end - rest.len() + i));
            }
        }
    }
}

#[inline(always)]
pub fn add_both<S: Shuffle>(simd: S, panel: &Panel, terms: impl WeightedRows, gram: &mut [f32], vector: &mut [f32]) {
    let (n_terms, n_bands, stride) = (terms.rows().len(), panel.width().div_ceil(SIDE), panel.stride());
    // Batches are equal, because a short one takes as long to finish as a long one.
    let n_batches = n_terms.div_ceil(BATCH).max(1);
    let batch = n_terms.div_ceil(n_batches).max(1).next_multiple_of(LINE);
    let mut workspace = Workspace::take(n_bands);
    for start in (0..n_terms).step_by(batch) {
        let span = start..n_terms.min(start + batch);
        // Otherwise the compiler works this out anew in the innermost loops.
        let n_groups = black_box(span.len().div_ceil(S::F32_LANES));
        workspace.list(terms, span, (stride / LINE) as u32);
        let Workspace { lines, weights, bands } = &mut *workspace;
        let (weighted, bands) =
            cast_slice_mut::<_, S::f32s>(bands.padded_mut()).as_chunks_mut().0.split_at_mut(n_groups);
        let bands = &mut bands[..n_bands * n_groups];
        gather(simd, panel, &lines[..n_groups * S::F32_LANES], bands);

        let weights = [cast_slice(weights.row(0)), cast_slice(weights.row(1))];
        for first in 0..n_bands {
            let band = |index: usize| &bands[index * n_groups..][..n_groups];
            let (row, height) = (first * SIDE, SIDE.min(panel.width() - first * SIDE));
            let sums = diagonal(simd, band(first), weights, weighted, height);
            add_side(&mut vector[row..], |i| sums[TRIANGLE + i]);
            for i in 0..SIDE {
                if i < height {
                    add_side(&mut gram[(row + i) * stride + row..], |j| sums[in_triangle(i.max(j), i.min(j))]);
                }
            }
            for second in 0..first {
                let tile = multiply(simd, weighted, band(second), height);
                add_tile(tile, [row, second * SIDE], height, stride, gram);
            }
        }
    }
    WORKSPACE.set(Some(workspace));
}

/// Transposes the rows that start at `lines` into `bands`.
#[inline(always)]
fn gather<S: Shuffle>(simd: S, panel: &Panel, lines: &[u32], bands: &mut [Columns<S>]) {
    let (n_groups, together) = (lines.len() / S::F32_LANES, S::F32_LANES.div_ceil(SIDE));
    for (index, bands) in bands.chunks_mut(together * n_groups).enumerate() {
        let (values, count) = (panel.padded(), bands.len() / n_groups);
        let column = index * together * SIDE;
        match count.min(together) {
            1 => gather_bands::<S, 1>(simd, values, column, lines, bands),
            2 => gather_bands::<S, 2>(simd, values, column, lines, bands),
            3 => gather_bands::<S, 3>(simd, values, column, lines, bands),
            _ => gather_bands::<S, 4>(simd, values, column, lines, bands),
        }
    }
}

/// Writes `COUNT` bands, from `column` on.
#[inline(always)]
fn gather_bands<S: Shuffle, const COUNT: usize>(
    simd: S,
    values: &[f32],
    column: usize,
    lines: &[u32],
    bands: &mut [Columns<S>],
) {
    let (n_groups, per_line) = (lines.len() / S::F32_LANES, LINE / S::F32_LANES);
    let vectors: &[S::f32s] = cast_slice(&values[column..]);
    for (group, lines) in lines.chunks_exact(S::F32_LANES).enumerate() {
        let mut square = [simd.splat_f32s(0.0); LINE];
        // Without vector instructions, a band takes several loads from each row.
        for i in 0..S::F32_LANES.max(SIDE) {
            square[i] = vectors[lines[i % S::F32_LANES] as usize * per_line + i / S::F32_LANES];
        }
        transpose(simd, &mut square);
        for band in 0..COUNT {
            bands[band * n_groups + group] = square.as_chunks().0[band];
        }
    }
}

const fn in_triangle(row: usize, column: usize) -> usize {
    row * (row + 1) / 2 + column
}

/// Writes a band times g to `weighted`. Returns the triangle of its products with the band, then its sums with p.
#[inline(always)]
fn diagonal<S: Shuffle>(
    simd: S,
    band: &[Columns<S>],
    weights: [&[S::f32s]; 2],
    weighted: &mut [Columns<S>],
    height: usize,
) -> [f32; LINE] {
    let mut sums = [simd.splat_f32s(0.0); LINE];
    if height <= 2 {
        diagonal_rows::<S, 0, 2>(simd, band, weights, weighted, &mut sums);
    } else if S::REGISTER_COUNT < 32 {
        diagonal_rows::<S, 0, 2>(simd, band, weights, weighted, &mut sums);
        diagonal_rows::<S, 2, 4>(simd, band, weights, weighted, &mut sums);
    } else {
        diagonal_rows::<S, 0, 4>(simd, band, weights, weighted, &mut sums);
    }
    totals(simd, sums)
}

#[inline(always)]
fn diagonal_rows<S: Simd, const FROM: usize, const TO: usize>(
    simd: S,
    band: &[Columns<S>],
    [g, p]: [&[S::f32s]; 2],
    weighted: &mut [Columns<S>],
    sums: &mut [S::f32s; LINE],
) {
    for (((&v, &g), &p), u) in band.iter().zip(g).zip(p).zip(weighted) {
        for i in FROM..TO {
            u[i] = simd.mul_f32s(v[i], g);
            sums[TRIANGLE + i] = simd.mul_add_e_f32s(v[i], p, sums[TRIANGLE + i]);
            for j in 0..SIDE {
                if j <= i {
                    sums[in_triangle(i, j)] = simd.mul_add_e_f32s(u[i], v[j], sums[in_triangle(i, j)]);
                }
            }
        }
    }
}

/// The dot products of the columns of two bands, row by row. Past `height`, the columns of `left` are zero.
#[inline(always)]
fn multiply<S: Shuffle>(simd: S, left: &[Columns<S>], right: &[Columns<S>], height: usize) -> [f32; SIDE * SIDE] {
    let mut tile = [simd.splat_f32s(0.0); SIDE * SIDE];
    if height <= 2 {
        multiply_rows::<S, 0, 2>(simd, left, right, &mut tile);
    } else if S::REGISTER_COUNT < 32 {
        multiply_rows::<S, 0, 2>(simd, left, right, &mut tile);
        multiply_rows::<S, 2, 4>(simd, left, right, &mut tile);
    } else {
        multiply_rows::<S, 0, 4>(simd, left, right, &mut tile);
    }
    totals(simd, tile)
}

#[inline(always)]
fn multiply_rows<S: Simd, const FROM: usize, const TO: usize>(
    simd: S,
    left: &[Columns<S>],
    right: &[Columns<S>],
    tile: &mut [S::f32s; SIDE * SIDE],
) {
    for (u, v) in left.iter().zip(right) {
        for i in FROM..TO {
            for j in 0..SIDE {
                tile[i * SIDE + j] = simd.mul_add_e_f32s(u[i], v[j], tile[i * SIDE + j]);
            }
        }
    }
}

/// Adds a tile whose corner is at a row and a column, and its mirror image.
#[inline(always)]
fn add_tile(tile: [f32; SIDE * SIDE], [row, column]: [usize; 2], height: usize, stride: usize, gram: &mut [f32]) {
    for i in 0..SIDE {
        if i < height {
            add_side(&mut gram[(row + i) * stride + column..], |j| tile[i * SIDE + j]);
        }
        add_side(&mut gram[(column + i) * stride + row..], |j| tile[j * SIDE + i]);
    }
}

#[inline(always)]
fn add_side(out: &mut [f32], term: impl Fn(usize) -> f32) {
    for (i, sum) in out[..SIDE].iter_mut().enumerate() {
        *sum += term(i);
    }
}
