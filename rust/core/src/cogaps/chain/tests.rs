use super::*;
use crate::cogaps::normal::chi_square::chi_square;
use crate::cogaps::options::{Sampler, Schedule, SideOptions};
use crate::cogaps::testing::Example;
use crate::numeric::panel::Panel;
use crate::numeric::sparse::CsrBuffer;
use crate::numeric::testing::assert_near;
use crate::runtime::with_threads;

/// The second has a held factor in pieces, so that the thread count decides which blocks are summed together.
fn cases() -> [(Example, Options); 3] {
    let options = |sampler, k, n_iterations| Options {
        sampler,
        n_snapshots: [1, 2],
        n_shards: 3,
        ..Options::new(k, n_iterations)
    };
    [
        (Example::new([170, 200, 4], 2.0, true), options(Sampler::Blocks, 4, 200)),
        (Example::new([130, 2500, 50], 2.0, false), options(Sampler::Blocks, 50, 4)),
        (Example::new([40, 60, 3], 2.0, false), options(Sampler::Queue, 3, 60)),
    ]
}

fn start(example: &Example, options: &Options) -> Chain {
    Chain::new(example.data(), options.clone(), &example.monitor).unwrap()
}

fn finish(mut chain: Chain) -> Fit {
    let monitor = Monitor::default();
    chain.advance(Duration::MAX, &monitor).unwrap();
    chain.fit(&monitor).unwrap()
}

#[test]
fn the_thread_count_changes_no_bit_and_the_seed_does() {
    for (example, options) in cases() {
        let [one, two, seven] = [1, 2, 7].map(|n| with_threads(n, || Ok(finish(start(&example, &options)))).unwrap());
        assert!(one == two && one == seven);
        assert!(one != finish(start(&example, &Options { seed: 1, ..options })));
    }
}

#[test]
fn a_chain_cancelled_at_any_moment_resumes_to_the_same_bits() {
    for (example, options) in cases() {
        let (mut chain, mut patience) = (start(&example, &options), Duration::from_micros(50));
        while !chain.is_finished() {
            let monitor = Monitor::default();
            std::thread::scope(|scope| {
                let running = scope.spawn(|| chain.advance(Duration::MAX, &monitor));
                std::thread::sleep(patience);
                monitor.cancel();
                assert!(matches!(running.join().unwrap(), Ok(()) | Err(Error::Cancelled)));
            });
            let stored = chain.store();
            chain = start(&example, &options);
            chain.restore(&stored).unwrap();
            patience = patience.mul_f64(1.3);
        }
        assert!(finish(chain) == finish(start(&example, &options)));
    }
}

#[test]
fn a_chain_of_format_version_1_keeps_its_way_of_drawing() {
    let [(example, options), ..] = cases();
    let mut chain = start(&example, &options);
    let stored = chain.store();
    chain.restore(&stored[..stored.len() - 2]).unwrap();
    let mut again = start(&example, &options);
    again.restore(&chain.store()).unwrap();
    let fit = finish(chain);
    assert!(fit == finish(again) && fit != finish(start(&example, &options)));
}

#[test]
fn a_stored_chain_of_another_shape_is_refused() {
    let [(example, options), _, (other, other_options)] = cases();
    let stored = start(&example, &options).store();
    assert!(start(&other, &other_options).restore(&stored).is_err());
    assert!(start(&example, &options).restore(&stored[..stored.len() / 2]).is_err());
}

#[test]
fn the_trace_holds_the_chi_square_of_the_current_factors() {
    for (example, options) in cases() {
        let mut chain = start(&example, &options);
        chain.advance(Duration::MAX, &example.monitor).unwrap();
        let cells: Vec<_> = chain.shards.iter().flat_map(|shard| shard.cells.factor.to_dense()).collect();
        let (cells, genes) = (Panel::from_dense(&cells, options.n_patterns), &chain.lead.genes.factor);
        let exact = chi_square(&example.observations, &cells, genes, &example.monitor).unwrap();
        let last = *finish(chain).trace.last().unwrap();
        assert_near(last.chi_square, exact, 1e-5 * exact);
        assert_eq!(last.iteration, 2 * options.n_iterations);
    }
}

#[test]
fn every_sweep_is_in_one_round() {
    for (n_iterations, sweeps_per_turn) in [(1, 1), (10, 3), (12, 4), (5, 9)] {
        let options = Options { sweeps_per_turn: Some(sweeps_per_turn), ..Options::new(2, n_iterations) };
        let schedule = Schedule::new(&options, 10, 10);
        let sweeps = (0..2 * schedule.rounds_per_phase()).flat_map(|round| schedule.sweeps(round));
        assert!(sweeps.eq(0..2 * n_iterations));
    }
}

