//! A tall, narrow matrix laid out for vector instructions.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use serde::{Deserialize, Serialize};

pub const LINE: usize = 16;

/// A cache line: a whole number of vectors on every CPU.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C, align(64))]
struct CacheLine([f32; LINE]);

/// A row-major matrix whose rows are aligned, and padded with zeros to [`Panel::stride`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Panel {
    lines: Vec<CacheLine>,
    width: usize,
}

impl Panel {
    pub fn zeros(n_rows: usize, width: usize) -> Self {
        Self { lines: bytemuck::zeroed_vec(n_rows * width.div_ceil(LINE)), width }
    }

    pub fn from_dense(values: &[f32], width: usize) -> Self {
        let mut panel = Self::zeros(values.len() / width, width);
        for (row, values) in values.chunks_exact(width).enumerate() {
            panel.row_mut(row)[..width].copy_from_slice(values);
        }
        panel
    }

    /// `value` is given a row and a column.
    pub fn from_fn(n_rows: usize, width: usize, mut value: impl FnMut(usize, usize) -> f32) -> Self {
        let mut panel = Self::zeros(n_rows, width);
        for row in 0..n_rows {
            panel.row_mut(row)[..width].iter_mut().enumerate().for_each(|(column, x)| *x = value(row, column));
        }
        panel
    }

    pub fn to_dense(&self) -> Vec<f32> {
        self.rows().flatten().copied().collect()
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.width.next_multiple_of(LINE)
    }

    pub fn n_rows(&self) -> usize {
        self.padded().len() / self.stride()
    }

    #[inline(always)]
    pub fn padded(&self) -> &[f32] {
        cast_slice(&self.lines)
    }

    #[inline(always)]
    pub fn padded_mut(&mut self) -> &mut [f32] {
        cast_slice_mut(&mut self.lines)
    }

    /// A row with its padding.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.padded()[row * self.stride()..][..self.stride()]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        self.rows_mut(row..row + 1)
    }

    #[inline(always)]
    pub fn rows_mut(&mut self, rows: Range<usize>) -> &mut [f32] {
        let stride = self.stride();
        &mut self.padded_mut()[rows.start * stride..rows.end * stride]
    }

    /// Every row, without its padding.
    pub fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.padded().chunks_exact(self.stride()).map(|row| &row[..self.width])
    }

    pub fn column(&self, column: usize) -> impl ExactSizeIterator<Item = f32> {
        self.padded().chunks_exact(self.stride()).map(move |row| row[column])
    }
}

/// `y += a x`, for rows of panels.
#[inline(always)]
pub fn add_multiple(y: &mut [f32], a: f32, x: &[f32]) {
    // Rows are short, so go a line at a time, with an exit that the compiler will not vectorise across.
    let mut start = 0;
    while let Some(x) = x[start..].first_chunk::<LINE>() {
        let y = &mut y[start..][..LINE];
        let mut sum = *x;
        for i in 0..LINE {
            sum[i] = y[i] + a * sum[i];
        }
        y.copy_from_slice(&sum);
        start += LINE;
    }
}

/// The dot product of two rows of panels, in double precision.
#[inline(always)]
pub fn dot(x: &[f32], y: &[f32]) -> f64 {
    let mut sums = [0.0; LINE / 2];
    for (x, y) in x.as_chunks::<{ LINE / 2 }>().0.iter().zip(y.as_chunks::<{ LINE / 2 }>().0) {
        for i in 0..LINE / 2 {
            sums[i] += f64::from(x[i]) * f64::from(y[i]);
        }
    }
    ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))
}
