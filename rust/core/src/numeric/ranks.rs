//! Order statistics.

/// Counted from 1, and held within the values that there are.
pub fn nth_largest(values: impl IntoIterator<Item = f32>, n: usize) -> f32 {
    let mut values: Vec<f32> = values.into_iter().collect();
    let place = n.clamp(1, values.len()) - 1;
    *values.select_nth_unstable_by(place, |a, b| b.total_cmp(a)).1
}

pub fn median(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let middle = values.len() / 2;
    nth_largest(values, middle)
}

/// The median, and the SD that normal values with the same median deviation would have, from at most 500 of the values.
pub fn centre_and_spread(values: impl ExactSizeIterator<Item = f32>) -> (f32, f32) {
    let every = values.len().div_ceil(500);
    let sample: Vec<f32> = values.step_by(every).collect();
    let centre = median(sample.iter().copied());
    (centre, 1.48 * median(sample.iter().map(|x| (x - centre).abs())))
}
