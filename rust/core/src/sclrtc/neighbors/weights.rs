//! Weighs each neighbour by how near it is, and by how many neighbours the two cells share.
//!
//! A cell of a small type has strangers among its neighbours, but it shares few neighbours with them.

use rayon::prelude::*;

use crate::numeric::simd::prefetch;
use crate::runtime::Monitor;
use crate::sclrtc::ABSENT;
use crate::{Error, Result};

/// The distance to this neighbour sets how far a cell reaches.
const CLOSE: usize = 9;
/// A neighbour whose affinity is this share of the best one's gets half the weight.
const HALF: f32 = 0.33;

/// Rises steeply from 0 to 1, so that a cell's own kind counts evenly and strangers hardly at all.
fn step(affinity: f32) -> f32 {
    (1.0 + HALF.powi(4)) * affinity.powi(4) / (affinity.powi(4) + HALF.powi(4))
}

/// Turns the squared distances to each cell's `count` members into weights, of which the highest is one.
pub fn weigh(members: &[u32], squares: &mut [f32], count: usize, monitor: &Monitor) -> Result<()> {
    let fits = count > 0 && members.len().is_multiple_of(count) && squares.len() == members.len();
    Error::unless(fits, "the distances do not fit the neighbours")?;
    let close = CLOSE.min(count - 1);
    let reach =
        |squares: &[f32]| squares[..=close].iter().filter(|square| square.is_finite()).fold(1e-6, |a, &b| b.max(a));
    let reaches: Vec<f32> = squares.chunks(count).map(|squares| reach(squares).sqrt()).collect();
    let members_of = |cell: usize| members[cell * count..][..count].iter().take_while(|&&member| member != ABSENT);
    let marks = || vec![false; reaches.len()];
    squares.par_chunks_mut(count).enumerate().with_min_len(256).try_for_each_init(marks, |is_near, (cell, weights)| {
        for &member in members_of(cell) {
            is_near[member as usize] = true;
            [0, count / 2, count - 1].into_iter().for_each(|at| prefetch(members, member as usize * count + at));
        }
        let mut logs = vec![f32::NEG_INFINITY; count];
        for ((log, &square), &other) in logs.iter_mut().zip(&*weights).zip(members_of(cell)).skip(1) {
            let shared = members_of(other as usize).filter(|&&member| is_near[member as usize]).count().max(1);
            *log = (shared as f32).ln() - square / (reaches[cell] * reaches[other as usize]);
        }
        members_of(cell).for_each(|&member| is_near[member as usize] = false);
        let highest = logs.iter().copied().fold(f32::MIN, f32::max);
        weights.iter_mut().zip(logs).for_each(|(weight, log)| *weight = step((log - highest).exp()));
        monitor.check()
    })
}
