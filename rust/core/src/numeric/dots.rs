//! The dot products of one vector with chosen rows of a [`Panel`], and the sum that a Poisson likelihood makes of them.

use bytemuck::{cast_slice, cast_slice_mut};

use super::gram::shuffles::{Shuffle, lane_totals};
use super::gram::{Listed, Sums};
use super::panel::{LINE, Panel};
use super::simd::with_simd;

/// Added to a dot product before it divides a value.
pub const TINY: f32 = 1e-15;

/// The sums that the other factor's step needs, in the shape of the panel, and the vector that they are sums of.
pub type Mirror<'a> = Option<(&'a mut Panel, &'a [f32])>;

impl Panel {
    /// Replaces `out` with one product for each of `rows`. `vector` has the layout of a row, padding included.
    pub fn dots(&self, rows: &[u32], vector: &[f32], out: &mut Vec<f32>) {
        with_simd!(|simd| self.dots_by(simd, rows, vector, out));
    }

    /// Writes Σ value / (v · `vector`) v into `out`, over the rows v that are listed with their values.
    #[inline(always)]
    pub fn ratio_sum(&self, entries: (&[u32], &[f32]), vector: &[f32], out: &mut [f32]) {
        self.ratio_sums(entries, vector, out, None);
    }

    /// As [`Self::ratio_sum`]. Each ratio, times the given vector, is also added to its row of the given panel.
    pub fn ratio_sums(&self, entries: (&[u32], &[f32]), vector: &[f32], out: &mut [f32], mirror: Mirror) {
        with_simd!(|simd| self.ratio_sums_by(simd, entries, vector, out, mirror));
    }

    /// Adds each value, times `vector`, to its row.
    pub fn add_to_rows(&mut self, (rows, values): (&[u32], &[f32]), vector: &[f32]) {
        with_simd!(|simd| {
            let vector = cast_slice(&vector[..self.stride()]);
            let all = cast_slice_mut(self.padded_mut());
            for (&row, &value) in rows.iter().zip(values) {
                add_scaled(simd, &mut all[row as usize * vector.len()..][..vector.len()], value, vector);
            }
        });
    }

