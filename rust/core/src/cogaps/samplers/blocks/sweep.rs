//! A block's sweep. Its proposals are grouped by kind, which the CPU predicts far better than kinds drawn at random.
//!
//! Nearly every proposal ends in the usual way for its kind: a move stays in its bin or is refused, an exchange goes
//! through, and an atom survives its death with a new mass. A short cut for each kind does only that. In any other
//! case it changes nothing, and [`step`] takes the proposal over with the same random numbers.

use std::hint::select_unpredictable;

use super::cache::{Bin, Cached};
use crate::cogaps::atoms::{Atom, Atoms, bin_at};
use crate::cogaps::luck::{Dealer, Dealt, Draws};
use crate::cogaps::moves::{BIRTH_OR_DEATH, EXCHANGE, KIND_BITS, MOVE, Prior, proposals_in_sweep, slot_for, step};
use crate::numeric::random::Stream;

#[inline(always)]
pub fn sweep(atoms: &mut Atoms, prior: &Prior, data: &mut Cached, dealer: &mut Dealer) {
    let [moves, exchanges, others] = counts_by_kind(atoms, &mut dealer.stream);
    repeat::<MOVE>(moves, atoms, prior, data, dealer);
    repeat::<EXCHANGE>(exchanges, atoms, prior, data, dealer);
    repeat::<BIRTH_OR_DEATH>(others, atoms, prior, data, dealer);
    atoms.compact();
}

/// The same sweep, with each random number drawn when it is needed.
pub fn undealt_sweep(atoms: &mut Atoms, prior: &Prior, data: &mut Cached, stream: &mut Stream) {
    for (kind, count) in [MOVE, EXCHANGE, BIRTH_OR_DEATH].into_iter().zip(counts_by_kind(atoms, stream)) {
        for _ in 0..count {
            step(stream.bits() & !KIND_BITS | kind, atoms, prior, data, stream);
        }
    }
    atoms.compact();
}

#[inline(always)]
fn counts_by_kind(atoms: &Atoms, stream: &mut Stream) -> [usize; 3] {
    let count = proposals_in_sweep(atoms, stream) as usize;
    [(count + 1) / 4, (count + 2) / 4, count / 4 + count.div_ceil(4)]
}

#[inline(always)]
fn repeat<const KIND: u64>(mut count: usize, atoms: &mut Atoms, prior: &Prior, data: &mut Cached, dealer: &mut Dealer) {
    while count > 0 {
        let mut short_cuts = ShortCuts::new(atoms, prior, data);
        let unusual = dealer.deal_while(
            &mut count,
            #[inline(always)]
            |draws| short_cuts.settle(KIND, draws).is_some(),
        );
        if let Some(draws) = unusual {
            full_step(KIND, draws, atoms, prior, data, &mut dealer.stream);
        }
    }
}

#[inline(always)]
pub fn full_step(kind: u64, draws: Draws, atoms: &mut Atoms, prior: &Prior, data: &mut Cached, stream: &mut Stream) {
    step(draws.bits & !KIND_BITS | kind, atoms, prior, data, &mut Dealt(draws, stream));
}

/// The short cuts, for as long as no atom is born or dies.
///
/// Here the temperature strengthens the prior and widens the noise, so that the data's sums can be used as they are.
pub struct ShortCuts<'a> {
    slots: &'a mut [Atom],
    length: u64,
    data: Cached<'a>,
    prior: Prior,
    /// If the low half of a proposal's bits is above this, it is no birth. The margin allows for rounding.
    birth_limit: u32,
    lambda: f32,
    min_precision: f32,
    noise: f32,
    max_sd: f32,
}

