//! The counts less the fit, scaled by cell and by gene. They are kept as a sparse matrix less a product of two panels.

use rayon::prelude::*;

use super::ascent::Factors;
use super::observations::Observations;
use crate::numeric::gram::{Listed, Sums};
use crate::numeric::panel::{Panel, add_multiple, dot};
use crate::numeric::ranks::median;
use crate::numeric::simd::vectorized;

/// Standardized residuals are cut off at this many SDs.
const MAX_RESIDUAL: f32 = 8.0;

pub struct Residuals<'a> {
    data: &'a Observations,
    cells: Panel,
    genes: Panel,
    /// Only the upper half of each value is kept, as residuals merely guide proposals.
    stored: Vec<u16>,
    /// The mean square of each cell's residuals, and of each gene's.
    pub cell_variances: Vec<f32>,
    gene_variances: Vec<f32>,
}

impl<'a> Residuals<'a> {
    /// Each residual is freed of its batch's effect, divided by the root of its cell's relative depth, multiplied by
    /// its gene's scale, and cut off at `ceiling`.
    fn new(data: &'a Observations, factors: &Factors, gene_scales: &[f32], ceiling: f32) -> Self {
        let (by_cell, n_genes, n_cells) = (data.by_cell(), gene_scales.len(), data.depths.len());
        let mean_depth = data.depths.iter().sum::<f32>() / n_cells as f32;
        let cell_scales: Vec<f32> = data.depths.iter().map(|depth| (mean_depth / depth).sqrt()).collect();
        let (cells, genes) =
            (factors.cells.with_rows_scaled(&cell_scales), factors.genes.with_rows_scaled(gene_scales));
        let in_batch =
            Panel::from_fn(data.batches.count(), n_genes, |b, gene| gene_scales[gene] / factors.effects.row(gene)[b]);

        // The sums of squares start from those of the fit, as if every count were zero.
        let (mut stored, mut cell_squares) = (vec![0; by_cell.values().len()], squares_of_product(&cells, &genes));
        let mut rows: Vec<_> = by_cell.split_by_row(&mut stored).into_iter().zip(&mut cell_squares).collect();
        let changes = data.summed(&mut rows, |first, rows| {
            let (mut changes, mut fitted) = (Panel::zeros(1, n_genes), Vec::new());
            let by_gene = changes.padded_mut();
            for (cell, (halves, squares)) in (first..).zip(rows) {
                let ((columns, counts), scales) = (by_cell.row(cell), in_batch.row(data.batches.of(cell)));
                genes.dots(columns, cells.row(cell), &mut fitted);
                let mut total = 0.0;
                for (((half, &gene), count), fitted) in halves.iter_mut().zip(columns).zip(counts).zip(&fitted) {
                    let residual = (count * cell_scales[cell] * scales[gene as usize] - fitted).min(ceiling);
                    let change = residual * residual - fitted * fitted;
                    (total, by_gene[gene as usize]) = (total + change, by_gene[gene as usize] + change);
                    *half = (((fitted + residual).to_bits() + 0x8000) >> 16) as u16;
                }
                **squares += total;
            }
            changes
        });
        let gene_squares = squares_of_product(&genes, &cells).into_iter().zip(changes.padded()).map(|(a, b)| a + b);
        let gene_variances = gene_squares.map(|squares| (squares / n_cells as f32).max(1e-12)).collect();
        let cell_variances = cell_squares.iter().map(|squares| (squares / n_genes as f32).max(1e-12)).collect();
        Self { data, cells, genes, stored, cell_variances, gene_variances }
    }

    /// The variance of each gene's residuals in a cell of average depth.
    pub fn gene_variances(data: &Observations, factors: &Factors) -> Vec<f32> {
        Residuals::new(data, factors, &vec![1.0; factors.genes.n_rows()], f32::INFINITY).gene_variances
    }

    /// In units of each gene's SD, and cut off so that no one burst stands out.
    pub fn standardized(data: &'a Observations, factors: &Factors) -> Self {
        let scales: Vec<f32> = Self::gene_variances(data, factors).iter().map(|x| x.sqrt().recip()).collect();
        Self::new(data, factors, &scales, MAX_RESIDUAL)
    }

    /// A cell that is noisy in all its genes is turned down in products, so that it does not pass for a programme.
    fn scales(&self) -> (Vec<f32>, Vec<f32>) {
        let typical = median(self.cell_variances.iter().copied());
        let cell_scales = self.cell_variances.iter().map(|x| (typical / x).min(1.0).sqrt()).collect();
        (cell_scales, self.gene_variances.iter().map(|x| x.sqrt().recip()).collect())
    }

    /// The product with a panel that has a row for each gene.
    pub fn to_cells(&self, right: &Panel) -> Panel {
        let (cell_scales, gene_scales) = self.scales();
        let right = right.with_rows_scaled(&gene_scales);
        let mut product = self.cells.times(&self.genes.cross(&right, |_| -1.0));
        product.par_rows_mut().enumerate().with_min_len(16).for_each_init(Vec::new, |values, (cell, out)| {
            let rows = self.unpack(cell, values);
            right.add_sums(Listed { rows, g: values, p: values }, &mut Sums::Vector(out));
        });
        product.with_rows_scaled(&cell_scales)
    }

    /// The product of the transpose with a panel that has a row for each cell.
    pub fn to_genes(&self, right: &Panel) -> Panel {
        let (cell_scales, gene_scales) = self.scales();
        let right = right.with_rows_scaled(&cell_scales);
        let mut product = self.data.summed(&mut vec![(); right.n_rows()], |first, cells| {
            let (mut sums, mut values) = (Panel::zeros(self.genes.n_rows(), right.width()), Vec::new());
            for cell in first..first + cells.len() {
                let genes = self.unpack(cell, &mut values);
                sums.add_to_rows((genes, &values), right.row(cell));
            }
            sums
        });
        add_multiple(product.padded_mut(), -1.0, self.genes.times(&self.cells.cross(&right, |_| 1.0)).padded());
        product.with_rows_scaled(&gene_scales)
    }

    /// Replaces `values` with a cell's, and returns their genes.
    fn unpack(&self, cell: usize, values: &mut Vec<f32>) -> &[u32] {
        let halves = &self.stored[self.data.by_cell().span(cell)];
        values.clear();
        vectorized(
            #[inline(always)]
            || values.extend(halves.iter().map(|&half| f32::from_bits(u32::from(half) << 16))),
        );
        self.data.by_cell().row(cell).0
    }
}

/// The sum of squares of each row of `left` x `right`ᵀ.
fn squares_of_product(left: &Panel, right: &Panel) -> Vec<f32> {
    let turned = left.times(&right.cross(right, |_| 1.0));
    (0..left.n_rows()).map(|row| dot(left.row(row), turned.row(row)) as f32).collect()
}
