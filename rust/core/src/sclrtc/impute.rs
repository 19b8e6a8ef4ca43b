//! Imputes cells one by one: gathers a cell's tensor, completes it, and reads off the cell's own fibre.

use std::ops::Range;

use rayon::prelude::*;

use super::completion::{Completion, Outcome};
use super::lanes::vectorized;
use super::tensor::{Shape, Tensor};
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::{Error, Result};

/// Marks an empty place in a tensor, as when a batch has fewer than K x P cells.
pub const ABSENT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub shape: Shape,
    pub completion: Completion,
    /// Denoises the tensor by Tucker truncation before it is completed; zero does not.
    pub tucker_threshold: f64,
    /// Replaces measured values too, by the completed tensor's Tucker truncation at this threshold.
    pub smoothing: Option<f64>,
    /// A gene is filled only where its detection rate, the weight of the tensor's cells that have it, reaches this.
    pub min_detection: f32,
    /// Estimates are multiplied by the detection rate to this power.
    pub shrinkage: f32,
    /// The base of the logarithm that the input is in, if it is in one.
    pub log_base: Option<f32>,
}

pub struct Imputer<'a> {
    /// ln(1 + x / size) for every entry of the input. A stored zero takes no part in any tensor.
    pub logged: Csr<'a>,
    /// The same entries as the input gave them.
    pub measured: &'a [f32],
    /// Each cell's size factor.
    pub sizes: &'a [f32],
    /// The K x P cells of each cell's tensor, itself first.
    pub members: &'a [u32],
    /// Each member's weight in detection rates. They sum to one over a tensor.
    pub weights: &'a [f32],
    /// Which genes may change.
    pub wanted: &'a [bool],
    pub options: Options,
}

/// Imputed cells as sparse rows, on the input's scale. Every entry of the input has its place among them.
#[derive(Debug, Default, PartialEq)]
pub struct Rows {
    pub lengths: Vec<u32>,
    pub columns: Vec<u32>,
    pub values: Vec<f32>,
    /// Whether each entry was a zero of the input.
    pub filled: Vec<bool>,
    pub outcomes: Vec<Outcome>,
}

/// The buffers that one cell after another reuses.
struct Workspace {
    tensor: Tensor,
    /// Each gene's detection rate.
    rates: Vec<f32>,
    /// The genes of the tensor, in ascending order.
    genes: Vec<u32>,
    /// Each gene's place in the tensor.
    places: Vec<u32>,
}

