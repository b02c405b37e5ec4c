use std::collections::HashSet;
use std::sync::Arc;

use super::fixtures::{Cluster, NOTHING};
use crate::engine::tests::fixtures::{Group, NO_CAPACITY, spot};
use crate::model::{CapacityType, HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, Role, ZONE_LABEL};
use crate::rebalance::{Buys, GroupSnapshot, Peaks, Plan, missing_group, plan};
use crate::settings::ReturnMode;

/// `large` has four vCPUs, and `small` two.
fn cluster_in(market: CapacityType, small_price: f64) -> Cluster {
    let groups = [
        Group::new("large", market, "m5.xlarge", "a", 0.1),
        Group::new("small", market, "m5.large", "a", small_price),
        spot("elsewhere", "c5.large", "b", 0.001),
    ];
    let mut cluster = Cluster::of(groups, |settings| {
        settings.consolidate_below = 0.6;
    });
    for (group, cpu) in [("large", 4000), ("small", 2000)] {
        cluster.scene.edit_launch(group, |launch| launch.machines[0].capacity.cpu = cpu);
    }
    add(&mut cluster, "large-1", "ab");
    cluster
}

fn add(cluster: &mut Cluster, node: &str, pods: &str) {
    cluster.add(node, pods).labels = Arc::new([(ZONE_LABEL.into(), "a".into())].into());
    for pod in pods.chars() {
        cluster.spec(&pod.to_string()).prefers_zone_spread = true;
    }
}

fn cluster() -> Cluster {
    cluster_in(CapacityType::Spot, 0.06)
}

fn planned(cluster: &Cluster) -> Plan {
    let (engine, now) = (&cluster.scene.engine, cluster.scene.now);
    let groups = GroupSnapshot::of(engine.picker(now));
    plan(&cluster.inventory, &groups, Some(&Peaks::new()), engine.settings(), now)
}

fn cents_saved(cluster: &Cluster) -> Option<f64> {
    Some((cluster.summary.nodes.get(&"large-1".into())?.saving? * 100.0).round())
}

#[test]
fn a_node_gives_way_to_a_cheaper_one_once_that_runs_and_the_cheaper_one_stays() {
    let mut cluster = cluster();
    assert_eq!(cluster.round(), "reserve ab");
    assert_eq!(
        cluster.says("large-1"),
        "gets room for 2 pods first, and gives way to 1 node of small"
    );
    assert_eq!(cents_saved(&cluster), Some(4.0));
    // Longer than a consolidation that buys nothing may take.
    assert_eq!(cluster.wait(300).rounds(), NOTHING);
    add(&mut cluster, "small-1", "");
    assert_eq!(cluster.bind("small-1").rounds(), "evict ab");
    cluster.remove("ab").add_pod("c", Some("small-1"));
    assert_eq!(cluster.wait(60).rounds(), NOTHING);
}

#[test]
fn at_a_hundred_percent_even_a_full_node_gives_way_to_cheaper_ones() {
    let planned = |consolidate_below| {
        let mut cluster = cluster_in(CapacityType::Spot, 0.03);
        for pod in ["c", "d"] {
            cluster.add_pod(pod, Some("large-1"));
        }
        cluster.settings().consolidate_below = consolidate_below;
        cluster.round()
    };
    assert_eq!([0.99, 1.0].map(planned), [NOTHING, "reserve abcd"]);
}

#[test]
fn pods_change_zone_only_if_none_of_them_would_rather_be_spread() {
    let mut cluster = cluster();
    for pod in ["a", "b"] {
        cluster.spec(pod).prefers_zone_spread = false;
    }
    cluster.round();
    assert!(cluster.says("large-1").ends_with("1 node of elsewhere"));
}

#[test]
fn only_the_pods_that_fit_nowhere_get_a_new_node() {
    let mut cluster = cluster();
    add(&mut cluster, "large-2", "cde");
    cluster.round();
    let hosts = ["a*", "b*"].map(|name| match &cluster.pod(name).role {
        Role::Placeholder { host, .. } => host.as_ref().map(ToString::to_string),
        _ => unreachable!(),
    });
    assert_eq!(hosts, [Some("large-2".into()), None]);
}

#[test]
fn promised_room_is_kept_from_the_other_placeholders_and_found_anew_if_it_is_lost() {
    let mut cluster = cluster();
    add(&mut cluster, "small-1", "cde");
    let labels = Arc::make_mut(&mut cluster.node("small-1").labels);
    labels.insert(INSTANCE_TYPE_LABEL.into(), "m5.large".into());
    let buying =
        planned(&cluster).reserve.into_iter().find(|wanted| wanted.host.is_none()).unwrap();
    assert!(
        buying.also.0[0]
            .0
            .iter()
            .any(|rule| rule.operator == "NotIn" && rule.values.contains(&"small-1".into()))
    );

    assert_eq!(cluster.rounds(), "reserve ab");
    cluster.add_pod("z", Some("small-1"));
    assert_eq!(cluster.wait(30).rounds(), "release a, reserve a");
    assert!(matches!(cluster.pod("a*").role, Role::Placeholder { host: None, .. }));
}

