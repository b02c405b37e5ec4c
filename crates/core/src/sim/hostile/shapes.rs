//! The shapes of the end-to-end harness, with no fault but late reads.

use super::plot::{Balancing, Plot};
use super::run::play;
use crate::model::Release;

const SEEDS: u64 = 21;

/// The median seconds until the last raise, with direct launches and with size writes. They run
/// from `since`, or else from cluster-autoscaler's first raise.
fn failover(shape: impl Fn(Plot) -> Plot, since: impl Fn(&Plot) -> Option<u64>) -> [f64; 2] {
    [true, false].map(|direct| {
        let times = (0..SEEDS).map(|seed| {
            let mut plot = shape(Plot::plain(seed));
            plot.direct = plot.direct.filter(|_| direct);
            let ending = play(&plot, true);
            let lost = ending.removed_by_us + ending.removed_by_autoscaler;
            assert_eq!(
                (lost, ending.bought),
                (0, plot.nodes_needed()),
                "{plot:?}\n{}",
                ending.timeline()
            );
            let zero = since(&plot).map_or_else(|| ending.raises().next().unwrap(), |at| at as f64);
            ending.raises().last().unwrap() - zero
        });
        let mut times: Vec<_> = times.collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

#[track_caller]
fn assert_within(found: [f64; 2], limits: [f64; 2]) {
    println!("{found:?}");
    assert!(found[0] <= limits[0] && found[1] <= limits[1], "{found:?} against {limits:?}");
}

fn busy(plot: Plot) -> Plot {
    Plot { busy: 3, busy_spot: 1, ..plot }
}

#[test]
fn busy_groups() {
    assert_within(failover(busy, |_| None), [15.0, 35.0]);
}

#[test]
fn twelve_dry_groups() {
    assert_within(failover(|plot| Plot { dry: 12, ..plot }, |_| None), [15.0, 35.0]);
}

#[test]
fn more_pods_35_seconds_into_an_outage() {
    let shape = |mut plot: Plot| {
        plot.waves.push((plot.waves[0].0 + 37, 2));
        Plot { dry: 12, ..plot }
    };
    assert_within(failover(shape, |plot| Some(plot.waves[1].0)), [20.0, 35.0]);
}

#[test]
fn busy_groups_that_are_balanced() {
    for balancing in [Balancing::WithinMarkets, Balancing::AcrossMarkets] {
        assert_within(failover(|plot| Plot { balancing, ..busy(plot) }, |_| None), [15.0, 35.0]);
    }
}

fn reclaimed(plot: Plot) -> Plot {
    Plot { reclaimed_at: Some(plot.waves[0].0), waves: Vec::new(), busy_spot: 2, ..busy(plot) }
}

#[test]
fn running_spot_nodes_are_taken_back() {
    assert_within(failover(reclaimed, |plot| plot.reclaimed_at), [20.0, 45.0]);
}

#[test]
fn replacements_that_launch_are_not_bought_again() {
    for (seed, release) in (0..SEEDS).zip([35, 36, 36].into_iter().cycle()) {
        let plot = Plot { room: 2, release: Release(release), ..reclaimed(Plot::plain(seed)) };
        let ending = play(&plot, true);
        assert_eq!((ending.bought, ending.raises().count()), (2, 0), "{}", ending.timeline());
    }
}

#[test]
fn three_of_ten_nodes_launch() {
    let shape = |plot: Plot| Plot { dry: 1, room: 3, waves: vec![(plot.waves[0].0, 20)], ..plot };
    assert_within(failover(shape, |_| None), [15.0, 35.0]);
}

#[test]
fn nine_nodes_of_pods_that_are_spread_over_zones_of_which_one_has_no_spot() {
    for seed in 0..SEEDS {
        let plot = Plot::plain(seed);
        let plot = Plot { dry: 1, spread: true, waves: vec![(plot.waves[0].0, 18)], ..plot };
        for direct in [plot.direct, None] {
            let ending = play(&Plot { direct, ..plot.clone() }, true);
            assert_eq!((ending.bought, ending.all_placed), (9, true), "{}", ending.timeline());
        }
    }
}