impl Imputer<'_> {
    /// A cell's result depends on no other's, so ranges can be computed in any order, anywhere.
    pub fn impute(&self, cells: Range<usize>, monitor: &Monitor) -> Result<Rows> {
        self.check(&cells)?;
        let genes = self.logged.n_columns();
        let workspace = || Workspace {
            tensor: Tensor::new(self.options.shape),
            rates: vec![0.0; genes],
            genes: Vec::new(),
            places: vec![0; genes],
        };
        let parts = cells
            .into_par_iter()
            .try_fold(
                || (workspace(), Rows::default()),
                |(mut work, mut rows), cell| {
                    monitor.check()?;
                    self.gather(cell, &mut work);
                    rows.outcomes.push(self.complete(&mut work.tensor, monitor)?);
                    self.read_fibre(cell, &work, &mut rows);
                    monitor.advance(1);
                    Ok((work, rows))
                },
            )
            .map(|part| part.map(|(_, rows)| rows));
        let mut all = Rows::default();
        for rows in parts.collect::<Result<Vec<_>>>()? {
            all.lengths.extend(rows.lengths);
            all.columns.extend(rows.columns);
            all.values.extend(rows.values);
            all.filled.extend(rows.filled);
            all.outcomes.extend(rows.outcomes);
        }
        Ok(all)
    }

    fn check(&self, cells: &Range<usize>) -> Result<()> {
        let (n_cells, width) = (self.logged.n_rows(), self.options.shape.cells());
        let fits = width > 0
            && cells.start <= cells.end
            && cells.end <= n_cells
            && self.measured.len() == self.logged.values().len()
            && self.sizes.len() == n_cells
            && self.members.len() == n_cells * width
            && self.weights.len() == n_cells * width
            && self.wanted.len() == self.logged.n_columns();
        Error::unless(fits, "the arrays to impute do not fit one another")?;
        let members = &self.members[cells.start * width..cells.end * width];
        let known = members.iter().all(|&cell| cell == ABSENT || (cell as usize) < n_cells);
        Error::unless(known, "a tensor names a cell that does not exist")
    }

    fn gather(&self, cell: usize, Workspace { tensor, rates, genes, places }: &mut Workspace) {
        let width = self.options.shape.cells();
        let (members, weights) = (&self.members[cell * width..][..width], &self.weights[cell * width..][..width]);
        let entries = |member: u32| {
            let (columns, values) = if member == ABSENT { Default::default() } else { self.logged.row(member as _) };
            columns.iter().zip(values).map(|(&gene, &value)| (gene as usize, value))
        };

        rates.fill(0.0);
        for (&member, &weight) in members.iter().zip(weights) {
            entries(member).for_each(|(gene, value)| rates[gene] += if value > 0.0 { weight } else { 0.0 });
        }
        let least = self.options.min_detection.max(f32::MIN_POSITIVE);
        genes.resize(rates.len() + 1, 0);
        let mut count = 0;
        for (gene, &rate) in rates.iter().enumerate() {
            genes[count] = gene as u32; // Written always and kept sometimes, because a branch would be mispredicted.
            count += usize::from(rate >= least);
        }
        genes.truncate(count);

        // For the same reason, the genes that are left out all go to one spare place, which is then wiped.
        places.fill(count as u32);
        (0..).zip(&*genes).for_each(|(place, &gene)| places[gene as usize] = place);
        tensor.clear(count + 1);
        for (index, &member) in members.iter().enumerate() {
            entries(member).for_each(|(gene, value)| tensor.set(places[gene] as usize, index, value));
            tensor.set(count, index, 0.0);
        }
        vectorized!(|_simd| tensor.mark_zeros_missing(|index| members[index] != ABSENT));
    }

    fn complete(&self, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
        if self.options.tucker_threshold > 0.0 {
            tensor.denoise(self.options.tucker_threshold);
        }
        let outcome = self.options.completion.solve(tensor, monitor)?;
        if let Some(threshold) = self.options.smoothing.filter(|&threshold| threshold > 0.0) {
            tensor.truncate(threshold);
        }
        Ok(outcome)
    }

    /// Merges the cell's estimates with its measured values.
    fn read_fibre(&self, cell: usize, work: &Workspace, rows: &mut Rows) {
        let first = rows.columns.len();
        let mut push = |gene, value, filled| {
            rows.columns.push(gene);
            rows.values.push(value);
            rows.filled.push(filled);
        };
        let mut measured = self.logged.row(cell).0.iter().zip(&self.measured[self.logged.span(cell)]).peekable();
        for (place, &gene) in work.genes.iter().enumerate().filter(|&(_, &gene)| self.wanted[gene as usize]) {
            while let Some((&earlier, &value)) = measured.next_if(|&(&column, _)| column < gene) {
                push(earlier, value, false);
            }
            let estimate = || self.to_input_scale(cell, work.tensor.get(place, 0), work.rates[gene as usize]);
            match measured.next_if(|&(&column, _)| column == gene) {
                Some(_) if self.options.smoothing.is_some() => push(gene, estimate(), false),
                Some((_, &value)) => push(gene, value, false),
                None => Some(estimate()).filter(|&value| value > 0.0).into_iter().for_each(|v| push(gene, v, true)),
            }
        }
        measured.for_each(|(&gene, &value)| push(gene, value, false));
        rows.lengths.push((rows.columns.len() - first) as u32);
    }

    fn to_input_scale(&self, cell: usize, logged: f32, rate: f32) -> f32 {
        let linear = (logged.max(0.0).exp_m1() * rate.powf(self.options.shrinkage) * self.sizes[cell]).min(f32::MAX);
        self.options.log_base.map_or(linear, |base| linear.ln_1p() / base.ln())
    }
}
