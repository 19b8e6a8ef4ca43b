//! Judges, from a cell's neighbours, which of its zeros are dropouts.
//!
//! A zero is no surprise where the neighbours show only a molecule or two of a gene, and many of them none. It is
//! likely a dropout where nearly all of them have the gene, or where those that do have it far above the limit of
//! detection. So its chance of being one is put at rate ^ (shrinkage x limit / level).
//!
//! Where measured values are replaced too, the aim is a gene's mean, which is rate x level. That is discounted by
//! the chance of detecting it at all, to the power of the shrinkage, which fades what is barely above the noise.

use crate::numeric::elementary::{exp_m1, ln};

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// A gene is filled only where its detection rate, the weighted share of neighbours that have it, reaches this,
    pub min_detection: f32,
    /// and where the chance of a dropout reaches this.
    pub min_chance: f32,
    /// Zero takes every zero for a dropout, and leaves estimates as the completion gave them.
    pub shrinkage: f32,
}

/// One cell of a tensor.
#[derive(Clone, Copy, Default)]
pub struct Member<'a> {
    pub genes: &'a [u32],
    pub logged: &'a [f32],
    pub weight: f32,
    pub limit: f32,
}

/// The genes that may have dropped out of one cell. The buffers are reused from cell to cell.
#[derive(Default)]
pub struct Dropouts {
    /// In ascending order.
    pub genes: Vec<u32>,
    pub chances: Vec<f32>,
    /// For every gene, the weight of the cells that have it, and their weighted sum. All zero between cells.
    tallies: Vec<[f32; 2]>,
    rates: Vec<f32>,
}

impl Dropouts {
    pub fn new(n_genes: usize) -> Self {
        Self { tallies: vec![[0.0; 2]; n_genes], ..Self::default() }
    }

    #[inline(always)]
    pub fn find(&mut self, rule: Rule, replacing: bool, own: Member, neighbors: &[Member]) {
        let total: f32 = neighbors.iter().map(|member| member.weight).sum();
        let share = |weight: f32| if total > 0.0 { weight / total } else { 0.0 };
        self.tally(own, neighbors, share);
        self.keep_detected(rule.min_detection);
        if replacing {
            self.fade(rule.shrinkage, own.limit);
        } else {
            // A cell that is shallower than its neighbours misses more of what they have.
            let around: f32 = neighbors.iter().map(|member| share(member.weight) * member.limit).sum();
            self.judge(rule.shrinkage * own.limit.sqrt() * around.sqrt(), own.limit);
        }
        self.keep_likely(rule.min_chance);
    }

    #[inline(always)]
    fn judge(&mut self, bar: f32, limit: f32) {
        for (mean, &rate) in self.chances.iter_mut().zip(&self.rates) {
            let level = exp_m1(*mean / rate).max(limit).max(f32::MIN_POSITIVE);
            *mean = power(rate, (bar / level).min(1e6));
        }
    }

    #[inline(always)]
    fn fade(&mut self, shrinkage: f32, limit: f32) {
        for (mean, &rate) in self.chances.iter_mut().zip(&self.rates) {
            let molecules = rate * exp_m1(*mean / rate) / limit.max(f32::MIN_POSITIVE);
            *mean = rate.min(1.0) * power(-exp_m1(-molecules), shrinkage);
        }
    }

    #[inline(always)]
    fn keep_likely(&mut self, min_chance: f32) {
        let mut count = 0;
        for at in 0..self.genes.len() {
            (self.genes[count], self.chances[count]) = (self.genes[at], self.chances[at]);
            count += usize::from(self.chances[at] >= min_chance);
        }
        self.genes.truncate(count);
        self.chances.truncate(count);
    }

    /// The cell's own non-zeros count as evidence. Its zeros, which are on trial, do not.
    #[inline(always)]
    fn tally(&mut self, own: Member, neighbors: &[Member], share: impl Fn(f32) -> f32) {
        let tallies = &mut self.tallies[..];
        let mut total = own.weight;
        for member in neighbors {
            let weight = share(member.weight);
            total += member.weight;
            for (&gene, &value) in member.genes.iter().zip(member.logged) {
                let [rate, sum] = tallies[gene as usize];
                tallies[gene as usize] = [rate + if value > 0.0 { weight } else { 0.0 }, sum + weight * value];
            }
        }
        let weight = own.weight / total;
        for (&gene, &value) in own.genes.iter().zip(own.logged).filter(|&(_, &value)| value > 0.0) {
            let [rate, sum] = tallies[gene as usize];
            tallies[gene as usize] = [rate + weight * (1.0 - rate), sum + weight * (value - sum)];
        }
    }

    /// Leaves each gene's sum in `chances`.
    #[inline(always)]
    fn keep_detected(&mut self, min_detection: f32) {
        let least = min_detection.max(f32::MIN_POSITIVE);
        self.genes.resize(self.tallies.len(), 0);
        let (genes, mut count) = (&mut self.genes[..], 0);
        for (gene, &[rate, _]) in (0..).zip(&self.tallies) {
            genes[count] = gene; // Written always and kept sometimes, because a branch would be mispredicted.
            count += usize::from(rate >= least);
        }
        self.genes.truncate(count);
        for (field, kept) in [&mut self.rates, &mut self.chances].into_iter().enumerate() {
            kept.clear();
            kept.extend(self.genes.iter().map(|&gene| self.tallies[gene as usize][field]));
        }
        self.tallies.fill([0.0; 2]);
    }
}

#[inline(always)]
fn power(share: f32, exponent: f32) -> f32 {
    1.0 + exp_m1(exponent * ln(share.clamp(f32::MIN_POSITIVE, 1.0)))
}
