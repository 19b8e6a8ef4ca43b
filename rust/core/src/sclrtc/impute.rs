//! Imputes cells one by one: screens a cell's neighbours, and estimates its expression from those that remain.

use std::f64::consts::LN_2;
use std::ops::Range;

use rayon::prelude::*;

use super::cells::{Cell, Neighborhoods};
use super::denoise::{Doubt, Posterior, Priors};
use super::dropouts::{Dropouts, Rule};
use super::kinship::Kinship;
use super::solvers::{Completion, Outcome, Solver};
use super::tensor::{Shape, Tensor};
use crate::numeric::elementary::exp_m1;
use crate::numeric::simd::with_simd;
use crate::runtime::Monitor;
use crate::{Error, Result};

/// A neighbour with less weight is dropped.
const LEAST_WEIGHT: f32 = 0.02;
/// The reweighted solver learns how the cells of a tensor relate from at most this many genes.
const SAMPLED_GENES: usize = 255;
/// Denoising leaves a zero as it is where it expects fewer molecules than this.
const FAINTEST: f32 = 1e-3;

/// What to estimate. The tables have a row of genes for each batch.
#[derive(Clone, Copy, Debug)]
pub enum Estimate<'a> {
    /// The zeros that are likely dropouts.
    Dropouts(Rule),
    /// Every zero of the `usable` genes, as in the paper.
    Zeros { usable: &'a [bool] },
    /// Every value. Each batch has three rows of `priors`, one for each field of [`Priors`].
    Expression { priors: &'a [f32], with_sds: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub shape: Shape,
    pub completion: Completion,
    /// Denoises the tensor by Tucker truncation before it is completed; zero does not.
    pub tucker_threshold: f64,
}

pub struct Imputer<'a> {
    pub neighborhoods: Neighborhoods<'a>,
    /// The batch of each cell to impute.
    pub batches: &'a [u32],
    /// For each batch, whether one molecule gives many counts, as with reads.
    pub amplified: &'a [bool],
    /// Which genes may change.
    pub wanted: &'a [bool],
    pub estimate: Estimate<'a>,
    pub options: Options,
}

/// Imputed cells as sparse rows. Every entry of the input has its place among them.
#[derive(Debug, Default, PartialEq)]
pub struct Rows {
    pub lengths: Vec<u32>,
    pub outcomes: Vec<Outcome>,
    /// Whether each cell was left as it is, for want of a neighbour that could share its rates.
    pub alone: Vec<bool>,
    pub columns: Vec<u32>,
    pub values: Vec<f32>,
    /// Whether each entry was a zero of the input.
    pub filled: Vec<bool>,
    /// Empty unless they were asked for.
    pub sds: Vec<f32>,
}

impl Rows {
    /// Adds the measured and the filled entries of one cell, in the order of their genes.
    fn merge(&mut self, measured: (&[u32], &[f32]), filled: (&[u32], &[f32])) {
        let (start, end) = (self.columns.len(), self.columns.len() + measured.0.len() + filled.0.len());
        self.columns.resize(end, 0);
        self.values.resize(end, 0.0);
        self.filled.resize(end, false);
        let gene = |genes: &[u32], at: usize| genes.get(at).copied().unwrap_or(u32::MAX);
        let mut next = [0, 0];
        let entries = self.columns[start..].iter_mut().zip(&mut self.values[start..]).zip(&mut self.filled[start..]);
        for ((column, value), is_filled) in entries {
            let genes = [gene(measured.0, next[0]), gene(filled.0, next[1])];
            *is_filled = genes[1] < genes[0];
            *column = genes[0].min(genes[1]);
            *value = [measured.1, filled.1][usize::from(*is_filled)][if *is_filled { next[1] } else { next[0] }];
            next = [next[0] + usize::from(!*is_filled), next[1] + usize::from(*is_filled)];
        }
    }

    #[inline(always)]
    fn push(&mut self, gene: u32, value: f32, filled: bool) {
        self.columns.push(gene);
        self.values.push(value.min(f32::MAX));
        self.filled.push(filled);
    }
}

