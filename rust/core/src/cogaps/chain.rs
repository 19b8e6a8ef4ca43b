//! One Markov chain: it equilibrates, then samples, and can be stopped, stored and resumed at any moment.
//!
//! A chain has a [`Lead`], which keeps the genes and the record, and a [`Shard`] for each run of cells. Given the genes,
//! the shards are independent, and what the genes need from them is a sum. A [`Chain`] holds all of these in one
//! process. They can instead live apart and exchange messages, which gives the same bits.

mod lead;
mod messages;
mod shard;
mod side;
mod stored;

use std::time::{Duration, Instant};

use rayon::prelude::*;

pub use self::lead::{Fit, Lead, TracePoint};
pub use self::shard::Shard;
use super::normal::observations::Data;
use super::options::Options;
use crate::runtime::Monitor;
use crate::{Error, Result};

pub struct Chain {
    lead: Lead,
    shards: Vec<Shard>,
}

impl Chain {
    pub fn new(data: Data, options: Options, monitor: &Monitor) -> Result<Self> {
        let mut lead = Lead::new(data.matrix.n_rows(), data.matrix.n_columns(), &options)?;
        let spans = lead.spans.par_iter().enumerate();
        let shards = spans.map(|(index, cells)| Shard::new(data, cells.clone(), lead.seat(index), monitor));
        let shards: Vec<_> = shards.collect::<Result<_>>()?;
        lead.set_totals(shards.iter().map(Shard::totals))?;
        Ok(Self { lead, shards })
    }

    /// Sweeps, counted through both phases.
    pub fn units_done(&self) -> u64 {
        self.lead.sweeps_done()
    }

    pub fn is_finished(&self) -> bool {
        self.lead.is_finished()
    }

    /// Runs to the end, or to the end of the round in which `time` runs out. Neither pausing nor being cancelled
    /// changes the chain.
    pub fn advance(&mut self, time: Duration, monitor: &Monitor) -> Result<()> {
        let (start, Self { lead, shards }) = (Instant::now(), self);
        while !lead.is_finished() {
            if lead.is_turn_of_genes() {
                lead.take_turn(&shards.par_iter().map(Shard::for_genes).collect::<Vec<_>>(), monitor)?;
            }
            let (plan, genes) = (&lead.plan, &lead.genes.factor);
            let summaries = shards.par_iter_mut().map(|shard| {
                shard.take_turn(plan, genes, monitor)?;
                shard.summary(plan, genes, monitor)
            });
            lead.end_round(&summaries.collect::<Result<Vec<_>>>()?, monitor);
            shards.par_iter_mut().for_each(|shard| shard.catch_up(&lead.plan));
            if start.elapsed() >= time {
                break;
            }
        }
        Ok(())
    }

    pub fn fit(&self, monitor: &Monitor) -> Result<Fit> {
        Error::unless(self.is_finished(), "the chain has not finished")?;
        let genes = self.lead.gene_means();
        Ok(self.lead.fit(self.shards.par_iter().map(|shard| shard.fit(&genes, monitor)).collect::<Result<_>>()?))
    }

    pub fn store(&self) -> Vec<u8> {
        self.lead.store(&self.shards.iter().map(|shard| &shard.cells.progress).collect::<Vec<_>>())
    }

    /// Takes up what [`Self::store`] gave for the same data and options.
    pub fn restore(&mut self, stored: &[u8]) -> Result<()> {
        for (shard, progress) in self.shards.iter_mut().zip(self.lead.restore(stored)?) {
            shard.cells.restore(progress);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