#[test]
fn the_placeholders_ask_for_that_type_bought_in_the_old_nodes_way() {
    for (market, buys) in
        [(CapacityType::Spot, Buys::Spot), (CapacityType::OnDemand, Buys::OnDemand)]
    {
        let mut cluster = cluster_in(market, 0.06);
        cluster.add("elsewhere-1", "").labels =
            Arc::new([(INSTANCE_TYPE_LABEL.into(), "m5.large".into())].into());
        let wanted = planned(&cluster).reserve.remove(0);
        let allows = |(instance_type, host)| {
            wanted.also.allows(|key| match key {
                INSTANCE_TYPE_LABEL => Some(instance_type),
                HOSTNAME_LABEL => Some(host),
                _ => Some("a"),
            })
        };
        let nodes = [("m5.large", "new"), ("m5.xlarge", "new"), ("m5.large", "elsewhere-1")];
        assert_eq!(nodes.map(allows), [true, false, market == CapacityType::Spot]);
        assert_eq!(wanted.buys, buys);
    }
}

#[test]
fn nothing_is_replaced_for_a_small_saving_or_by_a_dry_group() {
    let stays = |mut cluster: Cluster| {
        assert_eq!(cluster.rounds(), NOTHING);
        assert!(cluster.says("large-1").ends_with("or on cheaper ones"));
    };
    stays(cluster_in(CapacityType::Spot, 0.085));
    let mut wide_margin = cluster();
    wide_margin.scene.settings().spread.margin = 0.7;
    stays(wide_margin);
    let mut dry = cluster();
    dry.scene.fail("small", NO_CAPACITY);
    stays(dry);
}

#[test]
fn no_node_is_bought_that_a_return_would_drain_again() {
    // For its size, `small` is a fifth dearer than `large`.
    let mut cluster = cluster();
    (cluster.settings().returns.mode, cluster.settings().returns.from_spot) =
        (ReturnMode::Always, true);
    assert_eq!(cluster.rounds(), NOTHING);
    cluster.settings().returns.from_spot = false;
    assert_eq!(cluster.rounds(), "reserve ab");
}

#[test]
fn it_is_given_up_with_no_eviction_if_the_launch_fails_or_too_much_is_bought() {
    let mut failed = cluster();
    failed.round();
    failed.wait(5).scene.fail("elsewhere", NO_CAPACITY);
    assert_eq!(failed.rounds(), NOTHING);
    failed.wait(5).scene.fail("small", NO_CAPACITY);
    assert_eq!(failed.rounds(), "release ab");
    assert!(failed.says("large-1").starts_with("its replacement failed to launch"));

    let mut dear = cluster();
    dear.round();
    add(&mut dear, "small-1", "");
    add(&mut dear, "small-2", "");
    dear.bind("small-1").pod("b*").node = Some("small-2".into());
    assert_eq!(dear.rounds(), "release ab");
    assert!(dear.says("large-1").starts_with("the nodes that came for its pods cost as much"));
}

#[test]
fn no_purchase_begins_while_an_emptied_node_waits_for_its_removal() {
    let mut cluster = cluster();
    cluster.round();
    add(&mut cluster, "small-1", "");
    cluster.bind("small-1").rounds();
    cluster.remove("ab").rounds();
    add(&mut cluster, "large-2", "cd");
    assert_eq!(cluster.rounds(), NOTHING);
    assert_eq!(cluster.says("large-2"), "waits for its turn, and gives way to 1 node of small");
    cluster.inventory.nodes.remove(&"large-1".into());
    assert_eq!(cluster.rounds(), "reserve cd");
}

#[test]
fn a_missing_group_saves_only_what_the_groups_that_there_are_cannot() {
    let cents = |imagined: &str| {
        let mut cluster = cluster();
        cluster.settings().consolidate_below = 0.0;
        add(&mut cluster, "large-2", "cd");
        add(&mut cluster, "large-3", "efg");
        let (engine, now) = (&cluster.scene.engine, cluster.scene.now);
        let (groups, imagined) =
            (GroupSnapshot::of(engine.picker(now)), HashSet::from([imagined.into()]));
        let summary = planned(&cluster).summary;
        missing_group(&cluster.inventory, &groups, &imagined, &summary, engine.settings(), now).map(
            |found| (found.instance_type.to_string(), found.nodes, (found.saving * 100.0).round()),
        )
    };
    assert_eq!(cents("small"), Some(("m5.large".into(), 2, 8.0)));
    assert_eq!(cents("elsewhere"), None);
}
