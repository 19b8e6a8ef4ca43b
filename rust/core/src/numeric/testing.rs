//! Checks that several tests share.

use std::ops::Range;

/// The Kolmogorov–Smirnov test at p = 0.0001, against a density known up to a constant.
#[track_caller]
pub fn assert_follows(support: Range<f32>, density: impl Fn(f64) -> f64, mut draw: impl FnMut() -> f32) {
    const DRAWS: usize = 50_000;
    const STEPS: usize = 4096;
    let (low, step) = (f64::from(support.start), f64::from(support.end - support.start) / STEPS as f64);
    let mut counts = [0.0; STEPS];
    for _ in 0..DRAWS {
        let x = draw();
        assert!((support.start..=support.end).contains(&x), "{x} is outside {support:?}");
        counts[(((f64::from(x) - low) / step) as usize).min(STEPS - 1)] += 1.0;
    }
    let masses: Vec<f64> = (0..STEPS).map(|i| density(low + (i as f64 + 0.5) * step)).collect();
    let (total, mut gap) = (masses.iter().sum::<f64>(), 0.0);
    for (count, mass) in counts.iter().zip(masses) {
        gap += count / DRAWS as f64 - mass / total;
        assert!(gap.abs() < 2.23 / (DRAWS as f64).sqrt(), "the distributions differ by {gap} on {support:?}");
    }
}

#[track_caller]
pub fn assert_near(found: impl Into<f64>, expected: f64, tolerance: f64) {
    let found = found.into();
    assert!((found - expected).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}
