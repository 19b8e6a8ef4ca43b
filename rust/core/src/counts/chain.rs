//! One fit: it searches for the patterns, settles, and then refits resampled cells to see how far the patterns move.
//! It can be stopped, stored and resumed after any stage.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::ascent::{Ascent, CellPrior, Factors};
use super::batches::Batches;
use super::births::add_patterns;
use super::observations::Observations;
use super::pruning::Losses;
use super::residuals::Residuals;
use super::splits::{FirstGuess, split_patterns};
use crate::numeric::linalg::Eigen;
use crate::numeric::panel::Panel;
use crate::numeric::random::{Key, Stream};
use crate::numeric::ranks::{median, nth_largest};
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::{Error, Result};

/// The patterns beyond those asked for, at the start and between the rounds of the search.
const SPARE_AT_START: usize = 2;
const SPARE_BETWEEN_ROUNDS: usize = 3;
/// The rounds before the last, with one more for every so many patterns.
const MIN_ROUNDS: usize = 3;
const PATTERNS_PER_ROUND: usize = 12;
const BIRTHS_PER_ROUND: usize = 8;
const SPLITS_PER_ROUND: usize = 12;
/// The shapes of the cells' prior at first. A sparse one from the start would hold cells where they began.
const STARTING_SHAPE: f32 = 0.6;
const SEARCHING_SHAPE: f32 = 0.4;
/// The SD of the logarithm of a shape among the refits. The data say little of how pure the purest cells are.
const SHAPE_DOUBT: f32 = 0.4;
const STEPS_AT_START: usize = 40;
const STEPS_BEFORE_DROPS: usize = 40;
const STEPS_AFTER_DROP: usize = 4;
/// No steps follow the drop of a pattern with less than this share of the loss that it needed to stay.
const SLIGHT_LOSS: f32 = 0.5;
/// The last few drops are close calls, so the fit catches up before each.
const STEPS_AFTER_CLOSE_DROP: usize = 20;
const STEPS_OF_REFIT: usize = 20;
/// A fit has settled once a stage moves no pattern's cell weights by this share of their norm.
const TOLERANCE: f32 = 0.03;
const STEPS_PER_STAGE: u64 = 20;

#[derive(Clone, Debug)]
pub struct Options {
    pub n_patterns: usize,
    /// The most steps that settling may take. With none, the chain has nothing to do, and is finished from the start.
    pub max_steps: u64,
    /// How many times to refit resampled cells.
    pub n_refits: usize,
    /// Hold the gene weights at these values (genes x patterns), and learn only the cells' and the batches' effects.
    pub fixed_genes: Option<Vec<f32>>,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Stage {
    Start,
    Search { round: usize },
    LastRound,
    Settle,
    Refit,
    Finished,
}

/// All that a checkpoint holds. Its layout is a stored format: a change needs a new format version and a migration.
#[derive(Clone, Serialize, Deserialize)]
struct State {
    stage: Stage,
    stages_done: u64,
    factors: Factors,
    /// The steps of settling so far, and the deviance after them.
    trace: Vec<(u64, f64)>,
    is_settled: bool,
    maps: Vec<Vec<f32>>,
    /// What was lost with the last pattern to be dropped.
    runner_up: Option<f32>,
    margins: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    /// Cells x patterns. A pattern's scale is arbitrary, unless the genes were fixed.
    pub cells: Vec<f32>,
    /// For each refit, the patterns x patterns matrix that best turns the gene weights into that refit's.
    pub maps: Vec<Vec<f32>>,
    /// What would be lost with each pattern, over what was lost with the best that was dropped. Empty without a search.
    pub margins: Vec<f32>,
    pub trace: Vec<(u64, f64)>,
    pub is_settled: bool,
}

pub struct Chain {
    data: Observations,
    options: Options,
    state: State,
}

impl Chain {
    /// What the monitor counts up to. How long a fit will take is not known, so each stage has a rough share.
    pub const UNITS: u64 = 100;

    /// `counts` is cells x genes.
    pub fn new(counts: Csr, influence: &[f32], batches: Batches, options: Options) -> Result<Self> {
        let (k, data) = (options.n_patterns, Observations::new(counts, influence, batches)?);
        Error::unless(k > 0 && !data.genes.is_empty(), "a fit needs a pattern, and a gene with influence")?;
        let width = if options.fixed_genes.is_some() || options.max_steps == 0 { k } else { k + SPARE_AT_START };
        let mut factors = Factors::random(&data, width, &mut Key::new(options.seed).stream());
        if let Some(fixed) = &options.fixed_genes {
            Error::unless(fixed.len() == influence.len() * k, "the fixed factor does not match the data")?;
            factors.genes =
                Panel::from_fn(data.genes.len(), k, |i, j| fixed[data.genes[i] * k + j] * influence[data.genes[i]]);
        }
        let stage = match (options.max_steps, &options.fixed_genes) {
            (0, _) => Stage::Finished,
            (_, Some(_)) => Stage::Settle,
            (_, None) => Stage::Start,
        };
        let state = State {
            stage,
            stages_done: 0,
            factors,
            trace: Vec::new(),
            is_settled: stage == Stage::Finished,
            maps: Vec::new(),
            runner_up: None,
            margins: Vec::new(),
        };
        Ok(Self { data, options, state })
    }

