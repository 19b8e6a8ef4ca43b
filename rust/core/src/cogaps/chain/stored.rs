//! A chain in a checkpoint. It does not tell how the cells were sharded, or where the shards lived.

use serde::{Deserialize, Serialize};

use super::lead::{Lead, Record};
use super::side::Progress;
use crate::cogaps::options::Schedule;
use crate::cogaps::posterior::Moments;
use crate::cogaps::samplers::turn::AtomLine;
use crate::{Error, Result};

/// A checkpoint holds this and then, since format version 2, `Plan::deals_hands` and the length of a turn.
///
/// The layout is a stored format: a change needs a new format version and a migration.
#[derive(Serialize, Deserialize)]
struct State<Line = AtomLine> {
    round: u64,
    /// For the genes and the cells.
    lines: [Vec<Line>; 2],
    n_samples: u64,
    moments: [Vec<[f64; 2]>; 2],
    record: Record,
}

impl Lead {
    /// The `shards` must have caught up.
    pub(super) fn store(&self, shards: &[&Progress]) -> Vec<u8> {
        let (plan, sides) = (&self.plan, [&[&self.genes.progress], shards]);
        let state = State {
            round: plan.round,
            lines: sides.map(|parts| parts.iter().flat_map(|part| &part.lines).collect()),
            n_samples: plan.n_samples,
            moments: sides.map(|parts| parts.iter().map(|part| &part.moments.values[..]).collect::<Vec<_>>().concat()),
            record: self.record.clone(),
        };
        postcard::to_stdvec(&(state, plan.deals_hands, plan.schedule.sweeps_per_turn)).expect("it is plain data")
    }

    /// Returns each shard's part.
    pub(super) fn restore(&mut self, stored: &[u8]) -> Result<Vec<Progress>> {
        let empty: Vec<_> = (0..self.spans.len()).map(|shard| self.seat(shard).empty_lines()).collect();
        let fits = |state: &State| {
            let bins = |line: &AtomLine| line.atoms.n_bins();
            let expected = self.genes.progress.lines.iter().chain(empty.iter().flatten());
            state.lines.iter().flatten().map(bins).eq(expected.map(bins))
        };
        let state = postcard::take_from_bytes(stored).ok().filter(|(state, _)| fits(state));
        let (state, rest) = state.ok_or_else(|| Error::Invalid("the stored chain does not fit this run".into()))?;
        let State { round, lines: [of_genes, of_cells], n_samples, moments: [genes, cells], record } = state;

        let (deals_hands, rest) = postcard::take_from_bytes(rest).unwrap_or((false, rest));
        let (k, plan) = (self.options.n_patterns, &mut self.plan);
        let unrecorded = Schedule::unrecorded(&self.options, genes.len() / k, cells.len() / k).sweeps_per_turn;
        plan.schedule.sweeps_per_turn = postcard::from_bytes(rest).unwrap_or(unrecorded);
        (plan.round, plan.n_samples, plan.deals_hands, self.record) = (round, n_samples, deals_hands, record);
        self.genes.restore(Progress { lines: of_genes, moments: Moments { n_samples, values: genes } });

        let mut lines = of_cells.into_iter();
        let parts = self.spans.iter().zip(empty).map(|(span, empty)| Progress {
            lines: lines.by_ref().take(empty.len()).collect(),
            moments: Moments { n_samples, values: cells[span.start * k..span.end * k].to_vec() },
        });
        Ok(parts.collect())
    }
}
