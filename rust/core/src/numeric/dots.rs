//! The dot products of one vector with chosen rows of a [`Panel`], and the sum that a Poisson likelihood makes of them.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use super::gram::{Listed, Sums};
use super::panel::{LINE, Panel};
use super::simd::with_simd;

/// Added to a dot product before it divides a value.
pub const TINY: f32 = 1e-15;

impl Panel {
    /// Replaces `out` with one product for each of `rows`. `vector` has the layout of a row, padding included.
    pub fn dots(&self, rows: &[u32], vector: &[f32], out: &mut Vec<f32>) {
        with_simd!(|simd| self.dots_by(simd, rows, vector, out));
    }

    /// Writes Σ value / (v · `vector`) v into `out`, over the rows v that are listed with their values.
    #[inline(always)]
    pub fn ratio_sum(&self, entries: (&[u32], &[f32]), vector: &[f32], out: &mut [f32]) {
        with_simd!(|simd| self.ratio_sum_by(simd, entries, vector, out));
    }

    #[inline(always)]
    fn dots_by<S: Simd>(&self, simd: S, rows: &[u32], vector: &[f32], out: &mut Vec<f32>) {
        out.resize(rows.len().next_multiple_of(LINE), 0.0);
        let ((whole, rest), table) = (rows.as_chunks::<LINE>(), Table::<S>::new(self, self.stride()));
        let (last, vector) = (padded(rest), &cast_slice(vector)[..self.width().div_ceil(S::F32_LANES)]);
        for (index, out) in out.as_chunks_mut::<LINE>().0.iter_mut().enumerate() {
            let rows = whole.get(index).unwrap_or(&last);
            for (rows, out) in rows.chunks_exact(S::F32_LANES).zip(cast_slice_mut::<_, S::f32s>(out)) {
                *out = table.dots(simd, rows, vector);
            }
        }
        out.truncate(rows.len());
    }

    #[inline(always)]
    fn ratio_sum_by<S: Simd>(&self, simd: S, (rows, values): (&[u32], &[f32]), vector: &[f32], out: &mut [f32]) {
        out.fill(0.0);
        match self.width().div_ceil(S::F32_LANES) {
            1 => self.ratio_sum_in_registers::<S, 1>(simd, rows, values, vector, out),
            2 => self.ratio_sum_in_registers::<S, 2>(simd, rows, values, vector, out),
            3 => self.ratio_sum_in_registers::<S, 3>(simd, rows, values, vector, out),
            4 => self.ratio_sum_in_registers::<S, 4>(simd, rows, values, vector, out),
            _ => {
                let mut ratios = Vec::new();
                self.dots(rows, vector, &mut ratios);
                ratios.iter_mut().zip(values).for_each(|(ratio, value)| *ratio = value / (*ratio + TINY));
                self.add_sums(Listed { rows, g: &ratios, p: &ratios }, &mut Sums::Vector(out));
            }
        }
    }

    /// For rows of `N` vectors. A block's ratios are all worked out before they are used, so no step waits for a division.
    #[inline(always)]
    fn ratio_sum_in_registers<S: Simd, const N: usize>(
        &self,
        simd: S,
        rows: &[u32],
        values: &[f32],
        vector: &[f32],
        out: &mut [f32],
    ) {
        const BLOCK: usize = 8 * LINE;
        let table = Table::<S>::new(self, (N * S::F32_LANES).next_multiple_of(LINE));
        let vector: [S::f32s; N] = *cast_slice(vector).first_chunk().expect("the vector is as wide as a row");
        let (mut sums, mut ratios) = ([[simd.splat_f32s(0.0); N]; 4], [simd.splat_f32s(0.0); BLOCK]);
        let n_whole = rows.len() / LINE * LINE;
        let (last_rows, last_values) = (padded(&rows[n_whole..]), padded(&values[n_whole..]));
        let last = (n_whole < rows.len()).then_some((&last_rows[..], &last_values[..]));
        for (rows, values) in rows[..n_whole].chunks(BLOCK).zip(values[..n_whole].chunks(BLOCK)).chain(last) {
            for ((rows, &values), ratios) in
                rows.chunks_exact(S::F32_LANES).zip(S::as_simd_f32s(values).0).zip(&mut ratios)
            {
                *ratios = simd.div_f32s(values, simd.add_f32s(table.dots(simd, rows, &vector), simd.splat_f32s(TINY)));
            }
            for (rows, ratios) in rows.as_chunks::<4>().0.iter().zip(cast_slice::<_, f32>(&ratios).as_chunks::<4>().0) {
                for way in 0..4 {
                    let (row, ratio) = (table.row(rows[way]), simd.splat_f32s(ratios[way]));
                    for part in 0..N {
                        sums[way][part] = simd.mul_add_e_f32s(row[part], ratio, sums[way][part]);
                    }
                }
            }
        }
        for (part, out) in cast_slice_mut::<_, S::f32s>(out)[..N].iter_mut().enumerate() {
            let [a, b, c, d] = [sums[0][part], sums[1][part], sums[2][part], sums[3][part]];
            *out = simd.add_f32s(simd.add_f32s(a, b), simd.add_f32s(c, d));
        }
    }
}

