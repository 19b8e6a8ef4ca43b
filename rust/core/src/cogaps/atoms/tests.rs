use std::collections::BTreeMap;

use super::*;
use crate::numeric::random::Key;

/// Checks `atoms` against an ordered map from position to mass.
fn assert_same(atoms: &Atoms, model: &BTreeMap<u64, f32>) {
    let slots: Vec<u32> = (0..atoms.n_slots()).filter(|&slot| !atoms.is_vacant(slot)).collect();
    assert_eq!((slots.len(), atoms.count()), (model.len(), model.len()));
    for slot in slots {
        let Atom { position, mass, left, right, .. } = atoms[slot];
        let (before, after) = (model.range(..position).next_back(), model.range(position + 1..).next());
        assert_eq!(mass, model[&position]);
        assert_eq!(atoms[left].position, *before.or(model.last_key_value()).unwrap().0);
        assert_eq!(atoms[right].position, *after.or(model.first_key_value()).unwrap().0);
        assert_eq!(atoms.room_around(slot), before.map_or(0, |at| at.0 + 1)..after.map_or(atoms.length(), |at| *at.0));
        assert_eq!(atoms.element_of(slot), atoms.element_at(position));
    }
}

#[test]
fn random_changes_agree_with_an_ordered_map() {
    for seed in 0..20 {
        let (mut atoms, mut model, mut stream) = (Atoms::new(7, 3), BTreeMap::new(), Key::new(seed).stream());
        for _ in 0..1000 {
            let slot = Some(stream.below(atoms.n_slots().into()) as u32)
                .filter(|&s| s < atoms.n_slots() && !atoms.is_vacant(s));
            match (stream.below(10), slot) {
                (0, _) => atoms.compact(),
                (1..=3, Some(slot)) => {
                    model.remove(&atoms[slot].position);
                    atoms.remove(slot);
                }
                (4..=6, Some(slot)) => {
                    let room = atoms.room_around(slot);
                    let position = room.start + stream.below(room.end - room.start);
                    model.remove(&atoms[slot].position);
                    model.insert(position, atoms[slot].mass);
                    atoms.set_position(slot, position);
                }
                _ => {
                    let (position, mass) = (stream.below(atoms.length()), stream.below(100) as f32);
                    atoms.reserve(position);
                    assert!(atoms.admit(atoms.n_slots() - 1, mass));
                    model.insert(position, mass);
                }
            }
            assert_same(&atoms, &model);
        }
        atoms.compact();
        let (mut factor, mut expected) = ([1.0; 7 * 3], [0.0; 7 * 3]);
        atoms.write_factor(&mut factor);
        model.iter().for_each(|(position, mass)| expected[(position >> BIN_BITS) as usize] += mass);
        assert_eq!(factor, expected);
    }
}

#[test]
fn a_taken_position_refuses_a_birth() {
    let mut atoms = Atoms::new(2, 2);
    let admitted = [(0, 5), (1, 9), (2, 5)].map(|(slot, position)| {
        atoms.reserve(position);
        atoms.admit(slot, 1.0)
    });
    assert_eq!(admitted, [true, true, false]);
    assert_same(&atoms, &BTreeMap::from([(5, 1.0), (9, 1.0)]));
}
