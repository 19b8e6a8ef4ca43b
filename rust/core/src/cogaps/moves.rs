//! The four moves. Each is proposed, evaluated and applied in separate steps, so that evaluations can run together.

use super::atoms::{Atoms, Element};
use super::luck::Luck;
use super::normal::likelihood::{Likelihood, Parabola, Tally};
use super::options::SideOptions;
use crate::numeric::random::Stream;

/// R's floor on a mass and on a precision. It suits data whose mean lies in `USUAL_MEANS`, and is rescaled for others.
const FLOOR: f64 = 1e-5;
const USUAL_MEANS: [f64; 2] = [0.01, 100.0];
/// The standard normal's 95th percentile.
const TAIL: f32 = 1.644_853_6;

/// Two random bits choose a move, an exchange or, half the time, a birth or a death.
pub const KIND_BITS: u64 = 3;
pub const MOVE: u64 = 0;
pub const EXCHANGE: u64 = 1;
pub const BIRTH_OR_DEATH: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Prior {
    alpha: f32,
    /// The rate of the exponential prior on an atom's mass.
    pub lambda: f32,
    pub max_mass: f32,
    pub min_mass: f32,
    pub min_precision: f32,
}

impl Prior {
    pub fn new(options: &SideOptions, n_patterns: usize, mean_nonzero: f64) -> Self {
        let lambda = options.alpha * (n_patterns as f64 / mean_nonzero).sqrt();
        let unit_squared = mean_nonzero / mean_nonzero.clamp(USUAL_MEANS[0], USUAL_MEANS[1]);
        Self {
            alpha: options.alpha as f32,
            lambda: lambda as f32,
            max_mass: (options.max_mass / lambda) as f32,
            min_mass: (FLOOR * unit_squared.sqrt()) as f32,
            min_precision: (FLOOR / unit_squared) as f32,
        }
    }

    /// How many atoms there would be without data.
    #[inline(always)]
    pub fn expected_count(&self, atoms: &Atoms) -> f32 {
        self.alpha * atoms.n_bins() as i64 as f32
    }

    /// A mass from its conditional posterior, given the parabola without it.
    #[inline(always)]
    fn draw_mass(&self, parabola: Parabola, luck: &mut impl Luck) -> Option<f32> {
        self.draw_between(Parabola { m: parabola.m - self.lambda, ..parabola }, 0.0, self.max_mass, luck)
    }

    /// Normal(m/s, 1/s) on `[low, high]`. It fails where the data say nothing, or where the interval is far in a tail.
    #[inline(always)]
    fn draw_between(&self, Parabola { s, m }: Parabola, low: f32, high: f32, luck: &mut impl Luck) -> Option<f32> {
        let sd = s.sqrt().recip();
        let (z_low, z_high) = ((low * s - m) * sd, (high * s - m) * sd);
        if (s > self.min_precision) & (z_low < TAIL) & (z_high > -TAIL) {
            let x = (m * sd + luck.normal_between(z_low, z_high)) * sd;
            // Unlike `max` and `min`, these take one instruction each.
            let x = if x > low { x } else { low };
            Some(if x < high { x } else { high })
        } else {
            None
        }
    }
}

pub fn proposals_in_sweep(atoms: &Atoms, stream: &mut Stream) -> u64 {
    stream.poisson(atoms.count().max(10) as f64)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Birth,
    Death,
    Move,
    Exchange,
}

