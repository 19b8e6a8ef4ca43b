use super::sweep::{ShortCuts, full_step};
use super::*;
use crate::cogaps::moves::{BIRTH_OR_DEATH, EXCHANGE, MOVE};
use crate::cogaps::testing::{Example, random_panel};
use crate::numeric::random::Key;
use crate::numeric::testing::assert_near;

#[test]
fn cached_terms_equal_recomputation() {
    for example in Example::each_kind() {
        let (turn, n_rows) = (example.turn(0.01, 0), example.n_rows());
        let factor = random_panel(n_rows, example.held.width(), &mut Key::new(0).stream());
        let parts = &[example.conditional()][..];
        let mut cache = Cache::new(&parts, n_rows, example.held.width());
        cache.refresh(0, factor.padded(), turn.monitor).unwrap();
        let mut cached = cache.block(0, factor.padded());
        cached.temperature = 0.5;
        example.assert_likelihood(&factor, &mut cached);

        let squares = example.data().totals(0..n_rows).weighted_squares;
        let chi_square = example.chi_square(&factor);
        assert_near(squares - cache.explained(0, factor.padded()), chi_square, 1e-5 * chi_square);
    }
}

#[test]
fn patterns_seen_only_at_large_values_keep_their_precision() {
    let mut example = Example::new([12, 200, 2], 1e5, false);
    let large = example.observations.reweighted(5).columns.to_vec();
    (0..200).filter(|column| !large.contains(column)).for_each(|column| example.held.row_mut(column as usize)[0] = 0.0);
    let (turn, factor) = (example.turn(0.01, 0), random_panel(12, 2, &mut Key::new(0).stream()));
    let parts = &[example.conditional()][..];
    let mut cache = Cache::new(&parts, 12, example.held.width());
    cache.refresh(0, factor.padded(), turn.monitor).unwrap();
    example.assert_likelihood(&factor, &mut cache.block(0, factor.padded()));
}

#[test]
fn the_cache_does_not_drift_over_the_longest_turn() {
    for example in Example::each_kind() {
        let (turn, n_rows, k) = (example.turn(0.1, 0), example.n_rows(), example.held.width());
        let (mut atoms, mut factor) = (Atoms::new(n_rows, k), Panel::zeros(n_rows, k));
        let parts = &[example.conditional()][..];
        let (mut cache, mut dealer) =
            (Cache::new(&parts, n_rows, example.held.width()), Dealer::new(turn.key.stream()));
        cache.refresh(0, factor.padded(), turn.monitor).unwrap();
        let mut cached = cache.block(0, factor.padded());
        (0..1000).for_each(|_| sweep(&mut atoms, &turn.prior, &mut cached, &mut dealer));
        atoms.write_factor(factor.padded_mut());
        assert!(example.chi_square(&factor) < example.chi_square(&Panel::zeros(n_rows, k)));
        example.assert_likelihood(&factor, &mut cached);
    }
}

/// Low temperatures and a low cap on masses bring proposals close to each limit of the short cuts.
#[test]
fn a_short_cut_does_what_the_full_step_would() {
    for (temperature, max_mass, scale) in [(1.0, 100.0, 2.0), (0.002, 100.0, 2.0), (0.01, 0.1, 2.0), (2e-8, 100.0, 0.5)]
    {
        let example = Example::new([12, 90, 3], scale, false);
        let mut turn = example.turn(0.3, 0);
        turn.prior.max_mass *= max_mass / 100.0;
        let (mut atoms, mut dealer) = (Atoms::new(12, 3), Dealer::new(turn.key.stream()));
        let parts = &[example.conditional()][..];
        let mut caches = [(); 2].map(|()| Cache::new(&parts, 12, example.held.width()));
        let (mut factor, mut n_short) = (Panel::zeros(12, 3), [0; 3]);
        caches.iter_mut().for_each(|cache| cache.refresh(0, factor.padded(), turn.monitor).unwrap());
        for kind in [MOVE, EXCHANGE, BIRTH_OR_DEATH].repeat(10_000) {
            let [mut short, mut full] = caches.each_mut().map(|cache| cache.block(0, factor.padded()));
            (short.temperature, full.temperature) = (temperature, temperature);
            let (before, mut found) = (atoms.clone(), atoms.clone());
            let draws = dealer.deal_while(&mut 1, |_| false).unwrap();
            let is_settled = ShortCuts::new(&mut found, &turn.prior, &mut short).settle(kind, draws).is_some();
            full_step(kind, draws, &mut atoms, &turn.prior, &mut full, &mut dealer.stream);
            if is_settled {
                n_short[kind as usize] += 1;
                assert_eq!(found.count(), atoms.count());
                for slot in 0..atoms.n_slots() {
                    assert_eq!(found[slot].position, atoms[slot].position);
                    assert_near(found[slot].mass, atoms[slot].mass.into(), 1e-4 * f64::from(1.0 + atoms[slot].mass));
                }
                for bin in 0..36 {
                    let (found, expected) = (short.of_bin(bin), full.of_bin(bin));
                    assert_near(found.m, expected.m.into(), 1e-3 * f64::from(expected.s));
                }
            } else {
                assert_eq!(found, before);
            }
            atoms.compact();
            atoms.write_factor(factor.padded_mut());
        }
        assert!(temperature < 1e-3 || n_short.iter().all(|&count| count > 500), "{n_short:?}");
    }
}
