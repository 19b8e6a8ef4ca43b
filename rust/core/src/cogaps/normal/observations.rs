//! The data and its weights (w = 1/σ²), arranged by the rows of one side.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::numeric::gram::WeightedRows;
use crate::numeric::simd::prefetch;
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::{Error, Result};

/// The weight of every entry that is not stored: a zero, with σ = 0.1.
pub const BASE_WEIGHT: f32 = 100.0;

/// Rows are summed in order, in bursts that the processor does not foresee. So entries this far ahead are asked for.
const READ_AHEAD: usize = 512;

/// The weight for σ = max(0.1 D, 0.1).
#[inline(always)]
fn default_weight(value: f32) -> f32 {
    let scale = if value > 1.0 { value } else { 1.0 };
    BASE_WEIGHT / (scale * scale)
}

#[derive(Clone, Copy)]
pub struct Data<'a> {
    /// Cells x genes.
    pub matrix: Csr<'a>,
    /// A weight for each stored entry, in place of the default. Zero ignores the entry.
    pub weights: Option<&'a [f32]>,
}

impl Data<'_> {
    fn weight(&self, index: usize) -> f32 {
        self.weights.map_or_else(|| default_weight(self.matrix.values()[index]), |weights| weights[index])
    }

    pub(crate) fn check(&self) -> Result<()> {
        let n_entries = self.matrix.values().len();
        Error::unless(self.weights.is_none_or(|weights| weights.len() == n_entries), "each entry needs one weight")
    }

    pub(crate) fn totals(&self, cells: Range<usize>) -> Totals {
        let (mut count, mut sum, mut squares) = (0u64, 0.0, 0.0);
        for index in self.entries_of(&cells) {
            let (value, weight) = (f64::from(self.matrix.values()[index]), f64::from(self.weight(index)));
            if value != 0.0 && weight != 0.0 {
                (count, sum, squares) = (count + 1, sum + value, squares + weight * value * value);
            }
        }
        Totals { count, sum, weighted_squares: squares }
    }

    fn entries_of(&self, cells: &Range<usize>) -> Range<usize> {
        self.matrix.span(cells.start).start..self.matrix.span(cells.end - 1).end
    }

    /// Visits (cell, gene, index of the entry), and counts the cells from the first of `cells`.
    fn for_each(
        &self,
        cells: &Range<usize>,
        monitor: &Monitor,
        mut visit: impl FnMut(usize, usize, usize),
    ) -> Result<()> {
        for cell in cells.clone() {
            monitor.check()?;
            for (&gene, index) in self.matrix.row(cell).0.iter().zip(self.matrix.span(cell)) {
                visit(cell - cells.start, gene as usize, index);
            }
        }
        Ok(())
    }
}

/// Sums over the non-zero values that are not ignored.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    count: u64,
    sum: f64,
    /// Σ w D².
    pub weighted_squares: f64,
}

impl Totals {
    pub fn of_all(parts: impl Iterator<Item = Self>) -> Result<Self> {
        let all = parts.fold(Self::default(), |all, part| Self {
            count: all.count + part.count,
            sum: all.sum + part.sum,
            weighted_squares: all.weighted_squares + part.weighted_squares,
        });
        let is_usable = all.sum > 0.0 && all.weighted_squares.is_finite();
        Error::unless(is_usable, "the data need finite values, some of them positive").map(|()| all)
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }
}

/// Within each row, the *reweighted* entries come first: those whose weight is not [`BASE_WEIGHT`].
#[derive(Serialize, Deserialize)]
pub struct Observations {
    /// Two for each row: where it starts, and where its reweighted entries end.
    offsets: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<f32>,
    weights: Option<Vec<f32>>,
    n_columns: usize,
}

impl Observations {
    pub fn by_gene(data: Data, cells: Range<usize>, monitor: &Monitor) -> Result<Self> {
        Self::arrange(data, cells, |cell, gene| (gene, cell), monitor)
    }

    pub fn by_cell(data: Data, cells: Range<usize>, monitor: &Monitor) -> Result<Self> {
        Self::arrange(data, cells, |cell, gene| (cell, gene), monitor)
    }

