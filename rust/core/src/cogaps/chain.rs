//! One Markov chain: it equilibrates, then samples, and can be stopped, stored and resumed at any moment.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::moves::Prior;
use super::normal::chi_square::chi_square;
use super::normal::likelihood::Conditional;
use super::normal::observations::{Data, Observations};
use super::options::{Options, Sampler, Schedule};
use super::posterior::{Estimate, Posterior, Scales, Snapshot};
use super::samplers::turn::{AtomLine, Turn};
use super::samplers::{blocks, queue};
use crate::numeric::panel::Panel;
use crate::numeric::random::Key;
use crate::runtime::Monitor;
use crate::{Error, Result};

const TRACE_POINTS_PER_PHASE: u64 = 250;
const GENES: usize = 0;
const CELLS: usize = 1;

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
    pub trace: Vec<TracePoint>,
    pub snapshots: Vec<Snapshot>,
    /// For the genes and the cells, if the queue sampled them.
    pub mean_queue_lengths: [Option<f64>; 2],
}

/// A checkpoint holds this and then, since format version 2, `Chain::deals_hands` and the length of a turn.
///
/// The layout is a stored format: a change needs a new format version and a migration.
#[derive(Serialize, Deserialize)]
struct State {
    round: u64,
    /// For the genes and the cells. A fixed side has none.
    lines: [Vec<AtomLine>; 2],
    posterior: Posterior,
    trace: Vec<TracePoint>,
    snapshots: Vec<Snapshot>,
}

pub struct Chain {
    options: Options,
    schedule: Schedule,
    observations: [Observations; 2],
    priors: [Prior; 2],
    /// Σ w D².
    weighted_squares: f64,
    /// The sums of the atoms, or the fixed values.
    factors: [Panel; 2],
    state: State,
    /// Format version 1 drew its random numbers one by one. Its chains go on so, and end where they would have ended.
    deals_hands: bool,
}

impl Chain {
    pub fn new(data: Data, options: Options, monitor: &Monitor) -> Result<Self> {
        let (n_genes, n_cells, k) = (data.matrix.n_columns(), data.matrix.n_rows(), options.n_patterns);
        options.check(n_genes, n_cells)?;
        let schedule = Schedule::new(&options, n_genes, n_cells);
        let rounds = schedule.rounds_per_phase();
        let problem = format!("a phase of this run has room for {rounds} snapshots: ask for fewer, or run longer");
        Error::unless(options.n_snapshots.iter().all(|&count| count <= rounds), &problem)?;
        let (mean, weighted_squares) = data.mean_and_weighted_squares()?;
        let (by_gene, by_cell) =
            rayon::join(|| Observations::by_gene(data, monitor), || Observations::by_cell(data, monitor));

        let sides = [(&options.genes, n_genes), (&options.cells, n_cells)];
        let lines = sides.map(|(side, n_rows)| {
            let height = if options.sampler == Sampler::Blocks { blocks::rows_per_block(k) } else { n_rows };
            let starts = (0..n_rows).step_by(height).filter(|_| side.fixed.is_none());
            starts.map(|start| AtomLine::new(height.min(n_rows - start), k)).collect()
        });
        let posterior = Posterior::new(n_genes, n_cells, k);
        Ok(Self {
            schedule,
            observations: [by_gene?, by_cell?],
            priors: sides.map(|(side, _)| Prior::new(side, k, mean)),
            weighted_squares,
            factors: sides.map(|(side, n_rows)| {
                side.fixed.as_ref().map_or_else(|| Panel::zeros(n_rows, k), |fixed| Panel::from_dense(fixed, k))
            }),
            state: State { round: 0, lines, posterior, trace: Vec::new(), snapshots: Vec::new() },
            options,
            deals_hands: true,
        })
    }

    /// Counted through both phases, like the monitor's units.
    pub fn sweeps_done(&self) -> u64 {
        self.schedule.sweeps(self.state.round).start
    }

    pub fn sweeps_per_turn(&self) -> u64 {
        self.schedule.sweeps_per_turn
    }

    pub fn is_finished(&self) -> bool {
        self.schedule.phase(self.state.round) >= 2
    }

    /// Runs to the end, or to the end of the round in which `time` runs out. Neither pausing nor being cancelled
    /// changes the chain.
    pub fn advance(&mut self, time: Duration, monitor: &Monitor) -> Result<()> {
        let start = Instant::now();
        while !self.is_finished() {
            let before = self.sweeps_done();
            self.take_turn(GENES, monitor)?;
            self.take_turn(CELLS, monitor)?;
            self.end_round(monitor)?;
            monitor.advance(self.sweeps_done() - before);
            if start.elapsed() >= time {
                break;
            }
        }
        Ok(())
    }

