//! Weighs each neighbour by how near it is, and by how many neighbours the two cells share.
//!
//! A cell of a small type has strangers among its neighbours, but it shares few neighbours with them.

use rayon::prelude::*;

use super::nearest::Nearest;
use crate::Result;
use crate::runtime::Monitor;
use crate::sclrtc::ABSENT;

/// The distance to this neighbour sets how far a cell reaches.
const CLOSE: usize = 9;
/// A neighbour whose affinity is this share of the best one's gets half the weight.
const HALF: f32 = 0.33;

/// Rises steeply from 0 to 1, so that a cell's own kind counts evenly and strangers hardly at all.
fn step(affinity: f32) -> f32 {
    (1.0 + HALF.powi(4)) * affinity.powi(4) / (affinity.powi(4) + HALF.powi(4))
}

/// Gives each cell's members, and in place of their squared distances their weights, of which the highest is one.
pub fn weigh(Nearest { members, squares, count }: Nearest, monitor: &Monitor) -> Result<(Vec<u32>, Vec<f32>)> {
    let close = CLOSE.min(count - 1);
    let reach =
        |squares: &[f32]| squares[..=close].iter().filter(|square| square.is_finite()).fold(1e-6, |a, &b| b.max(a));
    let reaches: Vec<f32> = squares.chunks(count).map(|squares| reach(squares).sqrt()).collect();
    let members_of = |cell: usize| members[cell * count..][..count].iter().take_while(|&&member| member != ABSENT);
    let mut weights = squares;
    let marks = || vec![false; reaches.len()];
    weights.par_chunks_mut(count).enumerate().with_min_len(256).try_for_each_init(
        marks,
        |is_near, (cell, weights)| {
            members_of(cell).for_each(|&member| is_near[member as usize] = true);
            let mut logs = vec![f32::NEG_INFINITY; count];
            for ((log, &square), &other) in logs.iter_mut().zip(&*weights).zip(members_of(cell)).skip(1) {
                let shared = members_of(other as usize).filter(|&&member| is_near[member as usize]).count().max(1);
                *log = (shared as f32).ln() - square / (reaches[cell] * reaches[other as usize]);
            }
            members_of(cell).for_each(|&member| is_near[member as usize] = false);
            let highest = logs.iter().copied().fold(f32::MIN, f32::max);
            weights.iter_mut().zip(logs).for_each(|(weight, log)| *weight = step((log - highest).exp()));
            monitor.check()
        },
    )?;
    Ok((members, weights))
}
