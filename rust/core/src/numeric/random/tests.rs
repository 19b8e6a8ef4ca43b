use super::*;
use crate::numeric::testing::assert_follows;

fn stream() -> Stream {
    Key::new(1).stream()
}

#[test]
fn the_generator_is_xoshiro256_plus_plus() {
    // The authors' reference output for the state (1, 2, 3, 4).
    let state: [u8; 32] = bytemuck::cast([1u64, 2, 3, 4].map(u64::to_le));
    let mut stream = Stream(Xoshiro256PlusPlus::from_seed(state));
    assert_eq!([(); 4].map(|()| stream.bits()), [41_943_041, 58_720_359, 3_588_806_011_781_223, 3_591_011_842_654_386]);
}

/// A dependency that changes these changes every seeded result, which the changelog must then say.
#[test]
fn seeded_draws_are_pinned() {
    let mut stream = Key::new(7).child(3).stream();
    let draws = (stream.bits(), stream.uniform(), stream.normal(), stream.exponential(), stream.poisson(300.0));
    assert_eq!(draws, (10_076_371_451_302_012_847, 0.635_437_6, -1.545_108_2, 4.042_626, 309));
}

#[test]
fn nearby_keys_give_different_streams() {
    let keys =
        (0..20).flat_map(|seed| (0..20).flat_map(move |i| (0..20).map(move |j| Key::new(seed).child(i).child(j))));
    let firsts: std::collections::HashSet<_> = keys.map(|key| key.stream().bits()).collect();
    assert_eq!(firsts.len(), 8000);
}

#[test]
fn plain_draws_follow_their_densities() {
    let mut stream = stream();
    assert_follows(0.0..1.0, |_| 1.0, || stream.uniform());
    assert_follows(0.0..1e6, |_| 1.0, || stream.below(1_000_000) as f32);
    assert_follows(-8.0..8.0, |z| (-z * z / 2.0).exp(), || stream.normal());
    assert_follows(0.0..30.0, |x| (-x).exp(), || stream.exponential());
}

#[test]
fn truncated_normals_follow_their_density() {
    let mut stream = stream();
    for (low, high) in [(-9.0, 9.0), (-0.3, 0.2), (1.6, 1.7), (1.5, 9.0), (-9.0, -1.2), (-0.1, 4.0), (-2.5, -1.3)] {
        assert_follows(low..high, |z| (-z * z / 2.0).exp(), || stream.normal_between(low, high));
    }
}

#[test]
fn truncated_gammas_follow_their_density() {
    let mut stream = stream();
    for limit in [1e-4, 0.5, 1.99, 2.0, 25.0] {
        assert_follows(0.0..limit, |x| x * (-x).exp(), || stream.gamma2_below(limit));
    }
}

#[test]
fn poisson_counts_follow_their_distribution() {
    let mut stream = stream();
    for mean in [10.0f64, 300.0] {
        let log_factorial = |n: u64| (1..=n).map(|i| (i as f64).ln()).sum::<f64>();
        let masses: Vec<_> = (0..512).map(|n| (n as f64 * mean.ln() - mean - log_factorial(n)).exp()).collect();
        // A uniform spreads each count over its unit interval.
        assert_follows(0.0..512.0, |x| masses[x as usize], || stream.poisson(mean) as f32 + stream.uniform());
    }
}

#[test]
fn chance_has_its_probability() {
    let mut stream = stream();
    for (log_probability, expected) in [(2.0, 1.0), (0.0, 1.0), (-0.5, 0.6065), (-3.0, 0.0498), (f32::NAN, 0.0)] {
        let share = (0..100_000).filter(|_| stream.chance(log_probability)).count() as f32 / 1e5;
        assert!((share - expected).abs() < 0.005, "{share} for {log_probability}");
    }
}
