//! Loom models of the table. A slot's value is in loom's cell, so a read that races with a write or a drop fails.

use super::{Table, Token};
use crate::sync::model::{Count, CountsDrop, check, in_parallel};
use crate::sync::slab::Cache;

static TABLE: Table<(i32, CountsDrop)> = Table::new();

fn insert(cache: Option<&Cache>, number: i32, drops: &Count) -> Token {
    TABLE.insert(cache, |_| Ok((number, drops.on_drop()))).unwrap()
}

fn read(token: Token) -> Option<i32> {
    TABLE.pin(token).map(|value| value.0)
}

#[test]
fn a_pin_against_removal_and_reuse_finds_its_own_value_or_none() {
    for has_cache in [false, true] {
        check(6, move || {
            let (cache, drops, later_drops) = (Cache::new(), Count::default(), Count::default());
            let cache = has_cache.then_some(&cache);
            let token = insert(cache, 1, &drops);
            let reader = in_parallel(move || read(token));
            assert!(TABLE.remove(cache, token));
            let later = insert(cache, 2, &later_drops);
            assert_ne!(reader(), Some(2));
            assert_eq!((read(token), read(later)), (None, Some(2)));
            assert_eq!((drops.get(), later_drops.get()), (1, 0));
        });
    }
}

#[test]
fn the_last_of_two_pins_and_a_removal_drops_the_value() {
    check(4, || {
        let drops = Count::default();
        let token = insert(None, 1, &drops);
        let readers = [(); 2].map(|()| in_parallel(move || read(token)));
        // SAFETY: only this thread removes the token.
        assert_eq!(unsafe { TABLE.peek(token) }.unwrap().0, 1);
        assert!(TABLE.remove(None, token));
        readers.into_iter().for_each(|join| _ = join());
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn one_of_two_removals_succeeds() {
    check(6, || {
        let (drops, later_drops) = (Count::default(), Count::default());
        let token = insert(None, 1, &drops);
        let remover = in_parallel(move || TABLE.remove(None, token));
        let has_removed = TABLE.remove(None, token);
        let later = insert(None, 2, &later_drops);
        assert_ne!(remover(), has_removed);
        assert_eq!((read(later), drops.get(), later_drops.get()), (Some(2), 1, 0));
    });
}

/// A task's cell names its owner by an index alone, so the token reaches the reader without any ordering.
#[test]
fn a_lookup_by_index_against_an_insertion_finds_a_whole_value() {
    for pins in [false, true] {
        check(6, move || {
            let drops = Count::default();
            let first = insert(None, 1, &drops);
            TABLE.remove(None, first);
            let reader = in_parallel(move || {
                let token = TABLE.token_at(first.index())?;
                // SAFETY: the second value is never removed.
                if pins { read(token) } else { unsafe { TABLE.peek(token) }.map(|value| value.0) }
            });
            assert_eq!(insert(None, 2, &drops).index(), first.index());
            assert_ne!(reader(), Some(1));
        });
    }
}
