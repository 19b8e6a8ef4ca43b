//! How a lead and its shards work together from different processes, for the `blocks` sampler.
//!
//! Each shard is made from a *start*, and tells the lead its totals. Then, until the chain is finished, the lead gives an
//! *order*, each shard obeys it and *reports*, and the lead receives the reports in order and takes a step. Both
//! messages are the size of the genes. A shard never changes, but gives a new one, so any call can safely be repeated.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lead::{Fit, Lead};
use super::shard::{Shard, Summary};
use super::side::{Plan, Progress, Seat};
use crate::cogaps::normal::observations::Data;
use crate::cogaps::samplers::blocks::Table;
use crate::numeric::panel::Panel;
use crate::runtime::Monitor;
use crate::{Error, Result};

pub type Message = Vec<u8>;

#[derive(Serialize, Deserialize)]
struct Order {
    plan: Plan,
    /// The genes' weights or, once the chain has finished, their means.
    genes: Vec<f32>,
    is_turn_of_cells: bool,
    wants_sums: bool,
}

impl Lead {
    /// The start of each shard, for a new chain or for one that was stored.
    pub fn starts(&mut self, stored: Option<&[u8]>) -> Result<Vec<Message>> {
        let mut parts = stored.map(|stored| self.restore(stored)).transpose()?.into_iter().flatten();
        Ok((0..self.spans.len()).map(|shard| encode(&(self.seat(shard), parts.next()))).collect())
    }

    pub fn receive_totals(&mut self, totals: &[impl AsRef<[u8]>]) -> Result<()> {
        self.set_totals(decode_each(totals)?.into_iter())
    }

    pub fn order(&self) -> Message {
        let genes = if self.is_finished() { self.gene_means().to_dense() } else { self.genes.factor.to_dense() };
        let (plan, is_turn_of_cells) = (self.plan.clone(), !self.is_turn_of_genes() && !self.is_finished());
        let is_last = is_turn_of_cells && plan.schedule.phase(plan.round + 1) >= 2;
        encode(&Order { plan, genes, is_turn_of_cells, wants_sums: !self.genes.is_fixed() && !is_last })
    }

    pub fn receive_report(&mut self, report: &[u8]) -> Result<()> {
        let (summary, sums): (Option<Summary>, Table) = decode(report)?;
        self.reported.0.extend(summary);
        self.reported.1.add(sums);
        Ok(())
    }

    /// Ends the round if the cells have had their turn, and gives the genes their next.
    pub fn step(&mut self, monitor: &Monitor) -> Result<()> {
        let (summaries, sums) = std::mem::take(&mut self.reported);
        if !summaries.is_empty() {
            self.end_round(&summaries, monitor);
        }
        if self.is_turn_of_genes() { self.genes.take_turn_in_blocks(&self.plan, &sums, monitor) } else { Ok(()) }
    }

    /// What [`super::Chain::store`] gives, from each shard's [`Shard::progress_message`].
    pub fn store_with(&self, progress: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        Ok(self.store(&decode_each(progress)?.iter().collect::<Vec<_>>()))
    }

    /// The result, from each shard's [`Shard::fit_message`].
    pub fn fit_with(&self, fits: &[impl AsRef<[u8]>]) -> Result<Fit> {
        Error::unless(self.is_finished(), "the chain has not finished")?;
        Ok(self.fit(decode_each(fits)?))
    }
}

impl Shard {
    /// `data` has only the shard's own cells.
    pub fn from_start(data: Data, start: &[u8], monitor: &Monitor) -> Result<Self> {
        let (seat, progress): (Seat, Option<Progress>) = decode(start)?;
        Error::unless(seat.n_rows == data.matrix.n_rows(), "a shard was given other cells than its own")?;
        let mut shard = Self::new(data, 0..seat.n_rows, seat, monitor)?;
        if let Some(progress) = progress {
            shard.cells.restore(progress);
        }
        Ok(shard)
    }

    pub fn totals_message(&self) -> Message {
        encode(&self.totals())
    }

    pub fn obeying(&self, order: &[u8], monitor: &Monitor) -> Result<Self> {
        let (mut shard, order) = self.caught_up(order)?;
        if order.is_turn_of_cells {
            shard.take_turn(&order.plan, &self.genes_of(&order), monitor)?;
        }
        Ok(shard)
    }

    /// The shard must have obeyed this order.
    pub fn report(&self, order: &[u8], monitor: &Monitor) -> Result<Message> {
        let order: Order = decode(order)?;
        let summary = order.is_turn_of_cells.then(|| self.summary(&order.plan, &self.genes_of(&order), monitor));
        let sums = if order.wants_sums { Table::of(&self.for_genes(), monitor)? } else { Table::default() };
        Ok(encode(&(summary.transpose()?, sums)))
    }

    pub fn progress_message(&self, order: &[u8]) -> Result<Message> {
        Ok(encode(&self.caught_up(order)?.0.cells.progress))
    }

    pub fn fit_message(&self, order: &[u8], monitor: &Monitor) -> Result<Message> {
        let (shard, order) = self.caught_up(order)?;
        Ok(encode(&shard.fit(&self.genes_of(&order), monitor)?))
    }

    /// The whole shard, so that it can move to another process.
    pub fn to_message(&self) -> Message {
        encode(self)
    }

    pub fn from_message(message: &[u8]) -> Result<Self> {
        decode(message)
    }

    fn caught_up(&self, order: &[u8]) -> Result<(Self, Order)> {
        let (mut shard, order): (_, Order) = (self.clone(), decode(order)?);
        shard.catch_up(&order.plan);
        Ok((shard, order))
    }

    fn genes_of(&self, order: &Order) -> Panel {
        Panel::from_dense(&order.genes, self.cells.factor.width())
    }
}

fn encode(value: &impl Serialize) -> Message {
    postcard::to_stdvec(value).expect("a message is plain data")
}

fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T> {
    postcard::from_bytes(message).map_err(|_| Error::Invalid("a message between a chain's parts is damaged".into()))
}

fn decode_each<T: DeserializeOwned>(messages: &[impl AsRef<[u8]>]) -> Result<Vec<T>> {
    messages.iter().map(|message| decode(message.as_ref())).collect()
}
