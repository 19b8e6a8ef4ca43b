//! Products of whole panels. No result depends on the number of threads.

use rayon::prelude::*;

use super::panel::{LINE, Panel, add_multiple};
use super::simd::vectorized;

const ROWS_PER_TASK: usize = 512;

impl Panel {
    /// Each row with its padding.
    pub fn each_row_mut(&mut self) -> impl Iterator<Item = &mut [f32]> {
        let stride = self.stride();
        self.padded_mut().chunks_exact_mut(stride)
    }

    pub fn par_rows_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [f32]> {
        let stride = self.stride();
        self.padded_mut().par_chunks_mut(stride)
    }

    /// `self` times a matrix that has a row for each of its columns.
    pub fn times(&self, right: &Panel) -> Panel {
        let mut product = Panel::zeros(self.n_rows(), right.width());
        product.par_rows_mut().enumerate().with_min_len(ROWS_PER_TASK).for_each(|(row, out)| {
            vectorized(
                #[inline(always)]
                || (0..self.width()).for_each(|k| add_multiple(out, self.row(row)[k], right.row(k))),
            );
        });
        product
    }

    /// Σ weight(i) aᵢ bᵢᵀ, over the rows a of `self` and b of `other`.
    pub fn cross(&self, other: &Panel, weight: impl Fn(usize) -> f32 + Sync) -> Panel {
        let part = |task: usize| {
            let mut sums = Panel::zeros(self.width(), other.width());
            vectorized(
                #[inline(always)]
                || {
                    for row in task * ROWS_PER_TASK..self.n_rows().min((task + 1) * ROWS_PER_TASK) {
                        let weight = weight(row);
                        for k in (0..self.width()).filter(|_| weight != 0.0) {
                            add_multiple(sums.row_mut(k), weight * self.row(row)[k], other.row(row));
                        }
                    }
                },
            );
            sums
        };
        let mut total = Panel::zeros(self.width(), other.width());
        for part in (0..self.n_rows().div_ceil(ROWS_PER_TASK)).into_par_iter().map(part).collect::<Vec<_>>() {
            add_multiple(total.padded_mut(), 1.0, part.padded());
        }
        total
    }

    /// The sum of the rows in each group. `place` gives a row's group and its weight.
    pub fn group_sums(&self, n_groups: usize, place: impl Fn(usize) -> (usize, f32)) -> Panel {
        let mut sums = Panel::zeros(n_groups, self.width());
        vectorized(
            #[inline(always)]
            || {
                for row in 0..self.n_rows() {
                    let (group, weight) = place(row);
                    add_multiple(sums.row_mut(group), weight, self.row(row));
                }
            },
        );
        sums
    }

    pub fn column_sums(&self) -> Vec<f32> {
        self.group_sums(1, |_| (0, 1.0)).to_dense()
    }

    /// `change` is given each entry and its column.
    pub fn map_by_column(&self, change: impl Fn(f32, usize) -> f32) -> Panel {
        let (mut changed, width) = (Panel::zeros(self.n_rows(), self.width()), self.width());
        vectorized(
            #[inline(always)]
            || {
                for (out, row) in changed.each_row_mut().zip(self.rows()) {
                    out[..width]
                        .iter_mut()
                        .zip(row)
                        .enumerate()
                        .for_each(|(column, (out, &x))| *out = change(x, column));
                }
            },
        );
        changed
    }

    pub fn map(&self, change: impl Fn(f32) -> f32) -> Panel {
        self.map_by_column(|x, _| change(x))
    }

    /// Scales each column to a length of 1, unless it is all zero.
    pub fn with_unit_columns(mut self) -> Panel {
        let squares = self.map(|x| x * x).column_sums();
        self.scale_columns(&squares.iter().map(|sum| (sum + 1e-20).sqrt().recip()).collect::<Vec<f32>>());
        self
    }

    /// Multiplies each column by its factor.
    pub fn scale_columns(&mut self, factors: &[f32]) {
        let factors = Panel::from_dense(factors, self.width());
        vectorized(
            #[inline(always)]
            || {
                for row in self.each_row_mut() {
                    for (line, factors) in
                        row.as_chunks_mut::<LINE>().0.iter_mut().zip(factors.padded().as_chunks::<LINE>().0)
                    {
                        *line = std::array::from_fn(|i| line[i] * factors[i]);
                    }
                }
            },
        );
    }

    pub fn with_rows_scaled(&self, factors: &[f32]) -> Panel {
        let mut scaled = Panel::zeros(self.n_rows(), self.width());
        vectorized(
            #[inline(always)]
            || (0..self.n_rows()).for_each(|row| add_multiple(scaled.row_mut(row), factors[row], self.row(row))),
        );
        scaled
    }

    /// The entries in double precision, row after row.
    pub fn widened(&self) -> Vec<f64> {
        self.rows().flatten().map(|&x| x.into()).collect()
    }
}
