//! Random streams, each named by a key so that a work item draws the same numbers on any thread.

use rand::{Rng, RngExt, SeedableRng};
use rand_distr::{Distribution, Exp1, Poisson, StandardNormal};
use rand_xoshiro::{SplitMix64, Xoshiro256PlusPlus};

/// The name of a stream, derived from a seed and a path of indices.
#[derive(Clone, Copy, Debug)]
pub struct Key(u64);

impl Key {
    #[inline]
    pub fn new(seed: u64) -> Self {
        Self(SplitMix64::seed_from_u64(seed).next_u64())
    }

    #[inline]
    pub fn child(self, index: u64) -> Self {
        Self::new(self.0 ^ index)
    }

    #[inline]
    pub fn stream(self) -> Stream {
        Stream(Xoshiro256PlusPlus::seed_from_u64(self.0))
    }
}

/// xoshiro256++, with the distributions that the samplers need.
#[derive(Clone, Debug)]
pub struct Stream(Xoshiro256PlusPlus);

impl Stream {
    #[inline(always)]
    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Uniform on `0..bound`.
    #[inline(always)]
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    /// Uniform on [0, 1).
    #[inline(always)]
    pub fn uniform(&mut self) -> f32 {
        self.0.random()
    }

    #[inline(always)]
    pub fn normal(&mut self) -> f32 {
        StandardNormal.sample(&mut self.0)
    }

    #[inline(always)]
    pub fn exponential(&mut self) -> f32 {
        Exp1.sample(&mut self.0)
    }

    /// True with probability min(1, exp(`log_probability`)).
    #[inline(always)]
    pub fn chance(&mut self, log_probability: f32) -> bool {
        log_probability >= 0.0 || self.exponential() > -log_probability
    }

    /// # Panics
    /// If `mean` is not positive.
    pub fn poisson(&mut self, mean: f64) -> u64 {
        self.0.sample(Poisson::new(mean).expect("a positive mean")) as u64
    }

    /// A standard normal within `[low, high]`. Slow unless the interval comes within about 2 of zero.
    #[inline(always)]
    pub fn normal_between(&mut self, low: f32, high: f32) -> f32 {
        let z = self.normal();
        if (low <= z) & (z <= high) { z } else { self.normal_between_by_rejection(low, high) }
    }

    /// The same, for an interval that plain draws have missed.
    pub fn normal_between_by_rejection(&mut self, low: f32, high: f32) -> f32 {
        let (sign, low, high) = if high < 0.0 { (-1.0, -high, -low) } else { (1.0, low, high) };
        let peak = low.max(0.0);
        loop {
            let (z, log_acceptance) = if high - low < 1.5 {
                let z = low + (high - low) * self.uniform();
                (z, (peak * peak - z * z) / 2.0)
            } else if low > 0.0 {
                // Robert's (1995) envelope: an exponential of the rate that rejects least.
                let rate = (low + (low * low + 4.0).sqrt()) / 2.0;
                let z = low + self.exponential() / rate;
                (z, -(z - rate) * (z - rate) / 2.0)
            } else {
                (self.normal(), 0.0)
            };
            if (low..=high).contains(&z) && self.chance(log_acceptance) {
                return sign * z;
            }
        }
    }

    /// Gamma of shape 2 and scale 1, cut at `limit`.
    pub fn gamma2_below(&mut self, limit: f32) -> f32 {
        loop {
            if limit < 2.0 {
                let x = limit * self.uniform().sqrt();
                if self.chance(-x) {
                    return x;
                }
            } else {
                let x = self.exponential() + self.exponential();
                if x <= limit {
                    return x;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
