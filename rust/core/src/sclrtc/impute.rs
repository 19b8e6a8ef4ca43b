//! Imputes cells one by one: gathers a cell's tensor, completes it, and reads off the cell's own fibre.

use std::f64::consts::LN_2;
use std::ops::Range;

use rayon::prelude::*;

use super::dropouts::{Dropouts, Member, Rule};
use super::scale::Scale;
use super::solvers::{Completion, Outcome, Solver};
use super::tensor::{Shape, Tensor};
use crate::numeric::elementary::exp_m1;
use crate::numeric::lanes::WIDTH;
use crate::numeric::simd::with_simd;
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::{Error, Result};

/// Marks an empty place in a tensor, as when a batch has fewer than K x P cells.
pub const ABSENT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub shape: Shape,
    pub rule: Rule,
    pub completion: Completion,
    /// Denoises the tensor by Tucker truncation before it is completed; zero does not.
    pub tucker_threshold: f64,
    /// Replaces measured values too, by the completed tensor's Tucker truncation at this threshold.
    pub smoothing: Option<f64>,
    pub scale: Scale,
}

/// The cells to impute are the first rows of `logged`. Any further rows serve only as their neighbours.
pub struct Imputer<'a> {
    /// As [`Scale::logged`] gives it. A stored zero takes no part in any tensor, and its entry is never changed.
    pub logged: Csr<'a>,
    /// Each row's detection limit.
    pub limits: &'a [f32],
    /// The entries of the cells to impute, as the input gave them.
    pub measured: &'a [f32],
    /// The size factor of each cell to impute.
    pub sizes: &'a [f32],
    /// The K x P rows of each cell's tensor, itself first.
    pub members: &'a [u32],
    /// Each member's weight in detection rates.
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
    dropouts: Dropouts,
    tensor: Tensor,
    /// Each gene's place in the tensor.
    places: Vec<u32>,
    /// For each gene of the tensor.
    estimates: Vec<f32>,
}

