//! Logarithms and exponentials without branches or library calls, so that loops over lanes vectorise.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// eˣ − 1, with x held between −87 and 88, where eˣ is a normal number.
#[inline(always)]
pub fn exp_m1(x: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves that in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    // ln 2 in two parts, of which the first has so few bits that its multiples are exact.
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    let x = x.clamp(-87.0, 88.0);
    let shifted = x * LOG2_E + ROUNDER;
    let (halvings, power) = (shifted - ROUNDER, f32::from_bits(shifted.to_bits().wrapping_add(127) << 23));
    let r = x - halvings * LN_2_PARTS[0] - halvings * LN_2_PARTS[1];
    let series = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    power * (r + r * r * (0.5 + r * (1.0 / 6.0 + r * series))) + (power - 1.0)
}

/// The natural logarithm of a positive, normal number.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let doublings = (x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32) >> 23;
    let near_one = f32::from_bits(x.to_bits().wrapping_sub((doublings << 23) as u32));
    let s = (near_one - 1.0) / (near_one + 1.0);
    let z = s * s;
    doublings as f32 * LN_2 + s * (2.0 + z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0))))
}

/// ln(1 + x) for a finite x that is not negative.
#[inline(always)]
pub fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    ln(sum) + (x - (sum - 1.0)) / sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_agree_with_the_standard_library_to_six_digits() {
        let close = |found: f32, expected: f64| (f64::from(found) - expected).abs() <= 1e-6 * expected.abs();
        for x in (-37_000..38_000).map(|step| 10_f32.powf(step as f32 / 1000.0)) {
            assert!(close(ln(x), f64::from(x).ln()) && close(ln_1p(x), f64::from(x).ln_1p()), "{x}");
            assert!(close(exp_m1(-x), f64::from(-x).exp_m1()), "{x}");
            assert!(close(exp_m1(x), f64::from(x).min(88.0).exp_m1()), "{x}");
        }
        assert_eq!([exp_m1(0.0), ln(1.0), ln_1p(0.0)], [0.0; 3]);
    }
}