#[inline(always)]
fn padded<T: Copy + Default>(rest: &[T]) -> [T; LINE] {
    let mut line = [T::default(); LINE];
    line[..rest.len()].copy_from_slice(rest);
    line
}

/// A panel's rows as vectors.
struct Table<'a, S: Simd> {
    vectors: &'a [S::f32s],
    per_row: usize,
    last_row: usize,
}

impl<'a, S: Simd> Table<'a, S> {
    /// A `stride` that is a constant saves a multiplication for each row.
    #[inline(always)]
    fn new(panel: &'a Panel, stride: usize) -> Self {
        assert!(stride == panel.stride() && !panel.padded().is_empty());
        Self {
            vectors: cast_slice(panel.padded()),
            per_row: stride / S::F32_LANES,
            last_row: panel.padded().len() / stride - 1,
        }
    }

    /// The row number is held within the panel, which costs less than a check that can panic.
    #[inline(always)]
    fn row(&self, row: u32) -> &'a [S::f32s] {
        let start = (row as usize).min(self.last_row) * self.per_row;
        // SAFETY: `new` saw that the panel has `last_row + 1` rows of `per_row` vectors.
        unsafe { self.vectors.get_unchecked(start..start + self.per_row) }
    }

    /// One product in each lane, for as many rows as there are lanes.
    #[inline(always)]
    fn dots(&self, simd: S, rows: &[u32], vector: &[S::f32s]) -> S::f32s {
        let mut sums = [simd.splat_f32s(0.0); LINE];
        for (part, &x) in vector.iter().enumerate() {
            for lane in 0..S::F32_LANES {
                sums[lane] = simd.mul_add_e_f32s(self.row(rows[lane])[part], x, sums[lane]);
            }
        }
        fold::<S, 8>(simd, &mut sums);
        fold::<S, 4>(simd, &mut sums);
        fold::<S, 2>(simd, &mut sums);
        fold::<S, 1>(simd, &mut sums);
        sums[0]
    }
}

/// Halves the number of vectors, by packing the partial sums of two into one. After the last fold, lane i holds the
/// total of vector i, at a third of the cost of summing each vector alone.
#[inline(always)]
fn fold<S: Simd, const HALF: usize>(simd: S, sums: &mut [S::f32s; LINE]) {
    if HALF >= S::F32_LANES {
        return;
    }
    let mut bits = [simd.splat_f32s(0.0)];
    for (lane, bit) in cast_slice_mut::<_, f32>(&mut bits).iter_mut().enumerate() {
        *bit = (lane & HALF) as f32;
    }
    let is_upper = simd.greater_than_f32s(bits[0], simd.splat_f32s(0.0));
    for index in 0..HALF {
        let (lower, upper) = (sums[index], sums[index + HALF]);
        let lower = simd.add_f32s(lower, simd.rotate_left_f32s(lower, HALF));
        let upper = simd.add_f32s(upper, simd.rotate_right_f32s(upper, HALF));
        sums[index] = simd.select_f32s(is_upper, upper, lower);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::panel::dot;
    use crate::numeric::random::Key;
    use crate::numeric::simd::with_every_simd;

    #[test]
    fn every_instruction_set_gives_the_plain_sums() {
        let mut stream = Key::new(0).stream();
        for (width, count) in [(1, 0), (3, 5), (8, 16), (16, 37), (17, 300), (40, 129), (50, 21), (70, 40)] {
            let panel = Panel::from_fn(40, width, |_, _| stream.uniform());
            let rows: Vec<u32> = (0..count).map(|_| stream.below(40) as u32).collect();
            let values: Vec<f32> = (0..count).map(|_| stream.uniform()).collect();
            with_every_simd!(|simd| {
                let mut found = vec![7.0; 3];
                panel.dots_by(simd, &rows, panel.row(9), &mut found);
                assert_eq!(found.len(), count);
                let product = |row: u32| dot(panel.row(row as usize), panel.row(9));
                for (&row, found) in rows.iter().zip(found) {
                    // Each term of a sum in single precision can add one rounding.
                    assert!((f64::from(found) / product(row) - 1.0).abs() <= width as f64 * f64::from(f32::EPSILON));
                }
                let mut sum = Panel::from_fn(1, width, |_, _| 7.0);
                panel.ratio_sum_by(simd, (&rows, &values), panel.row(9), sum.padded_mut());
                for (j, &found) in sum.padded().iter().enumerate() {
                    let term =
                        |(&row, &value): (&u32, &f32)| f64::from(value * panel.row(row as usize)[j]) / product(row);
                    let expected: f64 = rows.iter().zip(&values).map(term).sum();
                    assert!((f64::from(found) - expected).abs() <= 1e-5 * expected);
                }
            });
        }
    }
}