    /// A counting sort. `place` turns (cell, gene) into (row, column).
    fn arrange(
        data: Data,
        cells: Range<usize>,
        place: impl Fn(usize, usize) -> (usize, usize),
        monitor: &Monitor,
    ) -> Result<Self> {
        let (n_rows, n_columns) = place(cells.len(), data.matrix.n_columns());
        let group = |cell, gene, index| 2 * place(cell, gene).0 + usize::from(data.weight(index) == BASE_WEIGHT);
        let mut offsets = vec![0; 2 * n_rows + 1];
        data.for_each(&cells, monitor, |cell, gene, index| offsets[group(cell, gene, index) + 1] += 1)?;
        for group in 0..2 * n_rows {
            offsets[group + 1] += offsets[group];
        }
        let n_entries = data.entries_of(&cells).len();
        let (mut columns, mut values) = (vec![0; n_entries], vec![0.0; n_entries]);
        let mut weights = data.weights.map(|_| vec![0.0; n_entries]);
        let mut next = offsets.clone();
        data.for_each(&cells, monitor, |cell, gene, index| {
            let next = &mut next[group(cell, gene, index)];
            (columns[*next], values[*next]) = (place(cell, gene).1 as u32, data.matrix.values()[index]);
            if let Some(weights) = &mut weights {
                weights[*next] = data.weight(index);
            }
            *next += 1;
        })?;
        Ok(Self { offsets, columns, values, weights, n_columns })
    }

    pub fn n_columns(&self) -> usize {
        self.n_columns
    }

    pub fn n_rows(&self) -> usize {
        self.offsets.len() / 2
    }

    pub fn n_entries(&self) -> usize {
        self.values.len()
    }

    #[inline(always)]
    pub fn stored(&self, row: usize) -> Entries<'_> {
        self.entries(self.offsets[2 * row]..self.offsets[2 * row + 2])
    }

    #[inline(always)]
    pub fn reweighted(&self, row: usize) -> Entries<'_> {
        self.entries(self.offsets[2 * row]..self.offsets[2 * row + 1])
    }

    #[inline(always)]
    pub fn at_base_weight(&self, row: usize) -> Entries<'_> {
        self.entries(self.offsets[2 * row + 1]..self.offsets[2 * row + 2])
    }

    #[inline(always)]
    fn entries(&self, span: Range<usize>) -> Entries<'_> {
        let weights = self.weights.as_ref().map(|weights| &weights[span.clone()]);
        Entries::new(&self.columns[span.clone()], &self.values[span], weights)
    }
}

/// Some entries of a row. As [`WeightedRows`], they weigh v vᵀ by w, and v by w D.
#[derive(Clone, Copy)]
pub struct Entries<'a> {
    pub columns: &'a [u32],
    pub values: &'a [f32],
    weights: Option<&'a [f32]>,
    discount: f32,
}

impl<'a> Entries<'a> {
    #[inline(always)]
    pub fn new(columns: &'a [u32], values: &'a [f32], weights: Option<&'a [f32]>) -> Self {
        Self { columns, values, weights, discount: 0.0 }
    }

    /// One of `count` equal runs of the entries.
    #[inline(always)]
    pub fn piece(self, index: usize, count: usize) -> Self {
        if count == 1 {
            return self;
        }
        let span = self.columns.len() * index / count..self.columns.len() * (index + 1) / count;
        let weights = self.weights.map(|weights| &weights[span.clone()]);
        Self { columns: &self.columns[span.clone()], values: &self.values[span], weights, ..self }
    }

    /// Weighs v vᵀ by w − `discount` instead.
    #[inline(always)]
    pub fn less(self, discount: f32) -> Self {
        Self { discount, ..self }
    }

    #[inline(always)]
    pub fn weight(&self, index: usize) -> f32 {
        self.weights.map_or_else(|| default_weight(self.values[index]), |weights| weights[index])
    }
}

impl WeightedRows for Entries<'_> {
    #[inline(always)]
    fn rows(&self) -> &[u32] {
        self.columns
    }

    #[inline(always)]
    fn weights<const N: usize>(&self, start: usize) -> ([f32; N], [f32; N]) {
        let (values, mut g, mut p) = (&self.values[start..][..N], [0.0; N], [0.0; N]);
        prefetch(self.columns, start + READ_AHEAD);
        prefetch(self.values, start + READ_AHEAD);
        for i in 0..N {
            g[i] = default_weight(values[i]);
        }
        if let Some(weights) = self.weights {
            g.copy_from_slice(&weights[start..][..N]);
        }
        for i in 0..N {
            (g[i], p[i]) = (g[i] - self.discount, g[i] * values[i]);
        }
        (g, p)
    }
}
