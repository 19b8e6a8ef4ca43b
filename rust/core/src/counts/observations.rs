//! The counts, each scaled by its gene's influence.
//!
//! They are only ever read cell by cell. What the genes need of them is summed on the way, so there is no second copy.

use super::batches::Batches;
use crate::numeric::panel::{Panel, add_multiple};
use crate::numeric::simd::vectorized;
use crate::numeric::sparse::{Csr, CsrBuffer};
use crate::{Error, Result};

/// The columns and the values of a row's non-zeros.
pub type Entries<'a> = (&'a [u32], &'a [f32]);

/// Cells are summed in parts with about this many counts for each gene, so that adding up the parts costs little.
const PART_DEPTH: usize = 80;
const MIN_PART_CELLS: usize = 64;

pub struct Observations {
    by_cell: CsrBuffer,
    /// The genes that have influence. Only they are kept, and they are numbered in this order.
    pub genes: Vec<usize>,
    /// Each cell's total.
    pub depths: Vec<f32>,
    pub batches: Batches,
    /// Each gene's counts in each batch.
    pub totals: Panel,
}

impl Observations {
    pub fn new(counts: Csr, influence: &[f32], batches: Batches) -> Result<Self> {
        Error::unless(influence.len() == counts.n_columns(), "each gene needs an influence")?;
        let genes: Vec<usize> = (0..influence.len()).filter(|&gene| influence[gene] > 0.0).collect();
        let mut places = vec![0; influence.len()];
        genes.iter().zip(0..).for_each(|(&gene, place)| places[gene] = place);
        let mut by_cell = CsrBuffer::new(genes.len());
        let n_kept = (0..counts.n_rows()).map(|cell| scaled(counts.row(cell), influence).count()).sum();
        by_cell.columns.reserve_exact(n_kept);
        by_cell.values.reserve_exact(n_kept);
        for cell in 0..counts.n_rows() {
            by_cell.push_row(scaled(counts.row(cell), influence).map(|(gene, value)| (places[gene as usize], value)));
        }
        let depths = (0..counts.n_rows()).map(|cell| by_cell.trusted().row(cell).1.iter().sum::<f32>() + 1e-3);
        let mut data = Self { depths: depths.collect(), by_cell, genes, batches, totals: Panel::zeros(0, 1) };
        data.totals = data.batch_totals(|_| 1.0);
        Ok(data)
    }

    /// Frees the counts.
    pub fn clear(&mut self) {
        self.by_cell = CsrBuffer::new(0);
    }

    pub fn by_cell(&self) -> Csr<'_> {
        self.by_cell.trusted()
    }

    /// The sum of the panels that `fill` makes of the parts of `cells`, which has an item for each cell. It is also
    /// given the number of a part's first cell. The parts, and the order of adding them, depend on the data alone.
    pub fn summed<T: Send>(&self, cells: &mut [T], fill: impl Fn(usize, &mut [T]) -> Panel + Sync) -> Panel {
        let n_parts = (self.by_cell.values.len() / (PART_DEPTH * self.genes.len())).max(1);
        sum_halves(0, cells, cells.len().div_ceil(n_parts.next_power_of_two()).max(MIN_PART_CELLS), &fill)
    }

    /// For each gene and batch, the sum of its counts, each times its cell's `weight`.
    pub fn batch_totals(&self, weight: impl Fn(usize) -> f32) -> Panel {
        let mut totals = Panel::zeros(self.genes.len(), self.batches.count());
        for cell in 0..self.depths.len() {
            let ((genes, counts), batch, weight) = (self.by_cell().row(cell), self.batches.of(cell), weight(cell));
            genes.iter().zip(counts).for_each(|(&gene, count)| totals.row_mut(gene as usize)[batch] += weight * count);
        }
        totals
    }
}

fn sum_halves<T: Send>(
    first: usize,
    cells: &mut [T],
    most: usize,
    fill: &(impl Fn(usize, &mut [T]) -> Panel + Sync),
) -> Panel {
    if cells.len() <= most {
        return fill(first, cells);
    }
    let (lower, upper) = cells.split_at_mut(cells.len() / 2);
    let middle = first + lower.len();
    let (mut sums, rest) =
        rayon::join(|| sum_halves(first, lower, most, fill), || sum_halves(middle, upper, most, fill));
    vectorized(
        #[inline(always)]
        || add_multiple(sums.padded_mut(), 1.0, rest.padded()),
    );
    sums
}

/// A cell's counts times their genes' influence, without the genes that have none.
pub fn scaled((genes, counts): Entries, influence: &[f32]) -> impl Iterator<Item = (u32, f32)> {
    genes
        .iter()
        .zip(counts)
        .map(|(&gene, count)| (gene, count * influence[gene as usize]))
        .filter(|entry| entry.1 > 0.0)
}
