//! When a proposal may not join the queue, because it depends on how a queued one turns out.

use crate::cogaps::atoms::Atoms;
use crate::cogaps::moves::Proposal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// Its kind depends on how many of the queued births and deaths succeed.
    Count,
    /// It touches a row that a queued proposal touches. That covers picking an atom that may be born, die or move.
    Row,
    /// It is a move, bounded by a neighbour that may die or move.
    Neighbour,
    /// It is a move or an exchange, and a queued birth may give it a new neighbour.
    Newcomer,
}

/// What the queued proposals may change.
pub struct Claims {
    /// For each row, the last queue that touched it, so that clearing costs nothing.
    row_queues: Vec<u64>,
    queue: u64,
    /// The atom of each row that may die or move, if that row is claimed.
    restless: Vec<Option<u32>>,
    births: Vec<u64>,
    n_deaths: usize,
    #[cfg(test)]
    pub ignored: Option<Rule>,
}

impl Claims {
    pub fn new(n_rows: usize) -> Self {
        Self {
            row_queues: vec![0; n_rows],
            queue: 1,
            restless: vec![None; n_rows],
            births: Vec::new(),
            n_deaths: 0,
            #[cfg(test)]
            ignored: None,
        }
    }

    pub fn clear(&mut self) {
        self.queue += 1;
        self.births.clear();
        self.n_deaths = 0;
    }

    /// `choice` of the atom count, if it is the same for the fewest atoms that the queue may leave and for the most.
    pub fn settled<T: PartialEq>(&self, atoms: &Atoms, choice: impl Fn(usize) -> T) -> Option<T> {
        let (fewest, most) = (choice(atoms.count() - self.n_deaths), choice(atoms.count() + self.births.len()));
        (!self.breaks(Rule::Count, fewest != most)).then_some(fewest)
    }

    #[inline(always)]
    pub fn try_to_claim(&mut self, proposal: Proposal, atoms: &Atoms) -> bool {
        let (rows, row_of) = (proposal.elements(atoms).map(|element| element.row), |slot| atoms.element_of(slot).row);
        let restless = match proposal {
            Proposal::Death { slot } | Proposal::Move { slot, .. } => Some(slot),
            Proposal::Birth { .. } | Proposal::Exchange { .. } => None,
        };
        let is_claimed = |row: usize| self.row_queues[row] == self.queue;
        let is_restless = |slot| is_claimed(row_of(slot)) && self.restless[row_of(slot)] == Some(slot);
        // The line is a ring, so measure distances rightwards with wrapping.
        let has_birth_between = |left: u32, right: u32| {
            let from_left = |position: u64| position.wrapping_sub(atoms[left].position);
            self.births.iter().any(|&birth| from_left(birth) <= from_left(atoms[right].position))
        };
        let conflicts = self.breaks(Rule::Row, rows.into_iter().any(is_claimed))
            || match proposal {
                Proposal::Birth { .. } | Proposal::Death { .. } => false,
                Proposal::Move { slot, .. } => {
                    let (left, right) = (atoms[slot].left, atoms[slot].right);
                    self.breaks(Rule::Neighbour, is_restless(left) || is_restless(right))
                        || self.breaks(Rule::Newcomer, has_birth_between(left, slot) || has_birth_between(slot, right))
                }
                Proposal::Exchange { slot, partner } => self.breaks(Rule::Newcomer, has_birth_between(slot, partner)),
            };
        if conflicts {
            return false;
        }
        for row in rows {
            (self.row_queues[row], self.restless[row]) = (self.queue, restless);
        }
        match proposal {
            Proposal::Birth { position, .. } => self.births.push(position),
            Proposal::Death { .. } => self.n_deaths += 1,
            _ => {}
        }
        true
    }

    /// Tests switch off one rule at a time, to show that each is needed.
    fn breaks(&self, _rule: Rule, broken: bool) -> bool {
        #[cfg(test)]
        let broken = broken && self.ignored != Some(_rule);
        broken
    }
}
