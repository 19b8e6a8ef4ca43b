use super::*;
use crate::cogaps::atoms::Atoms;
use crate::cogaps::luck::{HAND, Hand};
use crate::cogaps::moves::{KIND_BITS, MOVE, step};
use crate::cogaps::testing::{Example, random_panel};
use crate::numeric::random::Key;
use crate::numeric::testing::assert_near;

#[test]
fn cached_terms_equal_recomputation() {
    for example in Example::each_kind() {
        let (turn, n_rows) = (example.turn(0.01, 0), example.n_rows());
        let factor = random_panel(n_rows, example.held.width(), &mut Key::new(0).stream());
        let mut cache = Cache::new(&turn.conditional, n_rows);
        cache.refresh(0, factor.padded(), turn.monitor).unwrap();
        example.assert_likelihood(&factor, &mut cache.view(0, 0.5));

        let squares = example.data().mean_and_weighted_squares().unwrap().1;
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
    let mut cache = Cache::new(&turn.conditional, 12);
    cache.refresh(0, factor.padded(), turn.monitor).unwrap();
    example.assert_likelihood(&factor, &mut cache.view(0, 1.0));
}

#[test]
fn the_cache_does_not_drift_over_the_longest_turn() {
    for example in Example::each_kind() {
        let (turn, n_rows, k) = (example.turn(0.1, 0), example.n_rows(), example.held.width());
        let (mut atoms, mut factor) = (Atoms::new(n_rows, k), Panel::zeros(n_rows, k));
        let (mut cache, mut stream) = (Cache::new(&turn.conditional, n_rows), turn.key.stream());
        cache.refresh(0, factor.padded(), turn.monitor).unwrap();
        (0..1000).for_each(|_| grouped_sweep(&mut atoms, &turn.prior, &mut cache.view(0, 1.0), &mut stream));
        atoms.write_factor(factor.padded_mut());
        assert!(example.chi_square(&factor) < example.chi_square(&Panel::zeros(n_rows, k)));
        example.assert_likelihood(&factor, &mut cache.view(0, 1.0));
    }
}

#[test]
fn a_quick_move_equals_a_plain_one() {
    let example = Example::new([12, 90, 3], 2.0, false);
    let turn = example.turn(0.3, 0);
    let run = |is_quick: bool| {
        let (mut atoms, mut cache, mut stream) =
            (Atoms::new(12, 3), Cache::new(&turn.conditional, 12), turn.key.stream());
        cache.refresh(0, Panel::zeros(12, 3).padded(), turn.monitor).unwrap();
        // At a low temperature, many moves between bins are accepted.
        let mut cached = cache.view(0, 0.002);
        for _ in 0..100 {
            grouped_sweep(&mut atoms, &turn.prior, &mut cached, &mut stream);
            let hand = Hand::deal(&mut stream);
            for index in 0..HAND {
                let (bits, mut luck) = (hand.bits[index] & !KIND_BITS | MOVE, hand.luck(index, &mut stream));
                if is_quick && atoms.count() >= 2 {
                    sweep::quick_move(bits, &mut atoms, &mut cached, &mut luck);
                } else {
                    step(bits, &mut atoms, &turn.prior, &mut cached, &mut luck);
                }
            }
        }
        (atoms, cache.residuals)
    };
    assert_eq!(run(true), run(false));
}
