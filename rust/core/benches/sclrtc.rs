//! The hot kernels of scLRTC. With `--features lapack`, both eigensolvers are timed.

use cellgaps_core::numeric::linalg::Eigen;
use cellgaps_core::numeric::random::Key;
use cellgaps_core::numeric::sparse::CsrBuffer;
use cellgaps_core::runtime::Monitor;
use cellgaps_core::sclrtc::{Cells, Completion, Shape, Solver, Tensor, neighbors};
use criterion::{BatchSize, BenchmarkId, Criterion, criterion_group, criterion_main};

/// Logged counts of similar cells, with about the given share of them seen.
fn logged(genes: usize, cells: usize, seen: f32) -> Vec<f32> {
    let mut stream = Key::new(0).stream();
    let levels: Vec<_> = (0..genes).map(|_| stream.exponential()).collect();
    let mut value = |level: f32| f32::from(stream.uniform() < seen) * (1.0 + level * stream.exponential()).ln_1p();
    (0..genes * cells).map(|at| value(levels[at / cells])).collect()
}

fn eigenproblems(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("eigenproblem");
    for size in [5, 25, 100] {
        let rows = logged(500, size, 0.5);
        let entry = |at: usize| rows.chunks(size).map(|row| f64::from(row[at / size] * row[at % size])).sum();
        let gram: Vec<f64> = (0..size * size).map(entry).collect();
        group.bench_function(BenchmarkId::new("faer", size), |bencher| bencher.iter(|| Eigen::by_faer(&gram)));
        #[cfg(feature = "lapack")]
        group.bench_function(BenchmarkId::new("lapack", size), |bencher| bencher.iter(|| Eigen::by_lapack(&gram)));
    }
}

fn tensors(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("tensor of 1,500 genes");
    for (k, p) in [(5, 5), (10, 10)] {
        let (tensor, size) = (Tensor::from_rows(Shape { k, p }, &logged(1500, k * p, 0.4)), format!("{k} x {p}"));
        let mut time = |name: &str, work: &dyn Fn(&mut Tensor)| {
            group.bench_function(BenchmarkId::new(name, &size), |bencher| {
                bencher.iter_batched_ref(|| tensor.clone(), work, BatchSize::LargeInput);
            });
        };
        for (name, solver, tolerance) in
            [("reweighted", Solver::Reweighted, 5e-2), ("admm", Solver::Admm { rho: None }, 1e-3)]
        {
            let completion = Completion { alpha: [1.0, 0.01, 0.002], solver, tolerance, max_steps: 500 };
            time(name, &|tensor| assert!(completion.solve(tensor, &Monitor::default()).unwrap().converged));
        }
        time("tucker", &|tensor| tensor.truncate(0.05));
    }
}

fn searches(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("neighbours of 2,000 cells");
    let (buffer, monitor) = (CsrBuffer::from_dense(&logged(2000, 2000, 0.1), 2000), Monitor::default());
    let matrix = buffer.view().unwrap();
    let cells = Cells::new(matrix, &[1.0; 2000], &[1.0; 2000]).unwrap();
    let axes = neighbors::Axes::learn(cells, 0, &monitor).unwrap();
    let points = neighbors::project(cells, &axes.scalings, &axes.loadings, &monitor).unwrap();
    group.bench_function("axes", |bencher| bencher.iter(|| neighbors::Axes::learn(cells, 0, &monitor)));
    group.bench_function("nearest", |bencher| {
        bencher.iter(|| neighbors::nearest(&points, neighbors::AXES, 30, &monitor));
    });
    group.bench_function("paper", |bencher| {
        bencher.iter(|| neighbors::paper_members(matrix, Shape { k: 5, p: 5 }, &monitor));
    });
}

criterion_group!(benches, eigenproblems, tensors, searches);
criterion_main!(benches);
