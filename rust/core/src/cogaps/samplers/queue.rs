//! The `queue` sampler: the paper's asynchronous updates.
//!
//! One thread draws proposals until one depends on how an earlier one turns out. Those queued are then evaluated in
//! parallel, which only reads, so it needs no locks, and their outcomes are applied in order. Each proposal has its
//! own random stream, so the chain is the one that taking them one at a time would give.

use std::cell::RefCell;

use rayon::prelude::*;

use super::conflicts::Claims;
use super::turn::{AtomLine, Turn};
use crate::Result;
use crate::cogaps::atoms::Element;
use crate::cogaps::moves::{Kind, Outcome, Proposal, proposals_in_sweep};
use crate::cogaps::normal::likelihood::{Conditional, Likelihood, Tally};
use crate::numeric::panel::{Panel, dot};
use crate::numeric::random::{Key, Stream};
use crate::numeric::simd::vectorized;

/// A task with fewer entries to visit than this takes less time than handing it to another thread.
/// Tests split every queue, however small.
const MIN_ENTRIES_PER_TASK: usize = if cfg!(test) { 1 } else { 3000 };

pub fn take_turn(turn: &Turn, line: &mut AtomLine, factor: &mut Panel) -> Result<()> {
    // Work on a copy, so that a cancelled turn leaves no trace.
    let mut queue = Queue::new(turn, line.clone(), factor.clone())?;
    for (sweep, temperature) in turn.temperatures().enumerate() {
        queue.sweep(turn.key.child(sweep as u64), temperature)?;
    }
    (*line, *factor) = (queue.line, queue.factor);
    line.rounds_done += 1;
    Ok(())
}

struct Queue<'a> {
    turn: &'a Turn<'a>,
    line: AtomLine,
    factor: Panel,
    /// Each row's b.
    projections: Panel,
    claims: Claims,
    waiting: Vec<Waiting>,
}

struct Waiting {
    proposal: Proposal,
    stream: Stream,
    outcome: Outcome,
}

impl<'a> Queue<'a> {
    fn new(turn: &'a Turn, line: AtomLine, factor: Panel) -> Result<Self> {
        let mut projections = Panel::zeros(factor.n_rows(), factor.width());
        let rows = projections.padded_mut().par_chunks_mut(factor.stride()).enumerate();
        rows.with_min_len(items_per_task(&turn.conditional)).try_for_each(|(row, out)| {
            turn.conditional.projection(row, out);
            turn.monitor.check()
        })?;
        Ok(Self { turn, line, claims: Claims::new(factor.n_rows()), factor, projections, waiting: Vec::new() })
    }

    fn sweep(&mut self, key: Key, temperature: f32) -> Result<()> {
        for index in 0..proposals_in_sweep(&self.line.atoms, &mut key.stream()) {
            // An empty queue takes any proposal, so this repeats at most once.
            while !self.try_to_queue(key.child(index).stream()) {
                self.flush(temperature)?;
            }
        }
        self.flush(temperature)?;
        self.line.atoms.compact();
        self.line.atoms.write_factor(self.factor.padded_mut());
        Ok(())
    }

    fn try_to_queue(&mut self, mut stream: Stream) -> bool {
        let (atoms, bits) = (&mut self.line.atoms, stream.bits());
        let Some(kind) = self.claims.settled(atoms, |count| Kind::choose(bits, count, atoms, &self.turn.prior)) else {
            return false;
        };
        let proposal = Proposal::draw(kind, bits, atoms, &mut stream);
        if !self.claims.try_to_claim(proposal, atoms) {
            return false;
        }
        if let Proposal::Birth { position, .. } = proposal {
            atoms.reserve(position);
        }
        self.waiting.push(Waiting { proposal, stream, outcome: Outcome::Unchanged });
        true
    }

    fn flush(&mut self, temperature: f32) -> Result<()> {
        let (turn, atoms) = (self.turn, &self.line.atoms);
        let (factor, projections) = (&self.factor, &self.projections);
        self.waiting.par_chunks_mut(items_per_task(&turn.conditional)).for_each(|waiting| {
            GRAM_ROW.with_borrow_mut(|gram_row| {
                if gram_row.width() != factor.width() {
                    *gram_row = Panel::zeros(1, factor.width());
                }
                let gram_row = gram_row.padded_mut();
                let mut data = Fresh { conditional: &turn.conditional, factor, projections, temperature, gram_row };
                for Waiting { proposal, stream, outcome } in waiting {
                    *outcome = proposal.evaluate(atoms, &turn.prior, &mut data, stream);
                }
            });
        });
        self.line.n_queues += u64::from(!self.waiting.is_empty());
        self.line.n_queued += self.waiting.len() as u64;
        for Waiting { outcome, .. } in self.waiting.drain(..) {
            outcome.apply(&mut self.line.atoms, &mut self.factor);
        }
        self.claims.clear();
        turn.monitor.check()
    }
}

fn items_per_task(conditional: &Conditional) -> usize {
    MIN_ENTRIES_PER_TASK.div_ceil(conditional.observations.n_entries() / conditional.observations.n_rows() + 30)
}

impl Tally for Panel {
    fn add(&mut self, Element { row, pattern }: Element, delta: f32) {
        self.row_mut(row)[pattern] += delta;
    }
}

thread_local! {
    static GRAM_ROW: RefCell<Panel> = RefCell::new(Panel::zeros(1, 1));
}

/// The likelihood, summed afresh over a row's stored entries at each use.
struct Fresh<'a> {
    conditional: &'a Conditional<'a>,
    factor: &'a Panel,
    projections: &'a Panel,
    temperature: f32,
    gram_row: &'a mut [f32],
}

impl Likelihood for Fresh<'_> {
    fn temperature(&self) -> f32 {
        self.temperature
    }

    fn is_blind_to(&self, pattern: usize) -> bool {
        self.conditional.is_blind_to(pattern)
    }

    fn moments(&mut self, Element { row, pattern }: Element, other: usize) -> (f32, f32, f32) {
        vectorized(
            #[inline(always)]
            || {
                self.conditional.gram_row(row, pattern, self.gram_row);
                let residual = f64::from(self.projections.row(row)[pattern]) - dot(self.gram_row, self.factor.row(row));
                (self.gram_row[pattern], residual as f32, self.gram_row[other])
            },
        )
    }
}

#[cfg(test)]
mod tests;
