use std::time::Duration;

use super::*;
use crate::numeric::panel::Panel;
use crate::numeric::random::Key;
use crate::numeric::sparse::CsrBuffer;
use crate::runtime::{Monitor, with_threads};

const CELLS: usize = 300;
const GENES: usize = 60;
const K: usize = 3;

/// Cell i is wholly of pattern i mod 3, whose genes are eight times as high.
fn example() -> (CsrBuffer, Panel, Panel) {
    let cells = Panel::from_fn(CELLS, K, |cell, k| f32::from(cell % K == k));
    let genes = Panel::from_fn(GENES, K, |gene, k| if gene % K == k { 8.0 } else { 1.0 });
    let mut stream = Key::new(1).stream();
    let count = |at: usize| stream.poisson(genes.row(at % GENES)[at / GENES % K].into()) as f32;
    (CsrBuffer::from_dense(&(0..CELLS * GENES).map(count).collect::<Vec<_>>(), GENES), cells, genes)
}

fn one_batch() -> Batches {
    Batches::new(vec![0; CELLS], vec![0.0], CELLS).unwrap()
}

fn new_chain(counts: &CsrBuffer) -> Chain {
    let options = Options { n_patterns: K, max_steps: 200, n_refits: 2, fixed_genes: None, seed: 5 };
    Chain::new(counts.view().unwrap(), &[1.0; GENES], one_batch(), options).unwrap()
}

fn finished(mut chain: Chain, threads: usize) -> Found {
    with_threads(threads, || chain.advance(Duration::MAX, &Monitor::default()).and_then(|()| chain.found())).unwrap()
}

#[test]
fn a_chain_finds_the_types_with_the_same_bits_on_any_threads_and_across_a_pause() {
    let (counts, ..) = example();
    let found = finished(new_chain(&counts), 1);
    let top = |cell: usize| (0..K).max_by(|&a, &b| found.cells[cell * K + a].total_cmp(&found.cells[cell * K + b]));
    assert!(found.is_settled && top(0) != top(1) && top(1) != top(2) && top(0) != top(2));
    assert!((0..CELLS).all(|cell| top(cell) == top(cell % K)));
    assert!(found.margins.iter().all(|&margin| margin > 10.0));

    let mut paused = new_chain(&counts);
    while !paused.is_finished() {
        paused.advance(Duration::ZERO, &Monitor::default()).unwrap();
        let mut resumed = new_chain(&counts);
        resumed.restore(&paused.store()).unwrap();
        paused = resumed;
    }
    assert_eq!(finished(paused, 1), found);
    assert_eq!(finished(new_chain(&counts), 3), found);
}

#[test]
fn a_gene_in_pure_cells_gets_its_mean_and_the_standard_error_of_that() {
    let (counts, cells, _) = example();
    let by_gene = counts.view().unwrap().transposed();
    let found = fit_genes(counts.view().unwrap(), &cells, &one_batch(), None, &Monitor::default()).unwrap();
    for (at, (&mean, &sd)) in found.means.iter().zip(&found.sds).enumerate() {
        let (rows, values) = by_gene.view().unwrap().row(at / K);
        let own = rows.iter().zip(values).filter(|(cell, _)| **cell as usize % K == at % K);
        let plain = own.map(|(_, value)| value).sum::<f32>() / 100.0;
        assert!((mean / plain - 1.0).abs() < 0.05, "{mean} {plain}");
        assert!((0.9..1.35).contains(&(sd / (plain / 100.0).sqrt())), "{sd} {plain}");
    }
}

#[test]
fn a_cell_gets_the_weights_that_plain_fixed_point_steps_reach() {
    let (counts, _, genes) = example();
    let (counts, effects) = (counts.view().unwrap(), Panel::from_fn(GENES, 1, |_, _| 1.0));
    let found = weigh_cells(counts, &[1.0; GENES], &genes, &effects, &one_batch(), &Monitor::default()).unwrap();
    for cell in 0..20 {
        let ((columns, values), mut shares) = (counts.row(cell), [1.0 / 3.0; K]);
        for _ in 0..2000 {
            let mut taken = [cells::PRIOR_SHAPE; K];
            for (&gene, value) in columns.iter().zip(values) {
                let parts = [0, 1, 2].map(|k| shares[k] * genes.row(gene as usize)[k]);
                (0..K).for_each(|k| taken[k] += value * parts[k] / parts.iter().sum::<f32>());
            }
            shares = taken.map(|x| x / taken.iter().sum::<f32>());
        }
        assert!((0..K).all(|k| (found.shares[cell * K + k] - shares[k]).abs() < 1e-3));
    }
}

#[test]
fn no_batch_effect_passes_its_bound() {
    let (batches, mut effects) = (Batches::new(vec![0, 1], vec![0.2, 0.0], 2).unwrap(), [0.0; 2]);
    batches.learn(&[1e6, 1e6], &[100.0, 100.0], false, &mut effects);
    assert_eq!(effects, [(MAX_SPREADS * 0.2).exp(), 1.0]);
}

#[test]
fn a_mix_subtracts_a_pattern_only_where_that_is_allowed() {
    // The last pattern is the first and the second, less the third.
    let patterns = Panel::from_dense(&[2., 0., 0., 2., 0., 2., 0., 2., 1., 1., 1., 1., 1., 0., 1., 0.], 4);
    let gram = patterns.cross(&patterns, |_| 1.0);
    let signed: Vec<f32> = mixes::signed_mixes(&gram, 0.0).column(3).collect();
    assert!(signed.iter().zip([1.0, 1.0, -1.0, 0.0]).all(|(found, due)| (found - due).abs() < 1e-3), "{signed:?}");
    let plain: Vec<f32> = mixes::plain_mixes(&gram).column(3).collect();
    assert!(plain[2..] == [0.0; 2] && (plain[0] + plain[1] - 1.0).abs() < 1e-6, "{plain:?}");
}

#[test]
fn a_split_parts_two_types_that_share_a_pattern() {
    let (counts, monitor) = (example().0, Monitor::default());
    let data = observations::Observations::new(counts.view().unwrap(), &[1.0; GENES], one_batch()).unwrap();
    let mut stream = Key::new(2).stream();
    let mut factors = ascent::Factors::random(&data, 2, &mut stream);
    factors.cells = Panel::from_fn(CELLS, 2, |cell, k| data.depths[cell] * f32::from((cell % K).min(1) == k));
    factors.genes = Panel::from_fn(GENES, 2, |gene, k| [[8.0, 1.0], [1.0, 4.5]][(gene % K).min(1)][k] / 200.0);
    splits::split_patterns(&data, &mut factors, 1, splits::FirstGuess::Random(&mut stream), &monitor).unwrap();
    let top = |cell: usize| (0..K).find(|&k| factors.cells.row(cell)[k] > 0.5 * data.depths[cell]).unwrap();
    assert!(top(0) == 0 && top(1) + top(2) == 3 && (0..CELLS).all(|cell| top(cell) == top(cell % K)));
}
