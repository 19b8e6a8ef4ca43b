//! The counts, each scaled by its gene's influence, arranged both by cell and by gene.

use super::batches::Batches;
use crate::numeric::sparse::{Csr, CsrBuffer};
use crate::{Error, Result};

/// The columns and the values of a row's non-zeros.
pub type Entries<'a> = (&'a [u32], &'a [f32]);

pub struct Observations {
    by_cell: CsrBuffer,
    by_gene: CsrBuffer,
    /// The genes that have influence. Only they are kept, and they are numbered in this order.
    pub genes: Vec<usize>,
    /// Each cell's total.
    pub depths: Vec<f32>,
    pub batches: Batches,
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
        Ok(Self { by_gene: by_cell.trusted().transposed(), depths: depths.collect(), by_cell, genes, batches })
    }

    /// Frees the counts.
    pub fn clear(&mut self) {
        (self.by_cell, self.by_gene) = (CsrBuffer::new(0), CsrBuffer::new(0));
    }

    pub fn by_cell(&self) -> Csr<'_> {
        self.by_cell.trusted()
    }

    pub fn by_gene(&self) -> Csr<'_> {
        self.by_gene.trusted()
    }
}

/// A cell's counts times their genes' influence, without the genes that have none.
pub fn scaled((genes, counts): Entries, influence: &[f32]) -> impl Iterator<Item = (u32, f32)> {
    genes
        .iter()
        .zip(counts)
        .map(|(&gene, count)| (gene, count * influence[gene as usize]))
        .filter(|entry| entry.1 > 0.0)
}