#[test]
fn a_stored_chain_keeps_the_length_of_its_turns() {
    let (example, options) = (Example::new([400, 400, 2], 2.0, false), Options::new(2, 1000));
    let mut chain = start(&example, &options);
    assert_eq!(chain.lead.plan.schedule.sweeps_per_turn, 7);
    let stored = chain.store();
    chain.restore(&stored[..stored.len() - 1]).unwrap();
    let mut again = start(&example, &options);
    again.restore(&chain.store()).unwrap();
    assert_eq!([chain, again].map(|chain| chain.lead.plan.schedule.sweeps_per_turn), [5, 5]);
}

#[test]
fn turns_leave_room_for_the_snapshots() {
    let options = Options { n_snapshots: [0, 300], ..Options::new(10, 1000) };
    assert_eq!(Schedule::new(&options, 3000, 3000).sweeps_per_turn, 3);
}

/// Runs at most `n_steps` by messages. Returns the stored chain, and the fit if it has finished.
fn run_apart(example: &Example, options: &Options, stored: Option<&[u8]>, n_steps: usize) -> (Vec<u8>, Result<Fit>) {
    let (Data { matrix, weights }, monitor) = (example.data(), &example.monitor);
    let mut lead = Lead::new(matrix.n_rows(), matrix.n_columns(), options).unwrap();
    let load = |(start, cells): (Vec<u8>, std::ops::Range<usize>)| {
        let weights = weights.map(|all| &all[matrix.span(cells.start).start..matrix.span(cells.end - 1).end]);
        let mut own = CsrBuffer::new(matrix.n_columns());
        cells.for_each(|cell| own.push_row(matrix.row(cell).0.iter().copied().zip(matrix.row(cell).1.to_vec())));
        let shard = Shard::from_start(Data { matrix: own.view().unwrap(), weights }, &start, monitor).unwrap();
        Shard::from_message(&shard.to_message()).unwrap()
    };
    let mut shards: Vec<_> = lead.starts(stored).unwrap().into_iter().zip(lead.spans.clone()).map(load).collect();
    assert_eq!(shards.len(), 3);
    lead.receive_totals(&shards.iter().map(Shard::totals_message).collect::<Vec<_>>()).unwrap();
    for _ in 0..n_steps {
        if lead.is_finished() {
            break;
        }
        let order = lead.order();
        for shard in &mut shards {
            *shard = shard.obeying(&order, monitor).unwrap();
            lead.receive_report(&shard.report(&order, monitor).unwrap()).unwrap();
        }
        lead.step(monitor).unwrap();
    }
    let progress: Vec<_> = shards.iter().map(|shard| shard.progress_message(&lead.order()).unwrap()).collect();
    let fits: Vec<_> = shards.iter().map(|shard| shard.fit_message(&lead.order(), monitor).unwrap()).collect();
    (lead.store_with(&progress).unwrap(), lead.fit_with(&fits))
}

#[test]
fn shards_that_live_apart_give_the_same_bits_and_checkpoints() {
    let [(example, free), (wide, wide_options), _] = cases();
    let fixed = |n_rows: usize| SideOptions {
        fixed: Some((0..4 * n_rows).map(|i| (i % 7) as f32).collect()),
        ..Default::default()
    };
    let with_fixed = [Options { genes: fixed(200), ..free.clone() }, Options { cells: fixed(170), ..free.clone() }];
    for (example, options) in
        [(&example, &free), (&example, &with_fixed[0]), (&example, &with_fixed[1]), (&wide, &wide_options)]
    {
        let expected = finish(start(example, options));
        assert!(run_apart(example, options, None, usize::MAX).1.unwrap() == expected);

        // The chain moves apart and together again while it takes samples.
        let mut chain = start(example, options);
        while chain.units_done() <= options.n_iterations {
            chain.advance(Duration::ZERO, &example.monitor).unwrap();
        }
        let (stored, unfinished) = run_apart(example, options, Some(&chain.store()), 2);
        chain.restore(&stored).unwrap();
        assert!(unfinished.is_err() && finish(chain) == expected);
    }
}

#[test]
fn sharding_changes_only_the_rounding() {
    let [(example, options), ..] = cases();
    let after_two_rounds = |n_shards| {
        let mut chain = start(&example, &Options { n_shards, n_iterations: 2, n_snapshots: [0, 0], ..options.clone() });
        (0..2).for_each(|_| chain.advance(Duration::ZERO, &example.monitor).unwrap());
        chain.lead.genes.factor.to_dense()
    };
    let (whole, sharded) = (after_two_rounds(1), after_two_rounds(3));
    assert!(whole.iter().any(|&weight| weight > 0.0));
    whole.iter().zip(sharded).for_each(|(&x, y)| assert_near(y, x.into(), 1e-3 * f64::from(1.0 + x)));
}