    pub fn units_done(&self) -> u64 {
        match self.state.stage {
            Stage::Start => 0,
            Stage::Search { round } => 5 + 10 * round.min(4) as u64,
            Stage::LastRound => 50,
            Stage::Settle => 55 + self.state.trace.len().min(15) as u64,
            Stage::Refit => 70 + (30 * self.state.maps.len() / self.options.n_refits) as u64,
            Stage::Finished => Self::UNITS,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.state.stage == Stage::Finished
    }

    /// Runs to the end, or to the end of the stage in which `time` runs out. Neither pausing nor being cancelled
    /// changes the fit.
    pub fn advance(&mut self, time: Duration, monitor: &Monitor) -> Result<()> {
        let start = Instant::now();
        while !self.is_finished() {
            let (before, mut next) = (self.units_done(), self.state.clone());
            self.take_stage(&mut next, monitor)?;
            self.state = next;
            monitor.advance(self.units_done() - before);
            if start.elapsed() >= time {
                break;
            }
        }
        if self.is_finished() {
            self.data.clear(); // Fitting every gene comes next, and needs the room.
        }
        Ok(())
    }

    pub fn found(&self) -> Result<Found> {
        Error::unless(self.is_finished(), "the chain has not finished")?;
        let State { factors, trace, is_settled, maps, margins, .. } = self.state.clone();
        Ok(Found { cells: factors.cells.to_dense(), maps, margins, trace, is_settled })
    }

    pub fn store(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.state).expect("the state is plain data")
    }

    /// Takes up what [`Self::store`] gave for the same data and options.
    pub fn restore(&mut self, stored: &[u8]) -> Result<()> {
        let shape =
            |State { factors, .. }: &State| (factors.cells.n_rows(), factors.genes.n_rows(), factors.effects.width());
        let state = postcard::from_bytes(stored).ok().filter(|state| shape(state) == shape(&self.state));
        self.state = state.ok_or_else(|| Error::Invalid("the stored chain does not fit this run".into()))?;
        Ok(())
    }

    fn take_stage(&self, state: &mut State, monitor: &Monitor) -> Result<()> {
        let holds_genes = self.options.fixed_genes.is_some();
        let ascent = Ascent {
            data: &self.data,
            cell_prior: CellPrior::Same(SEARCHING_SHAPE),
            repeats: None,
            holds_genes,
            monitor,
        };
        state.stages_done += 1;
        let stream = &mut Key::new(self.options.seed).child(state.stages_done).stream();
        state.stage = match state.stage {
            Stage::Start => {
                Ascent { cell_prior: CellPrior::Same(STARTING_SHAPE), ..ascent }.run(
                    &mut state.factors,
                    STEPS_AT_START,
                    true,
                )?;
                Stage::Search { round: 0 }
            }
            Stage::Search { round } => {
                if round % 3 == 1 {
                    split_patterns(&self.data, &mut state.factors, SPLITS_PER_ROUND, FirstGuess::ByShare, monitor)?;
                } else {
                    add_patterns(&self.data, &mut state.factors, BIRTHS_PER_ROUND, stream, monitor)?;
                }
                self.compete(&ascent, &mut state.factors, self.options.n_patterns + SPARE_BETWEEN_ROUNDS)?;
                let n_rounds = MIN_ROUNDS + self.options.n_patterns / PATTERNS_PER_ROUND;
                if round + 1 < n_rounds { Stage::Search { round: round + 1 } } else { Stage::LastRound }
            }
            Stage::LastRound => {
                split_patterns(&self.data, &mut state.factors, SPLITS_PER_ROUND, FirstGuess::Random(stream), monitor)?;
                state.runner_up = self.compete(&ascent, &mut state.factors, self.options.n_patterns)?;
                Stage::Settle
            }
            Stage::Settle => self.settle(&ascent, state)?,
            Stage::Refit => {
                state.maps.push(self.refit(&ascent, &state.factors, stream)?);
                if state.maps.len() < self.options.n_refits { Stage::Refit } else { Stage::Finished }
            }
            Stage::Finished => Stage::Finished,
        };
        if let (Stage::Finished, Some(runner_up)) = (state.stage, state.runner_up) {
            let losses = Losses::new(&state.factors, &Residuals::gene_variances(&self.data, &state.factors)).losses;
            state.margins = losses.iter().map(|loss| loss / runner_up.max(f32::MIN_POSITIVE)).collect();
        }
        Ok(())
    }

