//! The `queue` sampler: the paper's asynchronous updates.
//!
//! One thread draws proposals until one depends on how an earlier one turns out. Those queued are then evaluated in
//! parallel, which only reads, so it needs no locks, and their outcomes are applied in order. Each proposal has its
//! own random stream, so the chain is the one that taking them one at a time would give.

mod sums;

use rayon::prelude::*;

use self::sums::RowSums;
use super::conflicts::Claims;
use super::turn::{AtomLine, Turn};
use crate::Result;
use crate::cogaps::atoms::Element;
use crate::cogaps::moves::{Kind, Outcome, Proposal, proposals_in_sweep};
use crate::cogaps::normal::likelihood::{Conditional, Tally};
use crate::numeric::panel::Panel;
use crate::numeric::random::{Key, Stream};
use crate::numeric::simd::vectorized;

pub fn take_turn(turn: &Turn, conditional: &Conditional, line: &mut AtomLine, factor: &mut Panel) -> Result<()> {
    // Work on a copy, so that a cancelled turn leaves no trace.
    let mut queue = Queue::new(turn, conditional, line.clone(), factor.clone())?;
    for (sweep, temperature) in turn.temperatures().enumerate() {
        queue.sweep(turn.key.child(sweep as u64), temperature)?;
    }
    queue.line.explained = if turn.is_traced { queue.sums.explained(&queue.factor).unwrap_or(0.0) } else { 0.0 };
    (*line, *factor) = (queue.line, queue.factor);
    line.rounds_done += 1;
    Ok(())
}

struct Queue<'a> {
    turn: &'a Turn<'a>,
    line: AtomLine,
    factor: Panel,
    sums: RowSums<'a>,
    claims: Claims,
    waiting: Vec<Waiting>,
}

struct Waiting {
    proposal: Proposal,
    stream: Stream,
    outcome: Outcome,
}

impl<'a> Queue<'a> {
    fn new(turn: &'a Turn, conditional: &'a Conditional, line: AtomLine, factor: Panel) -> Result<Self> {
        let sums = RowSums::new(conditional, turn.monitor)?;
        Ok(Self { turn, line, claims: Claims::new(factor.n_rows()), factor, sums, waiting: Vec::new() })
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
        for element in proposal.elements(atoms) {
            self.sums.prefetch(element, &self.factor);
        }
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
        let (factor, sums) = (&self.factor, &self.sums);
        self.waiting.par_chunks_mut(sums.proposals_per_task).for_each(|waiting| {
            let mut data = sums.likelihood(factor, temperature);
            vectorized(
                #[inline(always)]
                || {
                    for Waiting { proposal, stream, outcome } in &mut *waiting {
                        *outcome = proposal.evaluate(atoms, &turn.prior, &mut data, stream);
                    }
                },
            );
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

impl Tally for Panel {
    fn add(&mut self, Element { row, pattern }: Element, delta: f32) {
        self.row_mut(row)[pattern] += delta;
    }
}

#[cfg(test)]
mod tests;