    #[inline(always)]
    fn dots_by<S: Shuffle>(&self, simd: S, rows: &[u32], vector: &[f32], out: &mut Vec<f32>) {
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
    fn ratio_sums_by<S: Shuffle>(
        &self,
        simd: S,
        entries: (&[u32], &[f32]),
        vector: &[f32],
        out: &mut [f32],
        mirror: Mirror,
    ) {
        cast_slice_mut::<_, [f32; LINE]>(out).iter_mut().for_each(|line| *line = [0.0; LINE]);
        match self.width().div_ceil(S::F32_LANES) {
            1 => self.ratio_sums_in_registers::<S, 1>(simd, entries, vector, out, mirror),
            2 => self.ratio_sums_in_registers::<S, 2>(simd, entries, vector, out, mirror),
            3 => self.ratio_sums_in_registers::<S, 3>(simd, entries, vector, out, mirror),
            4 => self.ratio_sums_in_registers::<S, 4>(simd, entries, vector, out, mirror),
            _ => {
                let ((rows, values), mut ratios) = (entries, Vec::new());
                self.dots(rows, vector, &mut ratios);
                ratios.iter_mut().zip(values).for_each(|(ratio, value)| *ratio = value / (*ratio + TINY));
                self.add_sums(Listed { rows, g: &ratios, p: &ratios }, &mut Sums::Vector(out));
                if let Some((sums, vector)) = mirror {
                    sums.add_to_rows((rows, &ratios), vector);
                }
            }
        }
    }

    /// For rows of `N` vectors. A block's ratios are all worked out before they are used, so no step waits for a division.
    #[inline(always)]
    fn ratio_sums_in_registers<S: Shuffle, const N: usize>(
        &self,
        simd: S,
        (rows, values): (&[u32], &[f32]),
        vector: &[f32],
        out: &mut [f32],
        mirror: Mirror,
    ) {
        const BLOCK: usize = 4 * LINE;
        let table = Table::<S>::new(self, (N * S::F32_LANES).next_multiple_of(LINE));
        let loaded =
            |vector: &[f32]| -> [S::f32s; N] { *cast_slice(vector).first_chunk().expect("it is as wide as a row") };
        let mut mirror = mirror.map(|(sums, vector)| (cast_slice_mut::<_, S::f32s>(sums.padded_mut()), loaded(vector)));
        assert!(mirror.as_ref().is_none_or(|(sums, _)| sums.len() == table.vectors.len()));
        let (vector, zero) = (loaded(vector), simd.splat_f32s(0.0));
        let (mut sums, mut ratios) = ([[zero; N]; 4], [[0.0; LINE]; BLOCK / LINE]);
        let n_whole = rows.len() / LINE * LINE;
        let (last_rows, last_values) = (padded(&rows[n_whole..]), padded(&values[n_whole..]));
        let last = (n_whole < rows.len()).then_some((&last_rows[..], &last_values[..]));
        for (rows, values) in rows[..n_whole].chunks(BLOCK).zip(values[..n_whole].chunks(BLOCK)).chain(last) {
            let (values, ratios) = (S::as_simd_f32s(values).0, ratios.as_flattened_mut());
            for ((rows, &values), ratios) in
                rows.chunks_exact(S::F32_LANES).zip(values).zip(S::as_mut_simd_f32s(ratios).0)
            {
                *ratios = simd.div_f32s(values, simd.add_f32s(table.dots(simd, rows, &vector), simd.splat_f32s(TINY)));
            }
            for (rows, ratios) in rows.as_chunks::<4>().0.iter().zip(ratios.as_chunks::<4>().0) {
                for way in 0..4 {
                    let (row, ratio) = (table.row(rows[way]), simd.splat_f32s(ratios[way]));
                    for part in 0..N {
                        sums[way][part] = simd.mul_add_e_f32s(row[part], ratio, sums[way][part]);
                    }
                    if let Some((sums, vector)) = &mut mirror {
                        let start = table.start(rows[way]);
                        // SAFETY: the row lies in the table, and `sums` was seen to be as long.
                        add_scaled(simd, unsafe { sums.get_unchecked_mut(start..start + N) }, ratios[way], vector);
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
fn add_scaled<S: Shuffle>(simd: S, sums: &mut [S::f32s], factor: f32, vector: &[S::f32s]) {
    for (sum, &x) in sums.iter_mut().zip(vector) {
        *sum = simd.mul_add_e_f32s(x, simd.splat_f32s(factor), *sum);
    }
}

/// A loop of fixed length becomes one masked load, where a copy would call the C library.
#[inline(always)]
fn padded<T: Copy + Default>(rest: &[T]) -> [T; LINE] {
    let mut line = [T::default(); LINE];
    for (index, item) in line.iter_mut().enumerate() {
        *item = rest.get(index).copied().unwrap_or_default();
    }
    line
}

/// A panel's rows as vectors.
struct Table<'a, S: Shuffle> {
    vectors: &'a [S::f32s],
    per_row: usize,
    last_row: usize,
}

impl<'a, S: Shuffle> Table<'a, S> {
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
    fn start(&self, row: u32) -> usize {
        (row as usize).min(self.last_row) * self.per_row
    }

    #[inline(always)]
    fn row(&self, row: u32) -> &'a [S::f32s] {
        let start = self.start(row);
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
        lane_totals(simd, &mut sums)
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
                let mut mirrored = Panel::zeros(40, width);
                panel.ratio_sums_by(
                    simd,
                    (&rows, &values),
                    panel.row(9),
                    sum.padded_mut(),
                    Some((&mut mirrored, panel.row(3))),
                );
                for (row, found) in (0..).zip(mirrored.rows()) {
                    let total: f32 =
                        rows.iter().zip(&values).filter(|entry| *entry.0 == row).map(|entry| entry.1).sum();
                    for (&found, x) in found.iter().zip(panel.row(3)) {
                        let expected = f64::from(total * x) / product(row);
                        assert!((f64::from(found) - expected).abs() <= 1e-5 * expected);
                    }
                }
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
