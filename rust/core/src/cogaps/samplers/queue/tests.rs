use super::*;
use crate::cogaps::atoms::Atoms;
use crate::cogaps::moves::step;
use crate::cogaps::normal::likelihood::Likelihood;
use crate::cogaps::samplers::conflicts::Rule;
use crate::cogaps::testing::{Example, random_panel};
use crate::runtime::with_threads;

const SWEEPS: u64 = 300;
/// Low enough for atoms to be born, move and die often.
const TEMPERATURE: f32 = 0.002;

fn empty_queue<'a>(turn: &'a Turn, conditional: &'a Conditional) -> Queue<'a> {
    let (n_rows, k) = (conditional.observations.n_rows(), conditional.n_patterns());
    Queue::new(turn, conditional, AtomLine::new(n_rows, k), Panel::zeros(n_rows, k)).unwrap()
}

/// The likelihood of a factor that changes after every proposal.
struct Immediate<'a> {
    sums: RowSums<'a>,
    factor: Panel,
}

impl Likelihood for Immediate<'_> {
    fn temperature(&self) -> f32 {
        TEMPERATURE
    }

    fn is_blind_to(&self, pattern: usize) -> bool {
        self.sums.likelihood(&self.factor, TEMPERATURE).is_blind_to(pattern)
    }

    fn moments(&mut self, element: Element, other: usize) -> (f32, f32, f32) {
        self.sums.likelihood(&self.factor, TEMPERATURE).moments(element, other)
    }
}

impl Tally for Immediate<'_> {
    fn add(&mut self, element: Element, delta: f32) {
        self.factor.add(element, delta);
    }
}

/// The atoms after each sweep.
fn one_at_a_time(turn: &Turn, conditional: &Conditional) -> Vec<Atoms> {
    let Queue { line: AtomLine { mut atoms, .. }, factor, sums, .. } = empty_queue(turn, conditional);
    let mut data = Immediate { sums, factor };
    let sweep = |key: Key| {
        for index in 0..proposals_in_sweep(&atoms, &mut key.stream()) {
            let mut stream = key.child(index).stream();
            step(stream.bits(), &mut atoms, &turn.prior, &mut data, &mut stream);
        }
        atoms.compact();
        atoms.write_factor(data.factor.padded_mut());
        atoms.clone()
    };
    (0..SWEEPS).map(|sweep| turn.key.child(sweep)).map(sweep).collect()
}

/// The mean queue length, if every sweep ends as `expected`. A rule is ignored only once the line has filled.
fn follow(turn: &Turn, conditional: &Conditional, expected: &[Atoms], ignored: Option<Rule>) -> Option<f64> {
    let mut queue = empty_queue(turn, conditional);
    let agrees = (0..).zip(expected).all(|(sweep, expected)| {
        queue.claims.ignored = ignored.filter(|_| sweep >= 30);
        queue.sweep(turn.key.child(sweep), TEMPERATURE).unwrap();
        queue.line.atoms == *expected
    });
    agrees.then_some(queue.line.n_queued as f64 / queue.line.n_queues as f64)
}

fn crowded_examples() -> [Example; 3] {
    [[5, 8, 2], [12, 10, 3], [40, 6, 2]].map(|shape| Example::new(shape, 2.0, false))
}

#[test]
fn the_queue_equals_one_proposal_at_a_time() {
    for example in crowded_examples() {
        for (alpha, seed) in [(0.01, 0), (0.3, 1), (1.0, 2)] {
            let turn = example.turn(alpha, seed);
            let expected = one_at_a_time(&turn, &example.conditional());
            for threads in [1, 2, 7] {
                let length =
                    with_threads(threads, || Ok(follow(&turn, &example.conditional(), &expected, None))).unwrap();
                let length = length.expect("the chains differ");
                assert!(1.0 < length && length < 10.0, "queues of {length} do not both fill and conflict");
            }
        }
    }
}

#[test]
fn every_conflict_rule_is_needed() {
    let example = &crowded_examples()[2];
    let turn = example.turn(0.3, 1);
    let expected = one_at_a_time(&turn, &example.conditional());
    for rule in [Rule::Count, Rule::Row, Rule::Neighbour, Rule::Newcomer] {
        // Without a rule the atoms may even lose their order, which ends in a panic.
        let length = std::panic::catch_unwind(|| follow(&turn, &example.conditional(), &expected, Some(rule)));
        assert_eq!(length.ok().flatten(), None, "{rule:?} made no difference");
    }
}

#[test]
fn kept_and_fresh_terms_equal_recomputation() {
    for example in Example::each_kind() {
        let turn = example.turn(0.01, 0);
        let factor = random_panel(example.n_rows(), example.held.width(), &mut turn.key.stream());
        example.assert_likelihood(
            &factor,
            &mut empty_queue(&turn, &example.conditional()).sums.likelihood(&factor, TEMPERATURE),
        );
    }
}

#[test]
fn the_longest_rows_keep_their_sums_within_the_budget() {
    let example = Example::new([12, 90, 10], 2.0, false);
    let (turn, observations) = (example.turn(0.01, 0), &example.observations);
    let conditional = example.conditional();
    let sums = empty_queue(&turn, &conditional).sums;
    let (kept, others): (Vec<_>, Vec<_>) = (0..12).partition(|&row| sums.is_kept(row));
    assert!(!kept.is_empty() && kept.len() * 10 * 10 * 4 <= 6 * observations.n_entries());
    let length = |&row: &usize| observations.reweighted(row).columns.len();
    assert!(kept.iter().map(length).min() > others.iter().map(length).max());
}
