//! Where a pod may be moved to.
//!
//! It stays in every domain that its affinities or hard spreads name, so those hold as they did
//! before, and in its zone if it would rather be spread or is returning. It keeps off the hosts that other pods rule out.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::model::{
    Affinity, HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, LabelSelector, Labels, Requirement, ZONE_LABEL,
    satisfies,
};
use crate::rebalance::reasons::{Placement, is_due_to_leave};
use crate::rebalance::snapshot::{ClusterSnapshot, NamedPod, NodeIndex, NodeInfo, Replacement};

/// What the placeholders of one node's pods require, beside those pods' own affinities.
pub struct Destinations<'c, 'a> {
    cluster: &'c ClusterSnapshot<'a>,
    from: &'c NodeInfo<'a>,
    placement: Placement,
    common: Affinity,
    /// CA would buy nothing for a placeholder that it thinks fits on one of these.
    with_expendable_pods: Vec<NodeIndex>,
    /// Most pods come to the same, and a copy for each would swell a large plan.
    shared: HashMap<Vec<Requirement>, Arc<Affinity>>,
}

impl<'c, 'a> Destinations<'c, 'a> {
    pub fn new(cluster: &'c ClusterSnapshot<'a>, from: NodeIndex, placement: Placement) -> Self {
        let from = &cluster[from];
        let common = match placement {
            Placement::Packed | Placement::Replacement | Placement::Anywhere => Affinity::default(),
            Placement::BetterSpot => cluster.spot().affinity(from),
            Placement::OutsidePool => outside_pool(from, &cluster.settings().rebalance.spot_labels),
        };
        // A packed pod's placeholder names its node.
        let nodes = cluster.nodes().take_while(|_| placement != Placement::Packed);
        let with_expendable_pods =
            nodes.filter(|node| node.has_expendable_pods).map(|node| node.index).collect();
        Self { cluster, from, placement, common, with_expendable_pods, shared: HashMap::new() }
    }

    /// No label asks for the purchase type, as an empty group's template often has none. The reply
    /// keeps CA to it.
    pub fn onto(cluster: &'c ClusterSnapshot<'a>, from: NodeIndex, new: Replacement<'_>) -> Self {
        let (old, of_type) = (&cluster[from], new.requirement());
        let is_unwanted = |node: &&NodeInfo<'_>| {
            let label = node.object.label(INSTANCE_TYPE_LABEL);
            // Room that is promised to a packed pod would otherwise go to whichever came first.
            let is_promised = node.is_destination && !node.work.is_empty();
            (node.market != old.market || is_promised) && satisfies(label, "In", &of_type.values)
        };
        let unwanted = cluster.nodes().filter(is_unwanted).chain([old]).map(NodeInfo::hostname);
        let mut required = vec![Requirement::new(HOSTNAME_LABEL, "NotIn", unwanted), of_type];
        // Another zone's group of that type may cost more. Where no node has this label, none is asked for.
        let zones = &new.group().group.zones;
        required.extend(old.zone.map(|_| Requirement::new(ZONE_LABEL, "In", zones)));
        let common = Affinity(vec![LabelSelector(required)]);
        Self { common, ..Self::new(cluster, from, Placement::Replacement) }
    }

    pub fn of(&mut self, pod: NamedPod<'a>) -> Arc<Affinity> {
        let kept = kept_labels(self.cluster, self.placement, self.from, pod);
        let mut own: Vec<_> = kept.map(|(key, value)| Requirement::equals(key, value)).collect();
        if self.placement != Placement::Packed {
            let required = required_hosts(self.cluster, self.from, pod);
            own.extend(self.host_requirement("NotIn", &self.forbidden_hosts(pod)));
            own.extend(self.host_requirement("In", &required.unwrap_or_default()));
        }
        let shared = self.shared.entry(own).or_insert_with_key(|own| {
            Arc::new(self.common.and(&Affinity(vec![LabelSelector(own.clone())])))
        });
        let volumes = pod.volumes(self.cluster.inventory()).flatten();
        volumes.fold(Arc::clone(shared), |all, volume| Arc::new(all.and(volume)))
    }

    fn forbidden_hosts(&self, pod: NamedPod<'a>) -> BTreeSet<NodeIndex> {
        let mut forbidden = self.cluster.pod_affinities().forbidden_nodes(pod);
        forbidden.extend(&self.with_expendable_pods);
        if self.placement == Placement::BetterSpot {
            // The placeholder requires spot, so it need not list the rest.
            forbidden.retain(|node| self.cluster[*node].is_spot());
        } else {
            // A soft taint doesn't keep a placeholder off, and nor does a taint that it tolerates.
            let draining = self.cluster.nodes().filter(|node| node.marks.drain().is_some());
            forbidden.extend(draining.map(|node| node.index).chain([self.from.index]));
        }
        forbidden
    }

    fn host_requirement(&self, operator: &str, nodes: &BTreeSet<NodeIndex>) -> Option<Requirement> {
        let names = nodes.iter().map(|node| self.cluster[*node].hostname());
        (!nodes.is_empty()).then(|| Requirement::new(HOSTNAME_LABEL, operator, names))
    }
}

/// Another type, another zone, or not spot. Without a spot label, that last can't be said.
fn outside_pool(node: &NodeInfo<'_>, spot_labels: &Labels) -> Affinity {
    let spot = node.object.label_among(spot_labels);
    let Some((spot, _)) = spot else { return Affinity::default() };
    let others = [spot, INSTANCE_TYPE_LABEL, ZONE_LABEL].into_iter().filter_map(|key| {
        Some(LabelSelector(vec![Requirement::new(key, "NotIn", [node.object.label(key)?])]))
    });
    Affinity(others.collect())
}

/// The keys and values of the labels that the pod's new node must share with its old.
pub fn kept_labels<'a>(
    cluster: &ClusterSnapshot<'a>,
    placement: Placement,
    from: &NodeInfo<'a>,
    pod: NamedPod<'a>,
) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    let (mut keys, node) = (cluster.pod_affinities().topology_keys(pod), from.object);
    let keeps_zone = match placement {
        Placement::BetterSpot => {
            pod.spec.prefers_zone_spread || cluster.spot().can_keep_zone(from, pod)
        }
        Placement::Packed | Placement::Replacement | Placement::Anywhere => {
            pod.spec.prefers_zone_spread
        }
        // A node in any zone is better than none.
        Placement::OutsidePool => false,
    };
    keys.extend(keeps_zone.then_some(ZONE_LABEL));
    keys.into_iter().filter_map(move |key| Some((key, node.label(key)?)))
}

/// The nodes that will stay and have the pods that this pod must be beside. `None` where any would
/// do, as when those pods are daemons.
pub fn required_hosts<'a>(
    cluster: &ClusterSnapshot<'a>,
    from: &NodeInfo<'a>,
    pod: NamedPod<'a>,
) -> Option<BTreeSet<NodeIndex>> {
    let mut hosts = cluster.pod_affinities().required_nodes(pod)?;
    let needs_only_daemons = pod.spec.attracts.iter().all(|term| {
        from.daemons.iter().any(|daemon| term.matches(&daemon.name.namespace, &daemon.labels))
    });
    hosts.retain(|&host| {
        host != from.index
            && cluster[host].is_available()
            && !is_due_to_leave(cluster, &cluster[host])
    });
    (!needs_only_daemons).then_some(hosts)
}
