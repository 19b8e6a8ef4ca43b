//! The part of a chain that keeps the genes and the record, and ends each round.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::shard::{ShardFit, Summary};
use super::side::{CELLS, GENES, Plan, Seat, Side};
use crate::cogaps::normal::likelihood::Conditional;
use crate::cogaps::normal::observations::Totals;
use crate::cogaps::options::{Options, Sampler, Schedule, SideOptions};
use crate::cogaps::posterior::{Estimate, Scales, Snapshot, count_tops};
use crate::cogaps::samplers::blocks::{Table, rows_per_block};
use crate::numeric::panel::Panel;
use crate::runtime::Monitor;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TracePoint {
    /// Sweeps done, counted through both phases.
    pub iteration: u64,
    pub atoms_genes: u64,
    pub atoms_cells: u64,
    pub chi_square: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    pub genes: Estimate,
    pub cells: Estimate,
    /// Genes x patterns: the share of samples in which that pattern had the gene's largest weight.
    pub top_shares: Vec<f32>,
    /// Of the product of the means.
    pub chi_square: f64,
    pub n_samples: u64,
    pub sweeps_per_turn: u64,
    pub trace: Vec<TracePoint>,
    pub snapshots: Vec<Snapshot>,
    /// For the genes and the cells, if the queue sampled them.
    pub mean_queue_lengths: [Option<f64>; 2],
}

pub struct Lead {
    pub(super) options: Options,
    /// The cells of each shard.
    pub spans: Vec<Range<usize>>,
    pub(super) plan: Plan,
    pub(super) genes: Side,
    pub(super) record: Record,
    /// What shards that live apart have reported since the last step.
    pub(super) reported: (Vec<Summary>, Table),
}

/// This is part of a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// For each gene and pattern, the samples in which that was the gene's largest weight.
    top_counts: Vec<u32>,
    trace: Vec<TracePoint>,
    snapshots: Vec<Snapshot>,
}

impl Lead {
    pub fn new(n_cells: usize, n_genes: usize, options: &Options) -> Result<Self> {
        options.check(n_genes, n_cells)?;
        let Options { n_patterns: k, sampler, seed, n_snapshots, .. } = *options;
        let schedule = Schedule::new(options, n_genes, n_cells);
        let rounds = schedule.rounds_per_phase();
        let problem = format!("a phase of this run has room for {rounds} snapshots: ask for fewer, or run longer");
        Error::unless(n_snapshots.iter().all(|&count| count <= rounds), &problem)?;

        // Shards hold whole blocks. The queue has one line of atoms for all the cells.
        let n_shards = if sampler == Sampler::Blocks { options.n_shards } else { 1 };
        let height = n_cells.div_ceil(n_shards).max(1).next_multiple_of(rows_per_block(k));
        let plan = Plan {
            sampler,
            seed,
            schedule,
            n_snapshots,
            sides: [&options.genes, &options.cells].map(|side| SideOptions { fixed: None, ..*side }),
            totals: Totals::default(),
            deals_hands: true,
            round: 0,
            n_samples: 0,
            scales: Scales::none(k),
        };
        Ok(Self {
            options: options.clone(),
            spans: (0..n_cells).step_by(height).map(|start| start..n_cells.min(start + height)).collect(),
            plan,
            genes: Side::new(seat(options, GENES, 0..n_genes)),
            record: Record { top_counts: vec![0; n_genes * k], trace: Vec::new(), snapshots: Vec::new() },
            reported: Default::default(),
        })
    }

    /// Counted through both phases, like the monitor's units.
    pub fn sweeps_done(&self) -> u64 {
        self.plan.schedule.sweeps(self.plan.round).start
    }

    pub fn is_finished(&self) -> bool {
        self.plan.schedule.phase(self.plan.round) >= 2
    }

    pub(super) fn seat(&self, shard: usize) -> Seat {
        seat(&self.options, CELLS, self.spans[shard].clone())
    }

    /// The prior follows the scale of the data, so this must come before any turn.
    pub(super) fn set_totals(&mut self, of_shards: impl Iterator<Item = Totals>) -> Result<()> {
        self.plan.totals = Totals::of_all(of_shards)?;
        Ok(())
    }

    pub(super) fn is_turn_of_genes(&self) -> bool {
        !self.is_finished() && self.genes.is_behind(self.plan.round)
    }

    pub(super) fn take_turn(&mut self, shards: &[Conditional], monitor: &Monitor) -> Result<()> {
        self.genes.take_turn(&self.plan, shards, monitor)
    }

    pub(super) fn end_round(&mut self, shards: &[Summary], monitor: &Monitor) {
        let before = self.sweeps_done();
        let Self { plan, genes, record, .. } = self;
        let iteration = plan.schedule.sweeps(plan.round).end;
        if plan.is_traced() {
            let chi_square: Option<f64> = shards.iter().map(|shard| shard.chi_square).sum();
            record.trace.push(TracePoint {
                iteration,
                atoms_genes: genes.n_atoms(),
                atoms_cells: shards.iter().map(|shard| shard.n_atoms).sum(),
                chi_square: chi_square.unwrap_or_else(|| plan.totals.weighted_squares - genes.explained()),
            });
        }
        if !genes.is_fixed() && self.options.cells.fixed.is_none() {
            plan.scales = Scales::of(genes.factor.width(), shards.iter().map(|shard| &shard.largest_weights[..]));
        }
        if plan.is_snapshot() {
            let cells = shards.iter().flat_map(|shard| shard.snapshot.chunks_exact(genes.factor.width()));
            record.snapshots.push(plan.scales.snapshot(iteration, &genes.factor, cells));
        }
        if plan.schedule.phase(plan.round) == 1 {
            genes.progress.moments.add(&genes.factor, &plan.scales.genes);
            count_tops(&mut record.top_counts, &genes.factor, &plan.scales.genes);
            plan.n_samples += 1;
        }
        plan.round += 1;
        monitor.advance(self.sweeps_done() - before);
    }

    pub(super) fn gene_means(&self) -> Panel {
        Panel::from_dense(&self.genes.progress.moments.estimate().mean, self.options.n_patterns)
    }

    pub(super) fn fit(&self, shards: Vec<ShardFit>) -> Fit {
        let Plan { n_samples, schedule, .. } = self.plan;
        let Record { top_counts, trace, snapshots } = self.record.clone();
        Fit {
            genes: self.genes.progress.moments.estimate(),
            top_shares: top_counts.iter().map(|&count| count as f32 / n_samples as f32).collect(),
            chi_square: shards.iter().map(|shard| shard.chi_square).sum(),
            n_samples,
            sweeps_per_turn: schedule.sweeps_per_turn,
            trace,
            snapshots,
            mean_queue_lengths: [self.genes.mean_queue_length(), shards[0].mean_queue_length],
            cells: Estimate::stacked(shards.into_iter().map(|shard| shard.cells)),
        }
    }
}

fn seat(options: &Options, side: usize, rows: Range<usize>) -> Seat {
    let Options { n_patterns, sampler, .. } = *options;
    let fixed = [&options.genes, &options.cells][side].fixed.as_ref();
    let fixed = fixed.map(|fixed| fixed[rows.start * n_patterns..rows.end * n_patterns].to_vec());
    Seat { side, first_row: rows.start, n_rows: rows.len(), n_patterns, sampler, fixed }
}