impl Imputer<'_> {
    /// The cells in order, in as many parts as the threads made of them.
    ///
    /// A cell's result depends on no other's, so ranges can be computed in any order, anywhere.
    pub fn impute(&self, cells: Range<usize>, monitor: &Monitor) -> Result<Vec<Rows>> {
        self.check(&cells)?;
        let genes = self.logged.n_columns();
        let workspace = || Workspace {
            dropouts: Dropouts::new(genes),
            tensor: Tensor::new(self.options.shape),
            places: vec![0; genes],
            estimates: Vec::new(),
        };
        let parts = cells.into_par_iter().try_fold(
            || (workspace(), Rows::default()),
            |(mut work, mut rows), cell| {
                monitor.check()?;
                with_simd!(|_simd| self.gather(cell, &mut work));
                rows.outcomes.push(self.complete(&mut work.tensor, monitor)?);
                with_simd!(|_simd| self.estimate(cell, &mut work));
                self.merge(cell, &work, &mut rows);
                monitor.advance(1);
                Ok((work, rows))
            },
        );
        parts.map(|part| part.map(|(_, rows)| rows)).collect()
    }

    fn check(&self, cells: &Range<usize>) -> Result<()> {
        let (n_rows, n_cells, width) = (self.logged.n_rows(), self.sizes.len(), self.options.shape.cells());
        let fits = width > 0
            && cells.start <= cells.end
            && cells.end <= n_cells
            && (1..=n_rows).contains(&n_cells)
            && self.limits.len() == n_rows
            && self.measured.len() == self.logged.span(n_cells - 1).end
            && self.members.len() == n_cells * width
            && self.weights.len() == n_cells * width
            && self.wanted.len() == self.logged.n_columns();
        Error::unless(fits, "the arrays to impute do not fit one another")?;
        let members = &self.members[cells.start * width..cells.end * width];
        let known = members.iter().all(|&row| row == ABSENT || (row as usize) < n_rows);
        Error::unless(known, "a tensor names a cell that does not exist")
    }

    #[inline(always)]
    fn gather(&self, cell: usize, Workspace { dropouts, tensor, places, .. }: &mut Workspace) {
        let width = self.options.shape.cells();
        let (rows, weights) = (&self.members[cell * width..][..width], &self.weights[cell * width..][..width]);
        let member = |(&row, &weight): (&u32, &f32)| {
            let (genes, logged) = if row == ABSENT { return Member::default() } else { self.logged.row(row as usize) };
            Member { genes, logged, weight, limit: self.limits[row as usize] }
        };
        if rows[0] == ABSENT {
            dropouts.genes.clear();
            return tensor.clear(0);
        }
        let members: Vec<_> = rows.iter().zip(weights).map(member).collect();
        dropouts.find(self.options.rule, self.options.smoothing.is_some(), members[0], &members[1..]);

        // To spare a branch, the genes that are left out all go to one extra place, which is then wiped.
        let spare = tensor.place(dropouts.genes.len());
        let places = &mut places[..];
        places.fill(spare as u32);
        dropouts.genes.iter().enumerate().for_each(|(at, &gene)| places[gene as usize] = tensor.place(at) as u32);
        tensor.clear(dropouts.genes.len() + 1);
        for (index, member) in members.iter().enumerate() {
            let entries = tensor.entries_of(index);
            for (&gene, &value) in member.genes.iter().zip(member.logged) {
                entries[places[gene as usize] as usize] = value;
            }
            entries[spare] = 0.0;
        }
        tensor.mark_zeros_missing(|index| rows[index] != ABSENT);
    }

    fn complete(&self, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
        if self.options.tucker_threshold > 0.0 {
            tensor.denoise(self.options.tucker_threshold);
        }
        let mut completion = self.options.completion;
        if let Solver::Admm { rho: Some(rho) } = &mut completion.solver {
            *rho /= LN_2; // A given ρ is meant for the paper's base 2.
        }
        let outcome = completion.solve(tensor, monitor)?;
        if let Some(threshold) = self.options.smoothing.filter(|&threshold| threshold > 0.0) {
            tensor.truncate(threshold);
        }
        Ok(outcome)
    }

    /// The fibre tells a gene's level had it been detected, which the chance of a dropout then discounts.
    #[inline(always)]
    fn estimate(&self, cell: usize, Workspace { dropouts, tensor, estimates, .. }: &mut Workspace) {
        let (scale, size) = (self.options.scale, self.sizes[cell]);
        let judged = self.options.rule.shrinkage > 0.0 && self.options.smoothing.is_none();
        let least = if judged { self.limits[cell] } else { 0.0 };
        estimates.resize(dropouts.genes.len(), 0.0);
        let tiles = estimates.chunks_mut(WIDTH).zip(dropouts.chances.chunks(WIDTH));
        for ((estimates, chances), (panel, _)) in tiles.zip(tensor.panels()) {
            for ((estimate, chance), &logged) in estimates.iter_mut().zip(chances).zip(&*panel[0]) {
                *estimate = scale.of_linear((exp_m1(logged).max(least) * chance * size).min(f32::MAX));
            }
        }
    }

    /// Adds the cell's row: its measured values, with the estimates among them.
    fn merge(&self, cell: usize, work: &Workspace, rows: &mut Rows) {
        let first = rows.columns.len();
        let mut push = |gene, value, filled| {
            rows.columns.push(gene);
            rows.values.push(value);
            rows.filled.push(filled);
        };
        let ((genes, logged), measured) = (self.logged.row(cell), &self.measured[self.logged.span(cell)]);
        let observed = |at: usize, estimate: f32| {
            let replaced = self.options.smoothing.is_some() && self.wanted[genes[at] as usize] && logged[at] > 0.0;
            if replaced { estimate } else { measured[at] }
        };
        let mut at = 0;
        for (&gene, &estimate) in work.dropouts.genes.iter().zip(&work.estimates) {
            while genes.get(at).is_some_and(|&earlier| earlier < gene) {
                push(genes[at], observed(at, 0.0), false);
                at += 1;
            }
            if genes.get(at) == Some(&gene) {
                push(gene, observed(at, estimate), false);
                at += 1;
            } else if estimate > 0.0 && self.wanted[gene as usize] {
                push(gene, estimate, true);
            }
        }
        (at..genes.len()).for_each(|at| push(genes[at], observed(at, 0.0), false));
        rows.lengths.push((rows.columns.len() - first) as u32);
    }
}
