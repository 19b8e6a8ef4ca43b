use super::*;
use crate::cogaps::normal::chi_square::chi_square;
use crate::cogaps::testing::{Example, random_panel};
use crate::numeric::random::Key;
use crate::numeric::testing::assert_near;

#[test]
fn terms_after_a_change_give_the_rest_of_the_gain() {
    let parabola = Parabola { s: 4.0, m: 3.0 };
    assert_eq!(parabola.gain(0.5), 1.0);
    assert_eq!(parabola.gain(0.5) + parabola.after(0.5).gain(1.5), parabola.gain(2.0));
}

#[test]
fn only_a_zero_pattern_is_blind() {
    let mut example = Example::new([4, 30, 3], 1.0, false);
    (0..30).for_each(|row| example.held.row_mut(row)[1] = 0.0);
    let conditional = Conditional::new(&example.observations, &example.held);
    assert_eq!([0, 1, 2].map(|pattern| conditional.is_blind_to(pattern)), [false, true, false]);
}

#[test]
fn chi_square_follows_its_definition() {
    for example in Example::each_kind() {
        let factor = random_panel(example.n_rows(), example.held.width(), &mut Key::new(0).stream());
        let found = chi_square(&example.observations, &factor, &example.held, &example.monitor).unwrap();
        assert_near(found, example.chi_square(&factor), 1e-6 * found);
    }
}
