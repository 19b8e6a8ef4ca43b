use super::*;
use crate::numeric::random::Key;
use crate::numeric::testing::{assert_follows, assert_near};

const PRIOR: Prior = Prior { alpha: 0.5, lambda: 0.5, max_mass: 4.0, min_mass: 1e-5, min_precision: 1e-5 };
const BIN: u64 = 1 << 32;

/// Every row has precision `s`, and row i has the residual `m[i]`.
struct Fixed {
    s: f32,
    m: [f32; 2],
}

impl Likelihood for Fixed {
    fn temperature(&self) -> f32 {
        1.0
    }

    fn is_blind_to(&self, _: usize) -> bool {
        self.s == 0.0
    }

    fn moments(&mut self, element: Element, _: usize) -> (f32, f32, f32) {
        (self.s, self.m[element.row], self.s)
    }
}

/// Two rows of one pattern, with an atom of mass 1 and another of mass 2.
fn atoms_at(positions: [u64; 2]) -> Atoms {
    let mut atoms = Atoms::new(2, 1);
    for (slot, position) in (0..).zip(positions) {
        atoms.reserve(position);
        atoms.admit(slot, slot as f32 + 1.0);
    }
    atoms
}

fn outcomes(proposal: Proposal, atoms: Atoms, mut data: Fixed) -> impl Iterator<Item = Outcome> {
    let mut stream = Key::new(0).stream();
    std::iter::repeat_with(move || proposal.evaluate(&atoms, &PRIOR, &mut data, &mut stream))
}

fn share(outcomes: impl Iterator<Item = Outcome>, counts: impl Fn(&Outcome) -> bool) -> f64 {
    outcomes.take(100_000).filter(counts).count() as f64 / 1e5
}

fn births(s: f32, m: f32) -> impl Iterator<Item = Option<f32>> {
    let outcomes = outcomes(Proposal::Birth { slot: 0, position: 0 }, atoms_at([0, BIN]), Fixed { s, m: [m, 0.0] });
    outcomes.map(|outcome| if let Outcome::Born { mass, .. } = outcome { mass } else { panic!("{outcome:?}") })
}

fn exchanges(positions: [u64; 2], data: Fixed) -> impl FnMut() -> f32 {
    let mut outcomes = outcomes(Proposal::Exchange { slot: 0, partner: 1 }, atoms_at(positions), data);
    move || outcomes.find_map(|o| if let Outcome::Exchanged { amount, .. } = o { Some(amount) } else { None }).unwrap()
}

#[test]
fn the_prior_follows_the_scale_of_the_data() {
    let prior = Prior::new(&SideOptions::default(), 8, 2.0);
    assert_eq!((prior.lambda, prior.max_mass), (0.02, 5000.0));
}

#[test]
fn kinds_have_their_frequencies() {
    let (atoms, mut stream) = (atoms_at([0, BIN]), Key::new(0).stream());
    assert!((0..100).all(|_| Kind::choose(stream.bits(), 1, &atoms, &PRIOR) == Kind::Birth));
    // Three atoms, where the prior expects one.
    for (kind, expected) in [(Kind::Birth, 0.125), (Kind::Death, 0.375), (Kind::Move, 0.25), (Kind::Exchange, 0.25)] {
        let count = (0..100_000).filter(|_| Kind::choose(stream.bits(), 3, &atoms, &PRIOR) == kind).count();
        assert_near(count as f64 / 1e5, expected, 0.005);
    }
}

#[test]
fn a_move_goes_anywhere_between_its_neighbours() {
    let (atoms, mut stream) = (atoms_at([BIN / 2, BIN]), Key::new(0).stream());
    // Each atom is picked half the time: the first has [0, 1), and the second (0.5, 2).
    let density = |x: f64| f64::from(x < 1.0) + f64::from(x > 0.5) / 1.5;
    assert_follows(0.0..2.0, density, || match Proposal::draw(Kind::Move, stream.bits(), &atoms, &mut stream) {
        Proposal::Move { position, .. } => position as f32 / BIN as f32,
        other => panic!("{other:?}"),
    });
}

#[test]
fn a_birth_draws_from_the_conditional_posterior() {
    let mut masses = births(2.0, 6.5).flatten();
    assert_follows(0.0..4.0, |x| (x * (6.5 - x) - 0.5 * x).exp(), || masses.next().unwrap());
}

#[test]
fn a_blind_birth_draws_from_the_prior() {
    let mut masses = births(0.0, 0.0).flatten();
    assert_follows(0.0..50.0, |x| (-0.5 * x).exp(), || masses.next().unwrap());
}

#[test]
fn a_birth_fails_in_the_tails_and_without_precision() {
    // With s = 1, the interval [0, 4] is 0.5 − m above the mean, and m − 4.5 below it.
    let succeeds = |(s, m)| births(s, m).next().unwrap().is_some();
    assert_eq!(
        [(1.0, -1.1), (1.0, -1.2), (1.0, 6.1), (1.0, 6.2), (1e-6, 0.5)].map(succeeds),
        [true, false, true, false, false]
    );
}

#[test]
fn a_death_redraws_the_mass_and_keeps_it_by_its_likelihood() {
    // Without the atom, s = 2 and m = 0.5.
    let deaths = || outcomes(Proposal::Death { slot: 0 }, atoms_at([0, BIN]), Fixed { s: 2.0, m: [-1.5, 0.0] });
    let (drawn, kept) = (|x: f64| (-x * x).exp(), |x: f64| (x * (0.5 - x)).exp().min(1.0));
    let mut masses = deaths().filter_map(|o| if let Outcome::Reweighed { mass, .. } = o { Some(mass) } else { None });
    assert_follows(0.0..4.0, |x| drawn(x) * kept(x), || masses.next().unwrap());

    let grid = || (0..4000).map(|i| (f64::from(i) + 0.5) / 1000.0);
    let survival = grid().map(|x| drawn(x) * kept(x)).sum::<f64>() / grid().map(drawn).sum::<f64>();
    assert_near(share(deaths(), |o| *o == Outcome::Died { slot: 0 }), 1.0 - survival, 0.005);
}

#[test]
fn a_move_is_a_metropolis_step() {
    let accepted = |position| {
        let moves =
            outcomes(Proposal::Move { slot: 0, position }, atoms_at([0, 2 * BIN - 1]), Fixed { s: 1.0, m: [0.3, 0.5] });
        share(moves, |outcome| *outcome == Outcome::Moved { slot: 0, position })
    };
    assert_near(accepted(BIN), (0.2f64 - 1.0).exp(), 0.005);
    assert_eq!(accepted(BIN - 1), 1.0);
}

#[test]
fn an_exchange_between_bins_draws_from_the_likelihood() {
    assert_follows(-1.0..2.0, |x| (x * (1.5 - x)).exp(), exchanges([0, BIN], Fixed { s: 1.0, m: [2.0, 0.5] }));
}

#[test]
fn an_exchange_within_a_bin_redraws_the_heavier_mass() {
    let mut amount = exchanges([0, 1], Fixed { s: 1.0, m: [0.0; 2] });
    assert_follows(0.0..3.0, |x| x * (-0.5 * x).exp(), || 2.0 - amount());
}
