//! The model against a real cluster-autoscaler, on the set-up of the end-to-end harness.

use std::time::Duration;

use spot_expander_core::model::CapacityType;
use spot_expander_core::settings::Settings;

use crate::{Demand, Group, Outage, Outages, Policy, Scenario, Site, Summary, replay};

const WATCHED_FOR: Duration = Duration::from_mins(32);

/// Four pods need two nodes, unless they are a burst.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Plot {
    /// So many spot groups, all dry.
    Dry(u32),
    /// One, whose failure cluster-autoscaler can't see.
    Lingering,
    /// Six, which run dry and take the pods' nodes back.
    Reclaimed,
    /// So many nodes, from six groups that are up and cost nearly the same.
    Burst(u32),
}

impl Plot {
    fn groups(self) -> Vec<(Group, Outages)> {
        let (count, dry_from) = match self {
            Self::Dry(count) => (count, Duration::ZERO),
            Self::Lingering => (1, Duration::ZERO),
            Self::Reclaimed => (6, WATCHED_FOR / 2),
            Self::Burst(_) => (6, WATCHED_FOR),
        };
        let step = if matches!(self, Self::Burst(_)) { 0.001 } else { 0.004 };
        let spot = (0..count).map(|n| {
            let (id, kind) = (format!("spot-{n}"), format!("m{}.large", n / 3));
            let price = 0.06 + f64::from(n) * step;
            let fixed = vec![Outage { during: dry_from..Duration::MAX, room: 0 }];
            let group = Group::new(&id, CapacityType::Spot, &kind, &n.to_string(), price);
            (group, Outages { fixed, ..Outages::default() })
        });
        let on_demand = Group::new("od", CapacityType::OnDemand, "m5.large", "a", 0.192);
        spot.chain([(on_demand, Outages::default())]).collect()
    }
}

/// The mean over the phases of its one-minute refresh.
fn failover(policy: Policy, plot: Plot) -> f64 {
    let pods = if let Plot::Burst(nodes) = plot { nodes * 2 } else { 4 };
    let times = (1..=6).map(|phase| {
        let site = Site { name: String::new(), duration: WATCHED_FOR, groups: plot.groups() };
        let levels = vec![(Duration::from_secs(phase * 10), pods)];
        let scenario = Scenario {
            lingers: plot == Plot::Lingering,
            ..Scenario::new(vec![site], Demand { levels, ..Demand::default() })
        };
        let settings = Settings::default();
        let summary = Summary::of(policy, &replay(&scenario, policy, &settings, 1, &mut |_| {}));
        assert_eq!(summary.scale_ups, if plot == Plot::Reclaimed { 2 } else { 1 });
        summary.p95_failover_s
    });
    times.sum::<f64>() / 6.0
}

#[test]
fn the_model_is_within_a_fifth_of_each_measured_median() {
    use Plot::{Burst, Dry, Lingering, Reclaimed};
    use Policy::{Handover, Priority, PriorityTuned, Rank};
    let measured: [(Policy, Plot, &[f64]); 12] = [
        (Priority, Dry(6), &[754.0]),
        // This one was timed from the first raise, which leaves out up to one scan.
        (Priority, Lingering, &[902.0]),
        (PriorityTuned, Dry(1), &[33.0, 55.0, 70.0]),
        (PriorityTuned, Dry(6), &[89.0, 111.0, 127.0]),
        (PriorityTuned, Dry(12), &[143.0, 166.0, 181.0]),
        (Rank, Dry(6), &[53.0, 78.0, 90.0]),
        (Rank, Dry(12), &[52.0, 75.0, 92.0]),
        (Handover, Dry(1), &[9.0, 9.0, 9.0]),
        (Handover, Dry(6), &[14.0, 14.0, 14.0]),
        (Handover, Dry(12), &[15.0, 15.0, 16.0]),
        (Handover, Reclaimed, &[11.0, 11.0, 11.0]),
        (Handover, Burst(30), &[16.0]),
    ];
    let misses = measured.into_iter().filter(|&(policy, plot, runs)| {
        let real = f64::midpoint(runs[(runs.len() - 1) / 2], runs[runs.len() / 2]);
        let model = failover(policy, plot);
        println!(
            " {policy}, {plot:?}: {model:.0} s against {real:.0} s, {:+.0}%",
            (model / real - 1.0) * 100.0
        );
        (model / real - 1.0).abs() > 0.2
    });
    assert_eq!(misses.collect::<Vec<_>>(), []);
}

#[test]
fn a_first_pick_that_works_takes_only_the_autoscalers_next_loop_and_the_launch() {
    assert!((failover(Policy::Oracle, Plot::Dry(12)) - 15.0).abs() < f64::EPSILON);
}
