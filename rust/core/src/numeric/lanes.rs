//! Rows of numbers that lie side by side, so that every operation acts on all of them at once.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
use pulp::Simd;

pub const WIDTH: usize = 64;

#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct Lanes<const N: usize = WIDTH>([f32; N]);

// SAFETY: zero is a valid f32.
unsafe impl<const N: usize> Zeroable for Lanes<N> {}
// SAFETY: every bit pattern is a valid f32, and `ZERO`, which all lanes start from, rules out an N that needs padding.
unsafe impl<const N: usize> Pod for Lanes<N> {}

impl<const N: usize> Deref for Lanes<N> {
    type Target = [f32; N];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<const N: usize> DerefMut for Lanes<N> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<const N: usize> Lanes<N> {
    pub const ZERO: Self = {
        assert!(N.is_multiple_of(32), "the kernels take two vectors of up to sixteen lanes at a time");
        Self([0.0; N])
    };

    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> f32) -> Self {
        let mut lanes = Self::ZERO;
        for lane in 0..N {
            lanes[lane] = value(lane);
        }
        lanes
    }

    #[inline(always)]
    pub fn add(&mut self, mut term: impl FnMut(usize) -> f32) {
        *self = Self::from_fn(|lane| self[lane] + term(lane));
    }

    #[inline(always)]
    pub fn sum(&self) -> f64 {
        self.iter().map(|&value| f64::from(value)).sum()
    }

    #[inline(always)]
    pub fn vectors<S: Simd>(&self) -> &[S::f32s] {
        bytemuck::cast_slice(&self.0)
    }

    #[inline(always)]
    pub fn vectors_mut<S: Simd>(&mut self) -> &mut [S::f32s] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// A sparse row times a dense matrix of `N` columns.
#[inline(always)]
pub fn row_times<const N: usize>((columns, values): (&[u32], &[f32]), dense: &[Lanes<N>]) -> Lanes<N> {
    let mut product = Lanes::ZERO;
    for (&column, &value) in columns.iter().zip(values) {
        let row = &dense[column as usize];
        product.add(|lane| value * row[lane]);
    }
    product
}
