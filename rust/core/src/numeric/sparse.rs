//! A borrowed sparse matrix.

use std::ops::Range;

use crate::{Error, Result};

/// Compressed sparse rows, with the columns of each row strictly ascending.
#[derive(Clone, Copy, Debug)]
pub struct Csr<'a> {
    offsets: &'a [u64],
    columns: &'a [u32],
    values: &'a [f32],
    n_columns: usize,
}

impl<'a> Csr<'a> {
    pub fn new(offsets: &'a [u64], columns: &'a [u32], values: &'a [f32], n_columns: usize) -> Result<Self> {
        let spans_entries = offsets.first() == Some(&0)
            && offsets.is_sorted()
            && offsets.last() == Some(&(values.len() as u64))
            && columns.len() == values.len();
        Error::unless(spans_entries, "the row offsets of the sparse matrix do not span its entries")?;
        let matrix = Self { offsets, columns, values, n_columns };
        let ordered = (0..matrix.n_rows()).all(|row| {
            let columns = matrix.row(row).0;
            columns.is_sorted_by(|a, b| a < b) && columns.last().is_none_or(|&last| (last as usize) < n_columns)
        });
        Error::unless(ordered, "the columns of the sparse matrix are out of order or out of range")?;
        Ok(matrix)
    }

    pub fn n_rows(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn n_columns(&self) -> usize {
        self.n_columns
    }

    /// Every stored value, row after row.
    pub fn values(&self) -> &'a [f32] {
        self.values
    }

    /// Other values at the same places.
    pub fn with_values(self, values: &'a [f32]) -> Self {
        assert_eq!(values.len(), self.values.len());
        Self { values, ..self }
    }

    /// Cuts a slice that has an item for every stored value into its rows.
    pub fn split_by_row<'b, T>(&self, mut items: &'b mut [T]) -> Vec<&'b mut [T]> {
        (0..self.n_rows()).filter_map(|row| items.split_off_mut(..self.span(row).len())).collect()
    }

    /// Where a row's entries lie in [`Self::values`].
    pub fn span(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// A row's columns and values.
    pub fn row(&self, row: usize) -> (&'a [u32], &'a [f32]) {
        (&self.columns[self.span(row)], &self.values[self.span(row)])
    }

    pub fn transposed(&self) -> CsrBuffer {
        let mut offsets = vec![0; self.n_columns + 1];
        self.columns.iter().for_each(|&column| offsets[column as usize + 1] += 1);
        (0..self.n_columns).for_each(|column| offsets[column + 1] += offsets[column]);
        let (mut columns, mut values) = (vec![0; self.values.len()], vec![0.0; self.values.len()]);
        let mut next = offsets.clone();
        for row in 0..self.n_rows() {
            let entries = self.row(row);
            for (&column, &value) in entries.0.iter().zip(entries.1) {
                let place = &mut next[column as usize];
                (columns[*place as usize], values[*place as usize]) = (row as u32, value);
                *place += 1;
            }
        }
        CsrBuffer { offsets, columns, values, n_columns: self.n_rows() }
    }
}

/// The owned counterpart of [`Csr`], built a row at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct CsrBuffer {
    pub offsets: Vec<u64>,
    pub columns: Vec<u32>,
    pub values: Vec<f32>,
    pub n_columns: usize,
}

impl CsrBuffer {
    pub fn new(n_columns: usize) -> Self {
        Self { offsets: vec![0], columns: Vec::new(), values: Vec::new(), n_columns }
    }

    /// The non-zeros of a row-major matrix.
    pub fn from_dense(dense: &[f32], n_columns: usize) -> Self {
        let mut matrix = Self::new(n_columns);
        for row in dense.chunks_exact(n_columns) {
            matrix.push_row((0..).zip(row.iter().copied()).filter(|&(_, value)| value != 0.0));
        }
        matrix
    }

    pub fn push_row(&mut self, entries: impl IntoIterator<Item = (u32, f32)>) {
        for (column, value) in entries {
            self.columns.push(column);
            self.values.push(value);
        }
        self.offsets.push(self.values.len() as u64);
    }

    /// A view that skips the checks, for a buffer that was built from a checked matrix.
    pub(crate) fn trusted(&self) -> Csr<'_> {
        Csr { offsets: &self.offsets, columns: &self.columns, values: &self.values, n_columns: self.n_columns }
    }

    pub fn view(&self) -> Result<Csr<'_>> {
        Csr::new(&self.offsets, &self.columns, &self.values, self.n_columns)
    }
}
