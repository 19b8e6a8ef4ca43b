use super::*;
use crate::cogaps::testing::Example;
use crate::numeric::testing::assert_near;
use crate::runtime::with_threads;

/// The second has a held factor in pieces, so that the thread count decides which blocks are summed together.
fn cases() -> [(Example, Options); 3] {
    let options = |sampler, k, n_iterations| Options { sampler, n_snapshots: [1, 2], ..Options::new(k, n_iterations) };
    [
        (Example::new([150, 200, 4], 2.0, true), options(Sampler::Blocks, 4, 200)),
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
    chain.restore(&postcard::to_stdvec(&chain.state).unwrap()).unwrap();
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
        let exact = chain.chi_square(&chain.factors, &example.monitor).unwrap();
        let last = chain.state.trace.last().unwrap();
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
    assert_eq!(chain.sweeps_per_turn(), 7);
    chain.restore(&postcard::to_stdvec(&(&chain.state, true)).unwrap()).unwrap();
    let mut again = start(&example, &options);
    again.restore(&chain.store()).unwrap();
    assert_eq!([chain.sweeps_per_turn(), again.sweeps_per_turn()], [5, 5]);
}

#[test]
fn turns_leave_room_for_the_snapshots() {
    let options = Options { n_snapshots: [0, 300], ..Options::new(10, 1000) };
    assert_eq!(Schedule::new(&options, 3000, 3000).sweeps_per_turn, 3);
}
