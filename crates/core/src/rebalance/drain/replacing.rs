//! Which cheaper nodes a consolidation buys, for the pods that fit on none that runs.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::destination::{kept_labels, required_hosts};
use crate::model::CapacityType;
use crate::rebalance::reasons::{Placement, is_due_to_leave, would_return};
use crate::rebalance::snapshot::{ClusterSnapshot, NamedPod, NodeInfo, NodeTemplate, Replacement};
use crate::rebalance::summary::DrainBlocker;
use crate::rebalance::timing::REPAID_WITHIN;

/// Of the same purchase type, of no later tier, and where no return would move the pods again.
/// A fallback is left to its return.
pub fn cheapest<'a>(
    cluster: &ClusterSnapshot<'a>,
    node: &NodeInfo<'a>,
    pods: &[NamedPod<'a>],
) -> Option<Replacement<'a>> {
    let own =
        node.group.filter(|_| !node.marks.is_fallback() && !is_due_to_leave(cluster, node))?;
    let all = all_for(cluster, node, own.market?, pods);
    let all = all.filter(|new| new.group().tier <= own.tier && !would_return(cluster, new.group()));
    Replacement::cheapest(all)
}

/// Gives a replacement up before any pod moves, if it can't launch, or if CA has bought the wrong nodes.
pub fn check_purchase(
    cluster: &ClusterSnapshot<'_>,
    node: &NodeInfo<'_>,
    since: Timestamp,
) -> Result<(), DrainBlocker> {
    let pods = node.pods_to_move().filter(|pod| cluster.may_buy_for(*pod));
    let placeholders: Vec<_> = pods.filter_map(|pod| cluster.placeholder_of(pod.key)).collect();
    let hosts: BTreeSet<_> = placeholders.iter().filter_map(|it| it.bound_to).collect();
    let bound = || hosts.iter().map(|host| &cluster[*host]);
    let bought: f64 = bound().filter(|host| host.work.is_empty()).map(NodeInfo::price).sum();
    let is_other_market = |host: &NodeInfo<'_>| host.market.is_some() && host.market != node.market;
    // Some pool is dry at most times, so only one that a placeholder waits for counts.
    let has_refused = |new: &NodeTemplate<'_>| {
        let (info, mut unbound) =
            (new.group(), placeholders.iter().filter(|it| it.bound_to.is_none()));
        info.refused_at >= Some(since)
            && info.market == node.market
            && unbound
                .any(|it| info.group.zones.iter().any(|zone| new.fit(it.pod, node, zone).is_ok()))
    };
    if bought > 0.0 && bought >= node.price() || bound().any(is_other_market) {
        Err(DrainBlocker::DearReplacement)
    } else if cluster.templates().any(has_refused) {
        Err(DrainBlocker::ReplacementFailed)
    } else {
        Ok(())
    }
}

pub fn all_for<'a>(
    cluster: &ClusterSnapshot<'a>,
    node: &NodeInfo<'a>,
    market: CapacityType,
    pods: &[NamedPod<'a>],
) -> impl Iterator<Item = Replacement<'a>> {
    let needs_others = pods.iter().any(|pod| required_hosts(cluster, node, *pod).is_some());
    let lasts = node.marks.drain().is_none().then_some(REPAID_WITHIN);
    let all = node.group.filter(|_| !needs_others).map(|own| {
        let count_of = move |new: &NodeTemplate<'a>| {
            suits(cluster, node, pods, new)
                .then(|| new.count_for(pods, node, cluster.pod_affinities()))
        };
        Replacement::all(cluster, own, market, lasts, count_of)
    });
    all.into_iter().flatten()
}

fn suits<'a>(
    cluster: &ClusterSnapshot<'a>,
    old: &NodeInfo<'a>,
    pods: &[NamedPod<'a>],
    new: &NodeTemplate<'a>,
) -> bool {
    let zones = &new.group().group.zones;
    let suits_in = |pod: NamedPod<'a>, zone| {
        new.fit(pod, old, zone).is_ok()
            && kept_labels(cluster, Placement::Replacement, old, pod)
                .all(|(key, value)| new.label(key, old, zone) == Some(value))
    };
    // A group of several zones may launch in any of them.
    !zones.is_empty() && pods.iter().all(|pod| zones.iter().all(|zone| suits_in(*pod, zone)))
}