impl Kind {
    /// What the low half of `bits` chooses, if `atoms` were `count` in number.
    #[inline(always)]
    pub fn choose(bits: u64, count: usize, atoms: &Atoms, prior: &Prior) -> Self {
        let expected = prior.expected_count(atoms);
        let uniform = (bits as u32 >> 2) as f32 / (1 << 30) as f32;
        match bits & KIND_BITS {
            _ if count < 2 => Self::Birth,
            MOVE => Self::Move,
            EXCHANGE => Self::Exchange,
            _ if uniform * (count as i64 as f32 + expected) < expected => Self::Birth,
            _ => Self::Death,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proposal {
    /// The caller must [`Atoms::reserve`] the position before it proposes or evaluates anything more.
    Birth {
        slot: u32,
        position: u64,
    },
    Death {
        slot: u32,
    },
    Move {
        slot: u32,
        position: u64,
    },
    Exchange {
        slot: u32,
        partner: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Unchanged,
    Born {
        slot: u32,
        mass: Option<f32>,
    },
    Reweighed {
        slot: u32,
        mass: f32,
    },
    Died {
        slot: u32,
    },
    Moved {
        slot: u32,
        position: u64,
    },
    /// `amount` passes from the partner to the atom.
    Exchanged {
        slot: u32,
        partner: u32,
        amount: f32,
    },
}

impl Proposal {
    /// The high half of `bits` picks the atom.
    #[inline(always)]
    pub fn draw(kind: Kind, bits: u64, atoms: &Atoms, luck: &mut impl Luck) -> Self {
        match kind {
            Kind::Birth => Self::Birth { slot: atoms.n_slots(), position: luck.stream().below(atoms.length()) },
            Kind::Death => Self::Death { slot: pick(bits, atoms, luck.stream()) },
            Kind::Move => {
                let slot = pick(bits, atoms, luck.stream());
                let room = atoms.room_around(slot);
                Self::Move { slot, position: room.start + luck.below(room.end - room.start) }
            }
            Kind::Exchange => {
                let slot = pick(bits, atoms, luck.stream());
                Self::Exchange { slot, partner: atoms[slot].right }
            }
        }
    }

    /// The elements that it may change. A birth or a death has one, which is given twice.
    #[inline(always)]
    pub fn elements(self, atoms: &Atoms) -> [Element; 2] {
        match self {
            Self::Birth { position, .. } => [atoms.element_at(position); 2],
            Self::Death { slot } => [atoms.element_of(slot); 2],
            Self::Move { slot, position } => [atoms.element_of(slot), atoms.element_at(position)],
            Self::Exchange { slot, partner } => [atoms.element_of(slot), atoms.element_of(partner)],
        }
    }

    #[inline(always)]
    pub fn evaluate(self, atoms: &Atoms, prior: &Prior, data: &mut impl Likelihood, luck: &mut impl Luck) -> Outcome {
        match self {
            Self::Birth { slot, .. } => {
                let element = atoms.element_of(slot);
                let mass = if data.is_blind_to(element.pattern) {
                    Some(luck.stream().exponential() / prior.lambda)
                } else {
                    prior.draw_mass(data.parabola(element), luck)
                };
                Outcome::Born { slot, mass: mass.filter(|&mass| mass >= prior.min_mass) }
            }
            Self::Death { slot } => {
                let old = atoms[slot].mass;
                let without = data.parabola(atoms.element_of(slot)).after(-old);
                let mass = prior.draw_mass(without, luck).unwrap_or(old);
                if luck.chance(without.gain(mass)) { Outcome::Reweighed { slot, mass } } else { Outcome::Died { slot } }
            }
            Self::Move { slot, position } => {
                let (to, from) = (atoms.element_at(position), atoms.element_of(slot));
                let accepted = to == from || luck.chance(data.transfer_parabola(to, from).gain(atoms[slot].mass));
                if accepted { Outcome::Moved { slot, position } } else { Outcome::Unchanged }
            }
            Self::Exchange { slot, partner } => {
                let (to, from) = (atoms.element_of(slot), atoms.element_of(partner));
                let (mass, partner_mass) = (atoms[slot].mass, atoms[partner].mass);
                let amount = if to == from {
                    // As in R's asynchronous sampler. Its serial one skips this, and so keeps fewer atoms.
                    let heavier = luck.gamma2_below((mass + partner_mass) * prior.lambda) / prior.lambda;
                    Some(if mass > partner_mass { heavier - mass } else { partner_mass - heavier })
                } else {
                    prior.draw_between(data.transfer_parabola(to, from), -mass, partner_mass, luck)
                };
                match amount {
                    Some(amount) if (mass + amount > prior.min_mass) & (partner_mass - amount > prior.min_mass) => {
                        Outcome::Exchanged { slot, partner, amount }
                    }
                    _ => Outcome::Unchanged,
                }
            }
        }
    }
}

#[inline(always)]
pub fn slot_for(bits: u64, n_slots: usize) -> usize {
    (((bits >> 32) * n_slots as u64) >> 32) as usize
}

/// A uniform slot that is not vacant.
#[inline(always)]
fn pick(mut bits: u64, atoms: &Atoms, stream: &mut Stream) -> u32 {
    loop {
        let slot = slot_for(bits, atoms.n_slots() as usize) as u32;
        if !atoms.is_vacant(slot) {
            return slot;
        }
        bits = stream.bits();
    }
}

impl Outcome {
    /// Changes the atoms, and tells `data` how each element changed.
    #[inline(always)]
    pub fn apply(self, atoms: &mut Atoms, data: &mut impl Tally) {
        match self {
            Self::Unchanged => {}
            Self::Born { slot, mass: None } => atoms.vacate(slot),
            Self::Born { slot, mass: Some(mass) } => {
                if atoms.admit(slot, mass) {
                    data.add(atoms.element_of(slot), mass);
                }
            }
            Self::Reweighed { slot, mass } => {
                data.add(atoms.element_of(slot), mass - atoms[slot].mass);
                atoms.set_mass(slot, mass);
            }
            Self::Died { slot } => {
                data.add(atoms.element_of(slot), -atoms[slot].mass);
                atoms.remove(slot);
            }
            Self::Moved { slot, position } => {
                transfer(data, atoms.element_at(position), atoms.element_of(slot), atoms[slot].mass);
                atoms.set_position(slot, position);
            }
            Self::Exchanged { slot, partner, amount } => {
                transfer(data, atoms.element_of(slot), atoms.element_of(partner), amount);
                atoms.set_mass(slot, atoms[slot].mass + amount);
                atoms.set_mass(partner, atoms[partner].mass - amount);
            }
        }
    }
}

#[inline(always)]
fn transfer(data: &mut impl Tally, to: Element, from: Element, amount: f32) {
    if to != from {
        data.add(to, amount);
        data.add(from, -amount);
    }
}

/// One proposal, chosen by `bits`, from start to finish.
#[inline(always)]
pub fn step(bits: u64, atoms: &mut Atoms, prior: &Prior, data: &mut (impl Likelihood + Tally), luck: &mut impl Luck) {
    let proposal = Proposal::draw(Kind::choose(bits, atoms.count(), atoms, prior), bits, atoms, luck);
    if let Proposal::Birth { position, .. } = proposal {
        atoms.reserve(position);
    }
    proposal.evaluate(atoms, prior, data, luck).apply(atoms, data);
}

#[cfg(test)]
mod tests;
