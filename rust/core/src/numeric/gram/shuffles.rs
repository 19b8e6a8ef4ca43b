//! Moving numbers between the lanes of vectors.

use bytemuck::{cast_slice, pod_read_unaligned};
use pulp::Simd;

use crate::numeric::panel::LINE;

pub trait Shuffle: Simd {
    /// With lanes in runs of `RUN`, swaps the odd runs of `a` with the even runs of `b`.
    #[inline(always)]
    fn cross<const RUN: usize>(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        cross_by_rotating::<Self, RUN>(self, a, b)
    }
}

#[inline(always)]
fn cross_by_rotating<S: Simd, const RUN: usize>(simd: S, a: S::f32s, b: S::f32s) -> [S::f32s; 2] {
    let bits: [u32; LINE] = std::array::from_fn(|lane| (lane & RUN) as u32);
    let is_odd = simd.greater_than_u32s(pod_read_unaligned(cast_slice(&bits[..S::F32_LANES])), simd.splat_u32s(0));
    let (rising, falling) = (simd.rotate_right_f32s(b, RUN), simd.rotate_left_f32s(a, RUN));
    [simd.select_f32s(is_odd, rising, a), simd.select_f32s(is_odd, b, falling)]
}

impl Shuffle for pulp::Scalar {}

#[cfg(target_arch = "aarch64")]
impl Shuffle for pulp::aarch64::Neon {}

// On these processors, fixed shuffles are cheaper than rotating and selecting.
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod x86 {
    use pulp::cast;
    use pulp::x86::{V3, V4};

    use super::Shuffle;

    impl Shuffle for V3 {
        #[inline(always)]
        fn cross<const RUN: usize>(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
            let (a, b, avx) = (cast(a), cast(b), self.avx);
            cast(match RUN {
                4 => [avx._mm256_permute2f128_ps::<0x20>(a, b), avx._mm256_permute2f128_ps::<0x31>(a, b)],
                2 => [avx._mm256_shuffle_ps::<0x44>(a, b), avx._mm256_shuffle_ps::<0xee>(a, b)],
                _ => [
                    avx._mm256_blend_ps::<0xaa>(a, avx._mm256_moveldup_ps(b)),
                    avx._mm256_blend_ps::<0xaa>(avx._mm256_movehdup_ps(a), b),
                ],
            })
        }
    }

    impl Shuffle for V4 {
        #[inline(always)]
        fn cross<const RUN: usize>(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
            let (a, b, avx) = (cast(a), cast(b), self.avx512f);
            cast(match RUN {
                8 => [avx._mm512_shuffle_f32x4::<0x44>(a, b), avx._mm512_shuffle_f32x4::<0xee>(a, b)],
                4 => [
                    avx._mm512_mask_shuffle_f32x4::<0xa0>(a, 0xf0f0, b, b),
                    avx._mm512_mask_shuffle_f32x4::<0xf5>(b, 0x0f0f, a, a),
                ],
                2 => [avx._mm512_shuffle_ps::<0x44>(a, b), avx._mm512_shuffle_ps::<0xee>(a, b)],
                _ => [avx._mm512_mask_moveldup_ps(a, 0xaaaa, b), avx._mm512_mask_movehdup_ps(b, 0x5555, a)],
            })
        }
    }
}

/// Transposes the square that the first vectors make, as many of them as a vector has lanes.
#[inline(always)]
pub fn transpose<S: Shuffle>(simd: S, vectors: &mut [S::f32s; LINE]) {
    transpose_blocks::<S, 8>(simd, vectors);
    transpose_blocks::<S, 4>(simd, vectors);
    transpose_blocks::<S, 2>(simd, vectors);
    transpose_blocks::<S, 1>(simd, vectors);
}

#[inline(always)]
fn transpose_blocks<S: Shuffle, const SIDE: usize>(simd: S, vectors: &mut [S::f32s; LINE]) {
    if SIDE < S::F32_LANES {
        for pair in 0..S::F32_LANES / 2 {
            let i = pair / SIDE * 2 * SIDE + pair % SIDE;
            [vectors[i], vectors[i + SIDE]] = simd.cross::<SIDE>(vectors[i], vectors[i + SIDE]);
        }
    }
}

/// The sum of each vector's lanes.
#[inline(always)]
pub fn totals<S: Shuffle>(simd: S, mut vectors: [S::f32s; LINE]) -> [f32; LINE] {
    let mut totals = [0.0; LINE];
    for square in 0..LINE / S::F32_LANES {
        let first = square * S::F32_LANES;
        totals[first..][..S::F32_LANES].copy_from_slice(cast_slice(&[lane_totals(simd, &mut vectors[first..])]));
    }
    totals
}

/// Lane i has the total of vector i, at a third of the cost of summing each vector alone. The vectors are used up.
#[inline(always)]
pub fn lane_totals<S: Shuffle>(simd: S, vectors: &mut [S::f32s]) -> S::f32s {
    fold::<S, 8>(simd, vectors);
    fold::<S, 4>(simd, vectors);
    fold::<S, 2>(simd, vectors);
    fold::<S, 1>(simd, vectors);
    vectors[0]
}

/// Leaves the partial sums of 2 x `HALF` vectors in the first `HALF`.
#[inline(always)]
fn fold<S: Shuffle, const HALF: usize>(simd: S, vectors: &mut [S::f32s]) {
    if HALF < S::F32_LANES {
        for i in 0..HALF {
            let [even, odd] = simd.cross::<HALF>(vectors[i], vectors[i + HALF]);
            vectors[i] = simd.add_f32s(even, odd);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::simd::with_every_simd;

    fn check<S: Shuffle, const RUN: usize>(simd: S) {
        if RUN < S::F32_LANES {
            let numbers: Vec<f32> = (0..2 * S::F32_LANES).map(|lane| lane as f32).collect();
            let [a, b] = pod_read_unaligned(cast_slice(&numbers));
            let mut expected = numbers;
            for lane in (0..S::F32_LANES).filter(|lane| lane & RUN == 0) {
                expected.swap(lane + RUN, S::F32_LANES + lane);
            }
            for crossed in [simd.cross::<RUN>(a, b), cross_by_rotating::<S, RUN>(simd, a, b)] {
                assert_eq!(cast_slice::<_, f32>(&crossed), expected);
            }
        }
    }

    #[test]
    fn both_ways_of_crossing_swap_the_same_runs() {
        with_every_simd!(|simd| {
            check::<_, 1>(simd);
            check::<_, 2>(simd);
            check::<_, 4>(simd);
            check::<_, 8>(simd);
        });
    }
}