impl<'a> ShortCuts<'a> {
    #[inline(always)]
    pub fn new(atoms: &'a mut Atoms, prior: &Prior, data: &'a mut Cached) -> Self {
        let (count, expected, temperature) = (atoms.count(), prior.expected_count(atoms), data.temperature);
        Self {
            length: atoms.length(),
            // With fewer than two atoms every proposal is a birth, which has no short cut.
            slots: if count < 2 { &mut [] } else { atoms.slots_mut() },
            data: data.reborrow(),
            prior: *prior,
            birth_limit: (1.001 * u32::MAX as f32 * expected / (count as i64 as f32 + expected) + 4.0) as u32,
            lambda: prior.lambda / temperature,
            min_precision: prior.min_precision / temperature,
            max_sd: (temperature / prior.min_precision).sqrt(),
            noise: temperature.sqrt().recip(),
        }
    }

    /// Returns `None` unless the proposal ends in the usual way.
    #[inline(always)]
    pub fn settle(&mut self, kind: u64, draws: Draws) -> Option<()> {
        let slot = slot_for(draws.bits, self.slots.len());
        require(!self.slots.get(slot)?.is_vacant())?;
        match kind {
            MOVE => self.stay_in_bin(slot, draws),
            EXCHANGE => self.exchange(slot, draws),
            _ => self.reweigh(slot, draws),
        }
    }

    #[inline(always)]
    fn stay_in_bin(&mut self, slot: usize, draws: Draws) -> Option<()> {
        let (atom, room) = (self.slots[slot], self.slots[slot].room(self.slots, self.length));
        let position = room.start + draws.below(room.end - room.start);
        let (to, from) = (bin_at(position), bin_at(atom.position));
        let gain = self.data.transfer(to, from).gain(atom.mass) * self.data.temperature;
        require(gain < select_unpredictable(to == from, f32::INFINITY, draws.log_uniform))?;
        self.slots[slot].position = select_unpredictable(to == from, position, atom.position);
        Some(())
    }

    /// This works out an exchange both within a bin and between bins, as the CPU cannot foresee which it will be.
    #[inline(always)]
    fn exchange(&mut self, slot: usize, draws: Draws) -> Option<()> {
        let (atom, partner) = (self.slots[slot], self.slots[self.slots[slot].right as usize]);
        let (to, from, min_mass) = (bin_at(atom.position), bin_at(partner.position), self.prior.min_mass);

        let (heavier, stands) = draws.try_gamma2_below((atom.mass + partner.mass) * self.prior.lambda);
        let heavier = heavier * self.prior.lambda.recip();
        let within = select_unpredictable(atom.mass > partner.mass, heavier - atom.mass, partner.mass - heavier);

        let parabola = self.data.transfer(to, from);
        let (variance, root) = (parabola.s.recip(), parabola.s.sqrt());
        let mean = parabola.m * variance;
        let between = (parabola.m + draws.normal * self.noise * root) * variance;
        let is_drawn = (parabola.s > self.min_precision) & (-atom.mass < mean) & (mean < partner.mass);

        let amount = select_unpredictable(to == from, within, between);
        let masses = [atom.mass + amount, partner.mass - amount];
        require(select_unpredictable(to == from, stands, is_drawn) & (masses[0] > min_mass) & (masses[1] > min_mass))?;
        [self.slots[slot].mass, self.slots[atom.right as usize].mass] = masses;
        let passed = select_unpredictable(to == from, 0.0, between);
        self.data.add_to_bin(to, passed);
        self.data.add_to_bin(from, -passed);
        Some(())
    }

    #[inline(always)]
    fn reweigh(&mut self, slot: usize, draws: Draws) -> Option<()> {
        require(draws.bits as u32 > self.birth_limit)?;
        let (old, bin) = (self.slots[slot].mass, bin_at(self.slots[slot].position));
        let (m, Bin { sd, .. }) = (self.data.of_bin(bin).m, self.data.bins[bin]);
        let (mean, spread) = (old + (m - self.lambda) * (sd * sd), draws.normal * self.noise * sd);
        // A mass between zero and twice the mean fits the data better than none, so the atom is sure to survive.
        require(spread.abs() < mean)?;
        require(mean < self.prior.max_mass / 2.0)?;
        require(sd < self.max_sd)?;
        let mass = mean + spread;
        self.slots[slot].mass = mass;
        self.data.add_to_bin(bin, mass - old);
        Some(())
    }
}

#[inline(always)]
fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}
