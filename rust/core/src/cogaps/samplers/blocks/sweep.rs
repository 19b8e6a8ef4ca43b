//! A block's sweep. Its proposals are grouped by kind, which the CPU predicts far better than kinds drawn at random.

use std::hint::select_unpredictable;

use crate::cogaps::atoms::Atoms;
use crate::cogaps::luck::{HAND, Hand, Luck};
use crate::cogaps::moves::{
    BIRTH_OR_DEATH, EXCHANGE, KIND_BITS, Kind, MOVE, Prior, destination, pick, proposals_in_sweep, step, transfer,
};
use crate::cogaps::normal::likelihood::{Likelihood, Tally};
use crate::numeric::random::Stream;

#[inline(always)]
pub fn grouped_sweep(atoms: &mut Atoms, prior: &Prior, data: &mut (impl Likelihood + Tally), stream: &mut Stream) {
    let [moves, exchanges, others] = counts_by_kind(atoms, stream);
    repeat::<MOVE>(moves, atoms, prior, data, stream);
    repeat::<EXCHANGE>(exchanges, atoms, prior, data, stream);
    repeat::<BIRTH_OR_DEATH>(others, atoms, prior, data, stream);
    atoms.compact();
}

/// The same sweep, with each random number drawn when it is needed.
pub fn undealt_sweep(atoms: &mut Atoms, prior: &Prior, data: &mut (impl Likelihood + Tally), stream: &mut Stream) {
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
fn repeat<const KIND: u64>(
    count: usize,
    atoms: &mut Atoms,
    prior: &Prior,
    data: &mut (impl Likelihood + Tally),
    stream: &mut Stream,
) {
    for done in (0..count).step_by(HAND) {
        let hand = Hand::deal(stream);
        for index in 0..HAND.min(count - done) {
            let (bits, mut luck) = (hand.bits[index] & !KIND_BITS | KIND, hand.luck(index, stream));
            if Kind::choose(bits, atoms.count(), atoms, prior) == Kind::Move {
                quick_move(bits, atoms, data, &mut luck);
            } else {
                step(bits, atoms, prior, data, &mut luck);
            }
        }
    }
}

/// What [`step`] does with a move, but with no branch on whether the atom stays in its bin, as many do.
#[inline(always)]
pub fn quick_move(bits: u64, atoms: &mut Atoms, data: &mut (impl Likelihood + Tally), luck: &mut impl Luck) {
    let slot = pick(bits, atoms, luck.stream());
    let (position, mass) = (destination(slot, atoms, luck), atoms[slot].mass);
    let (to, from) = (atoms.element_at(position), atoms.element_of(slot));
    let gain = data.transfer_parabola(to, from).gain(mass);
    atoms.shift(slot, select_unpredictable(to == from, position, atoms[slot].position));
    if luck.chance(select_unpredictable(to == from, f32::NEG_INFINITY, gain)) {
        transfer(data, to, from, mass);
        atoms.set_position(slot, position);
    }
}
