//! The random numbers that a proposal uses.
//!
//! Proposals are so cheap that wrongly predicted branches would be most of their cost. So a sweep draws its numbers in
//! advance, with vector instructions, and uses them with few branches.

use std::f32::consts::PI;
use std::hint::select_unpredictable;

use crate::numeric::elementary::ln;
use crate::numeric::random::Stream;

/// The number of proposals in a [`Hand`].
pub const HAND: usize = 32;

/// A proposal makes each of these draws at most once. They are those of a [`Stream`].
pub trait Luck {
    /// For any other draw.
    fn stream(&mut self) -> &mut Stream;

    #[inline(always)]
    fn below(&mut self, bound: u64) -> u64 {
        self.stream().below(bound)
    }

    #[inline(always)]
    fn normal_between(&mut self, low: f32, high: f32) -> f32 {
        self.stream().normal_between(low, high)
    }

    #[inline(always)]
    fn chance(&mut self, log_probability: f32) -> bool {
        self.stream().chance(log_probability)
    }
}

impl Luck for Stream {
    #[inline(always)]
    fn stream(&mut self) -> &mut Stream {
        self
    }
}

/// The numbers for several proposals. The compiler drops those that a kind of proposal never reads.
pub struct Hand {
    pub bits: [u64; HAND],
    places: [u64; HAND],
    normals: [[f32; HAND]; 2],
    log_uniforms: [f32; HAND],
}

impl Hand {
    #[inline(always)]
    pub fn deal(stream: &mut Stream) -> Self {
        let seed = stream.bits();
        let mut hand =
            Self { bits: [0; HAND], places: [0; HAND], normals: [[0.0; HAND]; 2], log_uniforms: [0.0; HAND] };
        for i in 0..HAND {
            hand.bits[i] = split_mix(seed, i);
        }
        for i in 0..HAND {
            hand.places[i] = split_mix(seed, HAND + i);
        }
        for i in 0..HAND {
            [hand.normals[0][i], hand.normals[1][i]] = normal_pair(split_mix(seed, 2 * HAND + i));
        }
        for i in 0..HAND {
            hand.log_uniforms[i] = log_uniform(split_mix(seed, 3 * HAND + i));
        }
        hand
    }

    #[inline(always)]
    pub fn luck<'a>(&self, index: usize, stream: &'a mut Stream) -> impl Luck + use<'a> {
        let normals = [self.normals[0][index], self.normals[1][index]];
        Dealt { place: self.places[index], normals, log_uniform: self.log_uniforms[index], stream }
    }
}

struct Dealt<'a> {
    place: u64,
    normals: [f32; 2],
    log_uniform: f32,
    stream: &'a mut Stream,
}

impl Luck for Dealt<'_> {
    #[inline(always)]
    fn stream(&mut self) -> &mut Stream {
        self.stream
    }

    #[inline(always)]
    fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.place) * u128::from(bound)) >> 64) as u64
    }

    #[inline(always)]
    fn normal_between(&mut self, low: f32, high: f32) -> f32 {
        let (fits, [first, second]) = (|z: f32| (z - low) * (high - z) >= 0.0, self.normals);
        let z = select_unpredictable(fits(first), first, second);
        if fits(z) { z } else { self.stream.normal_between_by_rejection(low, high) }
    }

    #[inline(always)]
    fn chance(&mut self, log_probability: f32) -> bool {
        self.log_uniform <= log_probability
    }
}

/// A number of the SplitMix64 sequence. Unlike other generators, it reaches any of them without those before.
#[inline(always)]
fn split_mix(seed: u64, index: usize) -> u64 {
    let x = seed.wrapping_add((index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// The logarithm of a uniform number on (0, 1], from the high bits.
#[inline(always)]
fn log_uniform(bits: u64) -> f32 {
    ln(((bits >> 33) as i32 as f32 + 0.5) / (1u32 << 31) as f32)
}

/// Two independent standard normals, by the method of Box and Muller.
#[inline(always)]
fn normal_pair(bits: u64) -> [f32; 2] {
    let radius = (-2.0 * log_uniform(bits)).sqrt();
    // Half of the angle lies within π/2 of zero, where Taylor's series are short.
    let half = bits as i32 as f32 * (PI / (1u64 << 32) as f32);
    let series =
        |divisors: [f32; 5]| divisors.iter().fold(1.0, |sum, divisor| 1.0 - half * half * divisor.recip() * sum);
    let (sine, cosine) = (half * series([110.0, 72.0, 42.0, 20.0, 6.0]), series([90.0, 56.0, 30.0, 12.0, 2.0]));
    [2.0 * radius * sine * cosine, radius * (cosine * cosine - sine * sine)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::random::Key;
    use crate::numeric::testing::{assert_follows, assert_near};

    /// What `draw` gives for one proposal after another.
    fn draws<T>(mut draw: impl FnMut(&mut dyn Luck) -> T) -> impl Iterator<Item = T> {
        let mut stream = Key::new(0).stream();
        let hands = std::iter::repeat_with(move || {
            let hand = Hand::deal(&mut stream);
            (0..HAND).map(|index| draw(&mut hand.luck(index, &mut stream))).collect::<Vec<_>>()
        });
        hands.flatten()
    }

    #[test]
    fn truncated_normals_follow_their_density() {
        for (low, high) in [(-6.0, 6.0), (0.0, 6.0), (1.5, 6.0), (-0.2, 0.3), (-3.0, -1.0)] {
            let mut normals = draws(|luck| luck.normal_between(low, high));
            assert_follows(low..high, |z| (-z * z / 2.0).exp(), || normals.next().unwrap());
        }
    }

    #[test]
    fn a_proposals_draws_are_independent_and_have_their_probabilities() {
        let all = draws(|luck| (luck.below(4) == 0) & (luck.normal_between(-9.0, 9.0) > 0.0) & luck.chance(-0.5));
        assert_near(all.take(200_000).filter(|&all| all).count() as f64 / 2e5, (-0.5f64).exp() / 8.0, 0.002);
    }

    #[test]
    fn certainties_hold() {
        assert!(draws(|luck| luck.chance(0.0) && !luck.chance(f32::NEG_INFINITY)).take(100_000).all(|holds| holds));
    }
}