    /// Lets new patterns compete with the old, and keeps the `kept` that would be missed most. Returns the last loss.
    fn compete(&self, ascent: &Ascent, factors: &mut Factors, kept: usize) -> Result<Option<f32>> {
        ascent.run(factors, STEPS_BEFORE_DROPS, true)?;
        let (variances, mut lost) = (Residuals::gene_variances(&self.data, factors), None);
        while factors.n_patterns() > kept {
            let losses = Losses::new(factors, &variances);
            let (needed, least) = (nth_largest(losses.losses.iter().copied(), kept), losses.drop_least(factors));
            lost = Some(least);
            if factors.n_patterns() < self.options.n_patterns + SPARE_BETWEEN_ROUNDS {
                ascent.run(factors, STEPS_AFTER_CLOSE_DROP, true)?;
            } else if least > SLIGHT_LOSS * needed {
                ascent.run(factors, STEPS_AFTER_DROP, false)?;
            }
        }
        Ok(lost)
    }

    fn settle(&self, ascent: &Ascent, state: &mut State) -> Result<Stage> {
        let done = state.trace.last().map_or(0, |point| point.0);
        let (n_steps, before) = (STEPS_PER_STAGE.min(self.options.max_steps - done), state.factors.shares());
        let shapes = self.suited_shapes(&state.factors);
        Ascent { cell_prior: CellPrior::ByPattern(&shapes), ..*ascent }.run(
            &mut state.factors,
            n_steps as usize,
            true,
        )?;
        state.trace.push((done + n_steps, state.factors.deviance(&self.data)));
        let after = state.factors.shares();
        let change = |k: usize| {
            let moved: f32 = before.column(k).zip(after.column(k)).map(|(a, b)| (a - b).powi(2)).sum();
            (moved / after.column(k).map(|x| x * x).sum::<f32>().max(1.0)).sqrt()
        };
        state.is_settled = n_steps == STEPS_PER_STAGE && (0..after.width()).all(|k| change(k) < TOLERANCE);
        Ok(match (state.is_settled || done + n_steps == self.options.max_steps, self.options.n_refits) {
            (false, _) => Stage::Settle,
            (true, 1..) if !ascent.holds_genes => Stage::Refit,
            (true, _) => Stage::Finished,
        })
    }

    /// The cells' prior that suits their shares.
    ///
    /// The variational steps are sparser than their prior, so it is raised by as much as leaves the patterns unbiased
    /// on data drawn from the model. It is kept slight beside a cell's counts, or it would make shallow cells alike.
    fn suited_shapes(&self, factors: &Factors) -> Vec<f32> {
        let learned: Vec<f32> = factors.share_shapes().iter().map(|shape| 1.2 * shape.clamp(0.0, 1.5)).collect();
        let depth = median(self.data.depths.iter().copied());
        let kept = (0.01 * depth / learned.iter().sum::<f32>()).min(1.0);
        learned.iter().map(|shape| 0.25 + kept * shape).collect()
    }

    /// Refits half of the cells, each counted twice, under another prior. That varies as a bootstrap does, at half the
    /// cost. Returns the linear map from the fit's patterns to the refit's.
    fn refit(&self, ascent: &Ascent, factors: &Factors, stream: &mut Stream) -> Result<Vec<f32>> {
        let repeats: Vec<f32> = self.data.depths.iter().map(|_| 2.0 * stream.below(2) as f32).collect();
        let shapes: Vec<f32> = self
            .suited_shapes(factors)
            .iter()
            .map(|x| x + x.min(0.8) * (SHAPE_DOUBT * stream.normal()).exp_m1())
            .collect();
        let (cell_prior, mut refitted) = (CellPrior::ByPattern(&shapes), factors.clone());
        Ascent { repeats: Some(&repeats), cell_prior, ..*ascent }.run(&mut refitted, STEPS_OF_REFIT, false)?;
        let (genes, weight) = (&factors.genes, |gene: usize| factors.priors[gene].level.recip());
        let eigen = Eigen::new(&genes.cross(genes, weight).widened());
        let floor = 1e-5 * eigen.largest();
        let inverse = Panel::from_dense(&eigen.map(|value| (value + floor).recip()), genes.width());
        let moved = Panel::from_fn(genes.n_rows(), genes.width(), |i, j| refitted.genes.row(i)[j] - genes.row(i)[j]);
        let change = inverse.times(&genes.cross(&moved, weight));
        Ok(Panel::from_fn(genes.width(), genes.width(), |i, j| f32::from(i == j) + change.row(i)[j]).to_dense())
    }
}