    pub fn fit(&self, monitor: &Monitor) -> Result<Fit> {
        Error::unless(self.is_finished(), "the chain has not finished")?;
        let State { lines, posterior, trace, snapshots, .. } = &self.state;
        let (genes, cells) = (posterior.genes(), posterior.cells());
        let means = [&genes, &cells].map(|estimate| Panel::from_dense(&estimate.mean, self.options.n_patterns));
        Ok(Fit {
            chi_square: self.chi_square(&means, monitor)?,
            genes,
            cells,
            top_shares: posterior.top_shares(),
            n_samples: posterior.n_samples,
            trace: trace.clone(),
            snapshots: snapshots.clone(),
            mean_queue_lengths: lines.each_ref().map(|lines| {
                lines.first().filter(|line| line.n_queues > 0).map(|line| line.n_queued as f64 / line.n_queues as f64)
            }),
        })
    }

    pub fn store(&self) -> Vec<u8> {
        postcard::to_stdvec(&(&self.state, self.deals_hands, self.schedule.sweeps_per_turn))
            .expect("the state is plain data")
    }

    /// Takes up what [`Self::store`] gave for the same data and options.
    pub fn restore(&mut self, stored: &[u8]) -> Result<()> {
        let bins = |state: &State| state.lines.iter().flatten().map(|line| line.atoms.n_bins()).collect::<Vec<_>>();
        let state = postcard::take_from_bytes(stored).ok().filter(|(state, _)| bins(state) == bins(&self.state));
        let (state, rest) = state.ok_or_else(|| Error::Invalid("the stored chain does not fit this run".into()))?;
        let (deals_hands, rest) = postcard::take_from_bytes(rest).unwrap_or((false, rest));
        (self.state, self.deals_hands) = (state, deals_hands);
        let [n_genes, n_cells] = self.factors.each_ref().map(Panel::n_rows);
        let unrecorded = Schedule::unrecorded(&self.options, n_genes, n_cells).sweeps_per_turn;
        self.schedule.sweeps_per_turn = postcard::from_bytes(rest).unwrap_or(unrecorded);
        for (lines, factor) in self.state.lines.iter().zip(&mut self.factors) {
            let mut start = 0;
            for AtomLine { atoms, .. } in lines {
                atoms.write_factor(factor.rows_mut(start..start + atoms.n_rows()));
                start += atoms.n_rows();
            }
        }
        Ok(())
    }

    fn take_turn(&mut self, side: usize, monitor: &Monitor) -> Result<()> {
        let [genes, cells] = &mut self.factors;
        let (factor, held) = if side == GENES { (genes, cells) } else { (cells, genes) };
        let (lines, round) = (&mut self.state.lines[side], self.state.round);
        if lines.iter().all(|line| line.rounds_done > round) {
            return Ok(());
        }
        let turn = Turn {
            conditional: Conditional::new(&self.observations[side], held),
            prior: self.priors[side],
            schedule: self.schedule,
            round,
            deals_hands: self.deals_hands,
            is_traced: self.schedule.is_among(round, TRACE_POINTS_PER_PHASE),
            key: Key::new(self.options.seed).child(side as u64).child(round),
            monitor,
        };
        match self.options.sampler {
            Sampler::Blocks => blocks::take_turn(&turn, lines, factor),
            Sampler::Queue => queue::take_turn(&turn, &mut lines[0], factor),
        }
    }

    fn end_round(&mut self, monitor: &Monitor) -> Result<()> {
        let (round, [genes, cells]) = (self.state.round, &self.factors);
        let (phase, iteration) = (self.schedule.phase(round), self.schedule.sweeps(round).end);
        if self.schedule.is_among(round, TRACE_POINTS_PER_PHASE) {
            let [atoms_genes, atoms_cells] =
                self.state.lines.each_ref().map(|lines| lines.iter().map(|line| line.atoms.count() as u64).sum());
            let chi_square = self.current_chi_square(monitor)?;
            self.state.trace.push(TracePoint { iteration, atoms_genes, atoms_cells, chi_square });
        }
        let is_fixed = self.state.lines.iter().any(Vec::is_empty);
        let scales = || if is_fixed { Scales::none(cells.width()) } else { Scales::of(cells) };
        if self.schedule.is_among(round, self.options.n_snapshots[phase]) {
            self.state.snapshots.push(scales().snapshot(iteration, genes, cells));
        }
        if phase == 1 {
            self.state.posterior.add(genes, cells, &scales());
        }
        self.state.round += 1;
        Ok(())
    }

    fn current_chi_square(&self, monitor: &Monitor) -> Result<f64> {
        let last_updated = self.state.lines.iter().rfind(|lines| !lines.is_empty()).into_iter().flatten();
        let explained: f64 = last_updated.map(|line| line.explained).sum();
        if self.options.sampler == Sampler::Queue && explained == 0.0 {
            return self.chi_square(&self.factors, monitor);
        }
        Ok(self.weighted_squares - explained)
    }

    fn chi_square(&self, [genes, cells]: &[Panel; 2], monitor: &Monitor) -> Result<f64> {
        chi_square(&self.observations[CELLS], cells, genes, monitor)
    }
}

#[cfg(test)]
mod tests;