/// The buffers that one cell after another reuses.
struct Workspace {
    kinship: Kinship,
    dropouts: Dropouts,
    posterior: Posterior,
    tensor: Tensor,
    /// The genes of the tensor, in its order.
    genes: Vec<u32>,
    /// For every gene, whether the cell has it. All are false between cells.
    is_observed: Vec<bool>,
}

impl Imputer<'_> {
    /// The cells in order, in as many parts as the threads made of them.
    ///
    /// A cell's result depends on no other's, so ranges can be computed in any order, anywhere.
    pub fn impute(&self, cells: Range<usize>, monitor: &Monitor) -> Result<Vec<Rows>> {
        self.check(&cells)?;
        let n_genes = self.wanted.len();
        let workspace = || Workspace {
            kinship: Kinship::new(n_genes),
            dropouts: Dropouts::new(n_genes),
            posterior: Posterior::default(),
            tensor: Tensor::new(self.options.shape),
            genes: Vec::new(),
            is_observed: vec![false; n_genes],
        };
        let parts = cells.into_par_iter().with_min_len(8).try_fold(
            || (workspace(), Rows::default()),
            |(mut work, mut rows), cell| {
                monitor.check()?;
                self.impute_cell(cell, &mut work, &mut rows, monitor)?;
                monitor.advance(1);
                Ok((work, rows))
            },
        );
        parts.map(|part| part.map(|(_, rows)| rows)).collect()
    }

    fn check(&self, cells: &Range<usize>) -> Result<()> {
        let (n_cells, n_genes) = (self.neighborhoods.n_cells(), self.neighborhoods.cells.rows.n_columns());
        let n_batches = match self.estimate {
            Estimate::Dropouts(_) => usize::MAX,
            Estimate::Zeros { usable } => usable.len() / n_genes.max(1),
            Estimate::Expression { priors, .. } => priors.len() / (3 * n_genes).max(1),
        };
        let fits = (self.neighborhoods.width == self.options.shape.cells()
            || !matches!(self.estimate, Estimate::Zeros { .. }))
            && self.options.shape.cells() > 0
            && self.batches.len() == n_cells
            && self
                .batches
                .get(cells.clone())
                .is_some_and(|some| some.iter().all(|&batch| (batch as usize) < n_batches.min(self.amplified.len())))
            && self.wanted.len() == n_genes;
        Error::unless(fits, "the arrays to impute do not fit one another")
    }

    fn impute_cell(&self, cell: usize, work: &mut Workspace, rows: &mut Rows, monitor: &Monitor) -> Result<()> {
        let (own, mut neighbors) = (self.neighborhoods.cells.get(cell), self.neighborhoods.of(cell));
        let (first, n_genes, batch) = (rows.columns.len(), self.wanted.len(), self.batches[cell] as usize);
        let mut doubt = Doubt::None;
        if !matches!(self.estimate, Estimate::Zeros { .. }) {
            let is_denoising = matches!(self.estimate, Estimate::Expression { .. });
            match with_simd!(|_simd| work.kinship.screen(&own, &neighbors, self.amplified[batch])) {
                Some(apart) if is_denoising && apart.kin.is_empty() && !apart.is_certain => doubt = Doubt::OfNeighbors,
                Some(apart) => (neighbors, doubt) = (apart.kin, Doubt::OfBatch),
                None => {}
            }
            neighbors.retain(|cell| cell.weight >= LEAST_WEIGHT);
        }
        let is_alone = neighbors.iter().all(|cell| cell.genes.is_empty());
        let mut outcome = Outcome { steps: 0, converged: true };
        match self.estimate {
            Estimate::Expression { priors, with_sds } => {
                let [means, between_neighborhoods, between_cells] =
                    [0, 1, 2].map(|row| &priors[(3 * batch + row) * n_genes..][..n_genes]);
                let priors =
                    Priors { means, between_neighborhoods, between_cells, is_amplified: self.amplified[batch] };
                if !is_alone {
                    with_simd!(|_simd| work.posterior.estimate(priors, &own, &neighbors, doubt));
                }
                self.add_denoised(&own, (!is_alone).then_some(&work.posterior), with_sds, rows);
            }
            _ if is_alone => rows.merge((own.genes, own.values), (&[], &[])),
            Estimate::Zeros { usable } => {
                with_simd!(|_simd| work.dropouts.take_all(&own, &neighbors, &usable[batch * n_genes..][..n_genes]));
                outcome = self.fill(&own, &neighbors, work, rows, monitor)?;
            }
            Estimate::Dropouts(rule) => {
                with_simd!(|_simd| work.dropouts.judge(rule, &neighbors, self.amplified[batch]));
                // A rate needs many cells, but a level only the closest.
                neighbors.sort_by(|a, b| b.weight.total_cmp(&a.weight));
                neighbors.resize(self.options.shape.cells() - 1, Cell::default());
                outcome = self.fill(&own, &neighbors, work, rows, monitor)?;
            }
        }
        rows.lengths.push((rows.columns.len() - first) as u32);
        rows.outcomes.push(outcome);
        rows.alone.push(is_alone);
        Ok(())
    }

    /// Completes the cell's tensor, and adds its row: the measured values, with the filled ones among them.
    fn fill(
        &self,
        own: &Cell,
        neighbors: &[Cell],
        work: &mut Workspace,
        rows: &mut Rows,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let Workspace { dropouts, tensor, genes, is_observed, .. } = work;
        own.genes.iter().for_each(|&gene| is_observed[gene as usize] = true);
        // A sample of the genes shows how the cells relate. Of the others, only the cell's zeros need completing.
        let stride = match self.options.completion.solver {
            Solver::Admm { .. } => 1,
            Solver::Reweighted => dropouts.genes.len().div_ceil(SAMPLED_GENES).max(1),
        };
        genes.clear();
        genes.extend(dropouts.genes.iter().step_by(stride));
        let n_sampled = genes.len();
        for group in dropouts.genes.chunks(stride) {
            for &gene in &group[1..] {
                genes.push(gene);
                genes.truncate(genes.len() - usize::from(is_observed[gene as usize]));
            }
        }
        with_simd!(|_simd| tensor.gather(genes, n_sampled, is_observed.len(), own, neighbors));
        let outcome = self.complete(tensor, monitor)?;
        with_simd!(|_simd| tensor.map_first_cell(
            #[inline(always)]
            |logged| exp_m1(logged).max(0.0)
        ));

        // Each estimate is written always and kept sometimes, because a branch would be mispredicted.
        let (mut count, Dropouts { genes, shares, least_level, .. }) = (0, dropouts);
        for at in 0..genes.len() {
            let gene = genes[at];
            let estimate = tensor.in_first_cell(gene).max(*least_level) * shares[at] * own.size;
            (genes[count], shares[count]) = (gene, estimate.min(f32::MAX));
            count += usize::from((estimate > 0.0) & self.wanted[gene as usize] & !is_observed[gene as usize]);
        }
        rows.merge((own.genes, own.values), (&genes[..count], &shares[..count]));
        own.genes.iter().for_each(|&gene| is_observed[gene as usize] = false);
        Ok(outcome)
    }

    fn complete(&self, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
        if self.options.tucker_threshold > 0.0 {
            tensor.denoise(self.options.tucker_threshold);
        }
        let mut completion = self.options.completion;
        if let Solver::Admm { rho: Some(rho) } = &mut completion.solver {
            *rho /= LN_2; // A given ρ is meant for the paper's base 2.
        }
        completion.solve(tensor, monitor)
    }

    /// Adds the cell's row. A value that keeps its measurement has the SD of a count.
    fn add_denoised(&self, own: &Cell, posterior: Option<&Posterior>, with_sds: bool, rows: &mut Rows) {
        let mut measured = own.genes.iter().zip(own.values).peekable();
        for (gene, &is_wanted) in self.wanted.iter().enumerate() {
            let value = measured.next_if(|&(&next, _)| next as usize == gene).map(|(_, &value)| value);
            let (estimate, sd) = match (posterior.filter(|_| is_wanted), value) {
                (Some(found), _) if value.is_some() || found.levels[gene] * own.exposure >= FAINTEST => {
                    ((found.levels[gene] * own.size).max(f32::MIN_POSITIVE), found.sds[gene] * own.size)
                }
                (_, Some(value)) => (value, value.sqrt() * (own.size / own.exposure).sqrt()),
                _ => continue,
            };
            rows.push(gene as u32, estimate, value.is_none());
            if with_sds {
                rows.sds.push(sd.min(f32::MAX));
            }
        }
    }
}
