//! The searches that a short run cannot see.
//!
//! A spared manager searches for itself once it has been stale for `share_searches`. A run that is
//! shorter than that shows how soon managers' spells of staleness end for other reasons, and so what
//! share of them would last until then.

use crate::gitlab::Spells;
use crate::rig::Speed;

/// A manager that is not spared has searched within two checks. After that, its age tells nothing
/// about when its turn will come.
const TELLING_SECONDS: usize = 6;

/// How many such searches one manager makes in a second of a load that has gone on for long.
pub fn per_manager(spells: &Spells, ticks_per_second: f64, speed: Speed) -> f64 {
    let ended = spells.ended.iter().map(|(age, count)| (*age, *count, true));
    let open = spells.open.iter().map(|age| (*age, 1, false));
    // For each second of age: how many spells went through it, and how many ended in it.
    let (mut lasted, mut ends) = ([0; TELLING_SECONDS + 1], [0; TELLING_SECONDS + 1]);
    for (age, count, is_over) in ended.chain(open) {
        let seconds = speed.true_seconds(age) as usize;
        for second in 0..seconds {
            lasted[second.min(TELLING_SECONDS)] += count;
        }
        ends[seconds.min(TELLING_SECONDS)] += count * u64::from(is_over);
    }

    let (mut still_stale, mut mean_spell) = (1.0, 0.0);
    for second in 0..Speed::TRUE.share_searches().as_secs() as usize {
        let second = second.min(TELLING_SECONDS);
        mean_spell += still_stale;
        still_stale *= lasted[second] as f64 / (lasted[second] + ends[second]).max(1) as f64;
    }
    let until_next_check = still_stale * Speed::TRUE.check_interval().as_secs_f64() / 2.0;
    still_stale / (1.0 / ticks_per_second + mean_spell + until_next_check)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn each_hour(ended: &[(u64, u64)], open: &[u64], ticks_per_second: f64) -> f64 {
        let ended = ended.iter();
        let spells = Spells {
            ended: ended.map(|(s, n)| (Duration::from_secs(*s), *n)).collect(),
            open: open.iter().copied().map(Duration::from_secs).collect(),
        };
        (per_manager(&spells, ticks_per_second, Speed::TRUE) * 3600.0).round()
    }

    #[test]
    fn managers_that_search_at_their_next_check_put_nothing_off() {
        assert_eq!(each_hour(&[(0, 9), (1, 9), (2, 9)], &[0, 1, 2], 2.0), 0.0);
        assert_eq!(each_hour(&[], &[], 2.0), 0.0);
    }

    #[test]
    fn a_manager_that_is_always_spared_searches_about_once_a_minute() {
        assert_eq!(each_hour(&[], &[50], 2.0), 58.0);
    }

    #[test]
    fn with_rare_ticks_it_makes_one_search_for_each() {
        assert_eq!(each_hour(&[], &[10, 40], 1.0 / 3600.0), 1.0);
        // Half of the managers search at once.
        assert_eq!(each_hour(&[(0, 2)], &[10, 40], 2.0 / 3600.0), 1.0);
    }

    #[test]
    fn managers_whose_turn_comes_every_ten_seconds_put_next_to_none_off() {
        assert!(each_hour(&[(4, 1), (9, 1), (19, 1)], &[], 2.0) <= 1.0);
    }
}
