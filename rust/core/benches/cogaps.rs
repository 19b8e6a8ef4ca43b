//! The hot kernels of CoGAPS.

use std::hint::black_box;
use std::time::Duration;

use cellgaps_core::cogaps::{Chain, Data, Options, Sampler};
use cellgaps_core::numeric::gram::{Sums, WeightedRows};
use cellgaps_core::numeric::panel::Panel;
use cellgaps_core::numeric::random::Key;
use cellgaps_core::numeric::sparse::CsrBuffer;
use cellgaps_core::runtime::Monitor;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

#[derive(Clone, Copy)]
struct Unweighted<'a>(&'a [u32]);

impl WeightedRows for Unweighted<'_> {
    fn rows(&self) -> &[u32] {
        self.0
    }

    fn weights<const N: usize>(&self, _: usize) -> ([f32; N], [f32; N]) {
        black_box(([1.0; N], [1.0; N]))
    }
}

fn sums(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("sums over a row's entries");
    let rows: Vec<u32> = (0..3000).step_by(5).collect();
    group.throughput(Throughput::Elements(rows.len() as u64));
    for k in [5, 10, 20, 50] {
        let held = Panel::from_dense(&vec![0.5; 3000 * k], k);
        let [mut gram, mut vector] = [k, 1].map(|height| Panel::zeros(height, k));
        group.bench_function(BenchmarkId::new("G and b", k), |bencher| {
            bencher.iter(|| held.add_sums(Unweighted(&rows), &mut Sums::Both(gram.padded_mut(), vector.padded_mut())));
        });
        group.bench_function(BenchmarkId::new("one row of G", k), |bencher| {
            bencher.iter(|| held.add_sums(Unweighted(&rows), &mut Sums::GramRow(0, vector.padded_mut())));
        });
    }
}

/// One round of a chain whose atoms have filled in. With many sweeps a turn, it is nearly all proposals.
fn rounds(criterion: &mut Criterion) {
    let (mut stream, monitor) = (Key::new(0).stream(), Monitor::default());
    let values: Vec<f32> = (0..1000 * 1000).map(|_| 4.0 * (stream.normal() - 0.8).max(0.0)).collect();
    let matrix = CsrBuffer::from_dense(&values, 1000);
    let mut group = criterion.benchmark_group("a round");
    for (sampler, sweeps) in [(Sampler::Blocks, 1), (Sampler::Blocks, 100), (Sampler::Queue, 1)] {
        let options = Options { sampler, sweeps_per_turn: Some(sweeps), ..Options::new(10, 300) };
        let mut chain = Chain::new(Data { matrix: matrix.view().unwrap(), weights: None }, options, &monitor).unwrap();
        while chain.units_done() < 300 {
            chain.advance(Duration::ZERO, &monitor).unwrap();
        }
        let equilibrated = chain.store();
        group.bench_function(format!("{sampler:?}, {sweeps} sweeps"), |bencher| {
            bencher.iter(|| {
                chain.restore(&equilibrated).unwrap();
                chain.advance(Duration::ZERO, &monitor).unwrap();
            });
        });
    }
}

criterion_group!(benches, sums, rounds);
criterion_main!(benches);
