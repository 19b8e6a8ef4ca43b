//! The random numbers that a proposal uses.
//!
//! Proposals are so cheap that drawing their numbers one by one would be much of their cost. So a sweep draws them in
//! advance, with vector instructions.

use std::f32::consts::PI;

use crate::numeric::elementary::ln;
use crate::numeric::random::Stream;

/// A [`Dealer`] draws for this many proposals at a time.
const HAND: usize = 128;

/// The draws of a [`Stream`]. A proposal makes each at most once, and a gamma draw only by itself.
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
    fn gamma2_below(&mut self, limit: f32) -> f32 {
        self.stream().gamma2_below(limit)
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

/// The numbers that are drawn ahead for one proposal.
#[derive(Clone, Copy)]
pub struct Draws {
    /// The high half picks an atom. The low half decides between a birth and a death, or else gives a uniform number.
    pub bits: u64,
    pub normal: f32,
    pub log_uniform: f32,
}

impl Draws {
    #[inline(always)]
    pub fn below(self, bound: u64) -> u64 {
        ((u128::from(self.bits << 32) * u128::from(bound)) >> 64) as u64
    }

    /// A first try at [`Stream::gamma2_below`], and whether it stands.
    #[inline(always)]
    pub fn try_gamma2_below(self, limit: f32) -> (f32, bool) {
        let x = limit * ((self.bits as u32 >> 8) as f32 / (1 << 24) as f32).sqrt();
        (x, self.log_uniform <= -x)
    }
}

/// A proposal's own draws, and a stream for when they are rejected or too few.
pub struct Dealt<'a>(pub Draws, pub &'a mut Stream);

impl Luck for Dealt<'_> {
    #[inline(always)]
    fn stream(&mut self) -> &mut Stream {
        self.1
    }

    #[inline(always)]
    fn below(&mut self, bound: u64) -> u64 {
        self.0.below(bound)
    }

    #[inline(always)]
    fn normal_between(&mut self, low: f32, high: f32) -> f32 {
        if (low..=high).contains(&self.0.normal) { self.0.normal } else { self.1.normal_between(low, high) }
    }

    #[inline(always)]
    fn gamma2_below(&mut self, limit: f32) -> f32 {
        let (x, stands) = self.0.try_gamma2_below(limit);
        if stands { x } else { self.1.gamma2_below(limit) }
    }

    #[inline(always)]
    fn chance(&mut self, log_probability: f32) -> bool {
        self.0.log_uniform <= log_probability
    }
}

/// A stream that also deals out [`Draws`].
pub struct Dealer {
    pub stream: Stream,
    bits: [u64; HAND],
    normals: [f32; HAND],
    log_uniforms: [f32; HAND],
    n_dealt: usize,
}

impl Dealer {
    pub fn new(stream: Stream) -> Self {
        Self { stream, bits: [0; HAND], normals: [0.0; HAND], log_uniforms: [0.0; HAND], n_dealt: HAND }
    }

    /// Deals to `take` until `count` is used up, or until it returns false. The draws that it refused are returned.
    #[inline(always)]
    pub fn deal_while(&mut self, count: &mut usize, mut take: impl FnMut(Draws) -> bool) -> Option<Draws> {
        while *count > 0 {
            if self.n_dealt == HAND {
                self.refill();
            }
            let (start, end) = (self.n_dealt, HAND.min(self.n_dealt + *count));
            let draws =
                |i: usize| Draws { bits: self.bits[i], normal: self.normals[i], log_uniform: self.log_uniforms[i] };
            let mut next = start;
            while next < end && take(draws(next)) {
                next += 1;
            }
            self.n_dealt = end.min(next + 1);
            *count -= self.n_dealt - start;
            if next < end {
                return Some(draws(next));
            }
        }
        None
    }

    #[inline(always)]
    fn refill(&mut self) {
        const HALF: usize = HAND / 2;
        let seed = self.stream.bits();
        for i in 0..HAND {
            self.bits[i] = split_mix(seed, i);
        }
        for i in 0..HALF {
            [self.normals[i], self.normals[HALF + i]] = normal_pair(split_mix(seed, HAND + i));
        }
        for i in 0..HALF {
            let bits = split_mix(seed, HAND + HALF + i);
            [self.log_uniforms[i], self.log_uniforms[HALF + i]] = [log_uniform(bits), log_uniform(bits << 32)];
        }
        self.n_dealt = 0;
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
        let mut dealer = Dealer::new(Key::new(0).stream());
        std::iter::repeat_with(move || {
            let draws = dealer.deal_while(&mut 1, |_| false).unwrap();
            draw(&mut Dealt(draws, &mut dealer.stream))
        })
    }

    #[test]
    fn truncated_gammas_follow_their_density() {
        for limit in [1e-4, 0.5, 3.0, 25.0] {
            let mut gammas = draws(|luck| luck.gamma2_below(limit));
            assert_follows(0.0..limit, |x| x * (-x).exp(), || gammas.next().unwrap());
        }
    }

    #[test]
    fn no_draws_are_dealt_twice_or_skipped_after_a_refusal() {
        let dealt = |refused: u64| {
            let (mut dealer, mut count, mut all) = (Dealer::new(Key::new(0).stream()), 1000, Vec::new());
            while count > 0 {
                dealer.deal_while(&mut count, |draws| {
                    all.push(draws.bits);
                    draws.bits % 8 >= refused
                });
            }
            all
        };
        assert!(dealt(0).len() == 1000 && dealt(0) == dealt(1) && dealt(0) == dealt(8));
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
