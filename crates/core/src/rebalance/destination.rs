//! Where a pod may be moved to, as an affinity for its placeholder and as a test of a node.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::groups::GroupInfo;
use super::snapshot::{ClusterSnapshot, NamedPod, NodeInfo};
use crate::model::{
    Affinity, CapacityType, DrainReason, HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, LabelSelector,
    Requirement, ZONE_LABEL,
};

/// What the placeholders of one node's pods require, beside their own affinities. Most pods come to
/// the same, and share it.
pub(super) struct Destinations<'c, 'a> {
    cluster: &'c ClusterSnapshot<'a>,
    from: usize,
    reason: DrainReason,
    market: Affinity,
    shared: HashMap<Vec<Requirement>, Arc<Affinity>>,
}

impl<'a> Destinations<'_, 'a> {
    pub fn of(&mut self, pod: NamedPod<'a>) -> Arc<Affinity> {
        let Self { cluster, from, reason, .. } = *self;
        let kept = cluster.kept_labels(&cluster.nodes[from], reason, pod);
        let mut own: Vec<_> = kept.map(|(key, value)| Requirement::equals(key, value)).collect();
        // A consolidation's placeholder names its node.
        if reason != DrainReason::Consolidate {
            own.extend(cluster.host_requirements(from, reason, pod));
        }
        let shared = self.shared.entry(own).or_insert_with_key(|own| {
            Arc::new(self.market.and(&Affinity(vec![LabelSelector(own.clone())])))
        });
        let volumes = cluster.inventory.volumes_of(pod.0, pod.1).flatten();
        volumes.fold(Arc::clone(shared), |all, volume| Arc::new(all.and(volume)))
    }
}

impl<'a> ClusterSnapshot<'a> {
    pub fn destinations(&self, from: usize, reason: DrainReason) -> Destinations<'_, 'a> {
        let node = &self.nodes[from];
        let market = match reason {
            DrainReason::Consolidate => Affinity::default(),
            DrainReason::Interruption => self.beyond_pool_of(node),
            DrainReason::Return | DrainReason::Recommendation => {
                let avoided = self.targets(node).avoided.clone();
                let others = (!avoided.is_empty())
                    .then(|| Requirement::new(INSTANCE_TYPE_LABEL, "NotIn", avoided));
                Affinity::any_of(&self.settings.rebalance.spot_labels)
                    .and(&Affinity(vec![LabelSelector(others.into_iter().collect())]))
            }
        };
        Destinations { cluster: self, from, reason, market, shared: HashMap::new() }
    }

    /// Whether a consolidation keeps the pod in its zone, and the other pods let it be there.
    pub fn keeps_topology(&self, from: usize, pod: NamedPod<'a>, to: usize) -> bool {
        let mut kept = self.kept_labels(&self.nodes[from], DrainReason::Consolidate, pod);
        kept.all(|(key, value)| self.nodes[to].object.label(key) == Some(value))
            && self.neighbours.admit(pod, to)
    }

    /// The nodes that will stay and have the pods that it must be beside. `None` where any would do.
    pub fn hosts_beside_partners(&self, from: usize, pod: NamedPod<'a>) -> Option<BTreeSet<usize>> {
        let mut hosts = self.neighbours.required_nodes(pod)?;
        let by_daemon = pod.1.spec.attracts.iter().all(|term| {
            let mut residents = self.nodes[from].residents.iter();
            residents.any(|(name, pod)| term.matches(&name.namespace, &pod.labels))
        });
        hosts.retain(|at| {
            *at != from && self.nodes[*at].is_sound() && !self.is_due_to_leave(&self.nodes[*at])
        });
        (!by_daemon).then_some(hosts)
    }

    /// The labels that its new node must share with its old one. A pod that stays in its zone or rack
    /// meets its affinities and spreads as it did before.
    pub fn kept_labels(
        &self,
        node: &NodeInfo<'a>,
        reason: DrainReason,
        pod: NamedPod<'a>,
    ) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let (mut keys, object) = (self.neighbours.topology_keys(pod), node.object);
        let keeps_zone = match reason {
            // Any node is better than none.
            DrainReason::Interruption => false,
            DrainReason::Consolidate => true,
            // Cluster-autoscaler can't ask a group of several zones for one of them.
            DrainReason::Return | DrainReason::Recommendation => {
                let is_wide = |spot: &GroupInfo| spot.group.zones.len() > 1;
                // The first test is only a quick way out of the second.
                let may_stray = self.groups.groups.iter().any(is_wide)
                    && self.spot_in_zone(node, pod).any(is_wide);
                node.zone.is_some() && !may_stray
            }
        };
        keys.extend(keeps_zone.then_some(ZONE_LABEL));
        keys.into_iter().filter_map(move |key| Some((key, object.label(key)?)))
    }

    fn host_requirements(
        &self,
        from: usize,
        reason: DrainReason,
        pod: NamedPod<'a>,
    ) -> impl Iterator<Item = Requirement> {
        let mut forbidden = self.neighbours.forbidden_nodes(pod);
        if reason.is_chosen() {
            forbidden.retain(|at| self.nodes[*at].market == Some(CapacityType::Spot));
        } else {
            // A soft taint doesn't keep a placeholder off, and nor does one that it tolerates.
            forbidden
                .extend((0..self.nodes.len()).filter(|at| self.nodes[*at].marks.drain.is_some()));
        }
        let lists = [("NotIn", Some(forbidden)), ("In", self.hosts_beside_partners(from, pod))];
        lists.into_iter().filter_map(|(operator, nodes)| {
            let nodes = nodes.filter(|nodes| !nodes.is_empty())?;
            Some(Requirement::new(
                HOSTNAME_LABEL,
                operator,
                nodes.iter().map(|at| self.nodes[*at].hostname()),
            ))
        })
    }

    /// Another type, another zone, or not spot. Without a spot label, that last can't be said.
    fn beyond_pool_of(&self, node: &NodeInfo<'a>) -> Affinity {
        let mut spot_labels = self.settings.rebalance.spot_labels.iter();
        let Some((spot, _)) =
            spot_labels.find(|(key, value)| node.object.label(key) == Some(value))
        else {
            return Affinity::default();
        };
        let others = [spot, INSTANCE_TYPE_LABEL, ZONE_LABEL].into_iter().filter_map(|key| {
            Some(LabelSelector(vec![Requirement::new(key, "NotIn", [node.object.label(key)?])]))
        });
        Affinity(others.collect())
    }
}
