//! A return begins only if the whole move lowers the bill.

use super::fixtures::{Cluster, NOTHING};
use crate::engine::tests::fixtures::{on_demand, spot};
use crate::model::Size;
use crate::settings::{Cap, Commitment, CommitmentUnit, ReturnMode};
use crate::state::Cause;
use crate::state::{CaGroupStatus, CaStatus};

/// Full on-demand nodes of four vCPUs, and spot of sixteen that costs more than one of them.
fn beside_large_spot(nodes: &[&str]) -> Cluster {
    let groups = [
        spot("large", "m5.4xlarge", "a", 0.28),
        on_demand("od", 0.192),
        spot("small", "c5.xlarge", "b", 0.07),
    ];
    let mut cluster = Cluster::of(groups, |settings| settings.returns.mode = ReturnMode::Always);
    for (group, cpu) in [("large", 16_000), ("od", 4000), ("small", 4000)] {
        cluster.scene.edit_launch(group, |launch| launch.machines[0].capacity.cpu = cpu);
    }
    for (nth, pods) in nodes.iter().enumerate() {
        let node = cluster.add(&format!("od-{nth}"), pods);
        node.labels = std::sync::Arc::new([(crate::model::ZONE_LABEL.into(), "a".into())].into());
    }
    cluster
}

fn saving(cluster: &Cluster) -> String {
    let savings = cluster.summary.nodes.values().filter_map(|node| node.saving);
    format!("{:.3}", savings.sum::<f64>())
}

#[test]
fn one_node_does_not_return_to_a_dearer_one_but_four_share_it_and_save_the_difference() {
    let mut one = beside_large_spot(&["abcd"]);
    assert_eq!(one.rounds(), NOTHING);
    assert!(one.says("od-0").ends_with("would not save enough"));

    let mut four = beside_large_spot(&["abcd", "efgh", "ijkl", "mnop"]);
    four.settings().max_drains = Cap::Nodes(1);
    assert_eq!((four.round(), saving(&four)), ("reserve abcd".into(), "0.488".into()));
}

#[test]
fn nodes_that_will_stay_are_not_counted_on_to_share() {
    let mut budgeted = beside_large_spot(&["abcd", "efgh"]);
    budgeted.add_budget("strict", "e", 0);
    assert_eq!(budgeted.rounds(), NOTHING);

    let mut prepaid = beside_large_spot(&["abcd", "efgh"]);
    let (name, unit) = ("the plan".into(), CommitmentUnit::Nodes);
    prepaid.scene.settings().commitments =
        vec![Commitment { name, groups: None, instance_types: None, amount: 1.0, unit }];
    assert_eq!(prepaid.rounds(), NOTHING);
}

#[test]
fn a_lone_node_returns_to_a_smaller_type_or_to_room_that_runs_already() {
    let mut smaller = beside_large_spot(&["abcd"]);
    smaller.scene.edit("small", |group| {
        (group.zones, group.tags.price) = (vec!["a".into()], f64::try_into(0.08).ok());
    });
    assert_eq!((smaller.round(), saving(&smaller)), ("reserve abcd".into(), "0.112".into()));

    let mut roomy = beside_large_spot(&["abcd"]);
    let labels = roomy.node("od-0").labels.clone();
    let large = roomy.add("large-1", "x");
    (large.allocatable.cpu, large.labels) = (16_000, labels);
    assert_eq!((roomy.round(), saving(&roomy)), ("reserve abcd".into(), "0.192".into()));
}

#[test]
fn no_mode_returns_to_a_pool_within_half_an_hour_of_a_loss() {
    let mut cluster = Cluster::returning();
    cluster.add("od-1", "a");
    cluster.add("spot-1", "");
    cluster.inventory.nodes.remove(&"spot-1".into());
    cluster
        .wait(7200)
        .scene
        .edit("spot", |group| (group.instances, group.size.live) = (Some([].into()), 0));
    assert_eq!(cluster.wait(200).rounds(), NOTHING);
    assert_eq!(cluster.wait(1599).rounds(), NOTHING);
    assert_eq!(cluster.wait(1).rounds(), "reserve a");
}

#[test]
fn outside_the_hours_a_return_is_undone_and_maintenance_goes_on() {
    let mut cluster = Cluster::returning();
    cluster.settings().interruptions = true;
    cluster.add("od-1", "a");
    assert_eq!(cluster.rounds(), "reserve a");
    cluster.settings().hours.not_during = vec!["Mon-Sun".parse().unwrap()];
    assert_eq!((cluster.rounds(), cluster.restrained()), ("release a".into(), NOTHING.into()));
    assert_eq!(cluster.says("od-1"), "it is outside the hours for drains");
    cluster.scene.engine.maintenance_read("od-1", cluster.scene.now);
    assert_eq!(cluster.rounds(), "reserve a");
    assert!(cluster.node("od-1").marks.maintenance);
}

#[test]
fn a_return_is_credited_with_its_price_gap_from_when_its_node_is_gone() {
    let mut cluster = super::fixtures::reserved();
    let saved_in_an_hour = |cluster: &mut Cluster| {
        for _ in 0..=60 {
            cluster.scene.engine.account(cluster.scene.now);
            cluster.wait(60);
        }
        format!("{:.2}", cluster.scene.state().ledger.total().saved_by.of(Cause::Returns))
    };
    assert_eq!(cluster.rounds(), "evict ab");
    cluster.remove("ab").round();
    assert_eq!(saved_in_an_hour(&mut cluster), "0.00");
    cluster.inventory.nodes.remove(&"od-1".into());
    cluster.round();
    assert_eq!(saved_in_an_hour(&mut cluster), "0.07");
}

#[test]
fn a_published_order_is_not_let_buy_a_node_that_costs_more_than_the_one_it_replaces() {
    let mut cluster = beside_large_spot(&["abcd", "efgh", "ijkl", "mnop"]);
    cluster.scene.state().autoscaler.never_asks = true;
    assert_eq!(cluster.round(), "");
}

#[test]
fn a_saving_counts_the_room_that_whole_pods_leave_empty() {
    let mut cluster = Cluster::returning();
    cluster.scene.edit_launch("spot", |launch| launch.machines[0].capacity.cpu = 4000);
    for (nth, pods) in ["ab", "cd", "ef", "gh", "ij", "kl"].into_iter().enumerate() {
        cluster.add(&format!("od-{nth}"), pods);
        for pod in pods.chars() {
            cluster.spec(&pod.to_string()).requests.cpu = 1500;
        }
    }
    cluster.round();
    assert_eq!(saving(&cluster), format!("{:.3}", 6.0 * (0.1 - 0.03)));
}

#[test]
fn no_return_is_begun_to_a_group_at_the_maximum_that_only_the_autoscaler_knows() {
    let mut cluster = Cluster::returning();
    cluster.add("od-1", "ab");
    cluster.add("spot-1", "wxyz");
    let size = Size { desired: 1, live: 1, max: 1, ..Size::default() };
    let groups = [("spot".into(), CaGroupStatus { size, backoff: None })].into();
    cluster.scene.engine.ca_status_read(CaStatus { written_at: None, groups }, cluster.scene.now);
    assert_eq!(cluster.wait(1).round(), "");
}
