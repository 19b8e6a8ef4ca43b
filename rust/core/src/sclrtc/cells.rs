//! Cells with their depths, and the neighbours of each.

use crate::numeric::elementary::ln_1p;
use crate::numeric::sparse::Csr;
use crate::{Error, Result};

/// Marks an empty place in a tensor, as when a batch has fewer than K x P cells.
pub const ABSENT: u32 = u32::MAX;

/// Levels under this, such as the 1e-45 of some FPKM tables, are kept but count as undetected.
pub const NEGLIGIBLE: f32 = 1e-6;

/// ln(1 + level), which is the scale of the tensors.
#[inline(always)]
pub fn logged(level: f32) -> f32 {
    let logged = ln_1p(level);
    if logged < NEGLIGIBLE { 0.0 } else { logged }
}

/// Rows of linear values. A value over its cell's size is a *level*, which is comparable between cells. A level times
/// the cell's exposure is a number of molecules.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub(super) rows: Csr<'a>,
    sizes: &'a [f32],
    exposures: &'a [f32],
}

impl<'a> Cells<'a> {
    pub fn new(rows: Csr<'a>, sizes: &'a [f32], exposures: &'a [f32]) -> Result<Self> {
        let fits = sizes.len() == rows.n_rows() && exposures.len() == rows.n_rows();
        Error::unless(fits, "every cell needs a size and an exposure")?;
        Ok(Self { rows, sizes, exposures })
    }

    #[inline(always)]
    pub(super) fn get(&self, row: usize) -> Cell<'a> {
        let (genes, values) = self.rows.row(row);
        Cell { genes, values, size: self.sizes[row], exposure: self.exposures[row], weight: 1.0 }
    }
}

/// One cell of a neighbourhood. The default is an empty place.
#[derive(Clone, Copy, Default)]
pub struct Cell<'a> {
    pub genes: &'a [u32],
    pub values: &'a [f32],
    pub size: f32,
    pub exposure: f32,
    /// How much a neighbour counts, from 0 to 1.
    pub weight: f32,
}

impl Cell<'_> {
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.genes, other.genes)
    }

    #[inline(always)]
    pub fn levels(&self) -> impl Iterator<Item = (usize, f32)> {
        self.entries_times(self.size.recip())
    }

    #[inline(always)]
    pub fn molecules(&self) -> impl Iterator<Item = (usize, f32)> {
        self.entries_times(self.exposure / self.size)
    }

    #[inline(always)]
    fn entries_times(&self, factor: f32) -> impl Iterator<Item = (usize, f32)> {
        self.genes.iter().zip(self.values).map(move |(&gene, &value)| (gene as usize, value * factor))
    }
}

/// For each of the first rows of some [`Cells`], the rows of its tensor with their weights. A cell is its own first.
#[derive(Clone, Copy)]
pub struct Neighborhoods<'a> {
    pub(super) cells: Cells<'a>,
    members: &'a [u32],
    weights: &'a [f32],
    pub(super) width: usize,
}

impl<'a> Neighborhoods<'a> {
    pub fn new(cells: Cells<'a>, members: &'a [u32], weights: &'a [f32], width: usize) -> Result<Self> {
        let n_rows = cells.rows.n_rows();
        let fits = width > 0 && members.len().is_multiple_of(width) && members.len() / width <= n_rows;
        Error::unless(fits && weights.len() == members.len(), "the neighbours do not fit the cells")?;
        let known = members.iter().all(|&row| row == ABSENT || (row as usize) < n_rows);
        Error::unless(known, "a tensor names a cell that does not exist")?;
        Ok(Self { cells, members, weights, width })
    }

    pub fn n_cells(&self) -> usize {
        self.members.len() / self.width
    }

    /// The cell's neighbours, without itself.
    pub(super) fn of(&self, cell: usize) -> Vec<Cell<'a>> {
        let neighbor = |at: usize| match self.members[at] {
            ABSENT => Cell::default(),
            row => Cell { weight: self.weights[at], ..self.cells.get(row as usize) },
        };
        (cell * self.width + 1..(cell + 1) * self.width).map(neighbor).collect()
    }
}
