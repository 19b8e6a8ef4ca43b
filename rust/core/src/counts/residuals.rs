//! The counts less the fit, scaled by cell and by gene. They are kept as a sparse matrix less a product of two panels.

use rayon::prelude::*;

use super::ascent::Factors;
use super::observations::Observations;
use crate::numeric::gram::{Listed, Sums};
use crate::numeric::panel::{Panel, add_multiple, dot};
use crate::numeric::sparse::Csr;

#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Cells,
    Genes,
}

/// The residuals with a row for each cell, or for each gene.
pub struct Residuals<'a> {
    layout: Csr<'a>,
    own: Panel,
    other: Panel,
    /// Only the upper half of each value is kept, as residuals merely guide proposals.
    stored: Vec<Vec<u16>>,
    /// The mean square of each row.
    pub variances: Vec<f32>,
}

impl<'a> Residuals<'a> {
    /// Each residual is freed of its batch's effect, divided by the root of its cell's relative depth, multiplied by
    /// its gene's scale, and cut off at `ceiling`.
    pub fn new(data: &'a Observations, factors: &Factors, axis: Axis, gene_scales: &[f32], ceiling: f32) -> Self {
        let mean_depth = data.depths.iter().sum::<f32>() / data.depths.len() as f32;
        let cell_scales: Vec<f32> = data.depths.iter().map(|depth| (mean_depth / depth).sqrt()).collect();
        let [cells, genes] = [(&factors.cells, &cell_scales[..]), (&factors.genes, gene_scales)]
            .map(|(factor, scales)| Panel::from_fn(scales.len(), factor.width(), |i, k| factor.row(i)[k] * scales[i]));
        let (layout, own, other) =
            if axis == Axis::Cells { (data.by_cell(), cells, genes) } else { (data.by_gene(), genes, cells) };
        let squares_of_fit = own.times(&other.cross(&other, |_| 1.0));
        let of_row = |row: usize| {
            let ((columns, counts), mut values) = (layout.row(row), Vec::new());
            other.dots(columns, own.row(row), &mut values);
            let mut squares = dot(own.row(row), squares_of_fit.row(row));
            for ((value, &column), count) in values.iter_mut().zip(columns).zip(counts) {
                let (cell, gene) = if axis == Axis::Cells { (row, column as usize) } else { (column as usize, row) };
                let scale = cell_scales[cell] * gene_scales[gene] / factors.effects.row(gene)[data.batches.of(cell)];
                let residual = (count * scale - *value).min(ceiling);
                squares += f64::from(residual * residual - *value * *value);
                *value += residual;
            }
            let halves: Vec<u16> = values.iter().map(|value| ((value.to_bits() + 0x8000) >> 16) as u16).collect();
            (halves, (squares as f32 / other.n_rows() as f32).max(1e-12))
        };
        let (stored, variances) = (0..layout.n_rows()).into_par_iter().map(of_row).unzip();
        Self { layout, own, other, stored, variances }
    }

    /// The variance of each gene's residuals in a cell of average depth.
    pub fn gene_variances(data: &Observations, factors: &Factors) -> Vec<f32> {
        Residuals::new(data, factors, Axis::Genes, &vec![1.0; factors.genes.n_rows()], f32::INFINITY).variances
    }

    pub fn times(&self, right: &Panel) -> Panel {
        let mut product = Panel::zeros(self.own.n_rows(), right.width());
        add_multiple(product.padded_mut(), -1.0, self.own.times(&self.other.cross(right, |_| 1.0)).padded());
        product.par_rows_mut().zip(&self.stored).enumerate().with_min_len(16).for_each_init(
            Vec::new,
            |values, (row, (out, halves))| {
                values.clear();
                values.extend(halves.iter().map(|&half| f32::from_bits(u32::from(half) << 16)));
                right.add_sums(Listed { rows: self.layout.row(row).0, g: values, p: values }, &mut Sums::Vector(out));
            },
        );
        product
    }
}
