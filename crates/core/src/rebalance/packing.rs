//! Finds room for pods on the nodes that remain: best fit, with a bounded search.

use std::collections::{BTreeSet, HashMap};

use super::fit::fit;
use super::snapshot::{ClusterSnapshot, NamedPod};
use crate::model::CapacityType;

/// How many nodes are tried from each end of a shelf. This is what keeps a plan near linear.
const PROBES: usize = 64;

/// Nodes by their free CPU.
type Shelf = BTreeSet<(i64, usize)>;

#[derive(Default)]
pub(super) struct Bins {
    all: Shelf,
    /// A pod with a rare selector most likely fits its own group.
    by_group: HashMap<usize, Shelf>,
}

impl Bins {
    /// Leaves out the nodes that are next to go, by our hand or by cluster-autoscaler's.
    pub fn new(cluster: &ClusterSnapshot<'_>, going: impl Fn(usize) -> bool) -> Self {
        let mut bins = Self::default();
        for (at, node) in cluster.nodes.iter().enumerate() {
            let needed = !node.work.is_empty() && !node.object.is_unneeded();
            if node.is_sound() && needed && node.object.marks.taint.is_none() && !going(at) {
                bins.shelve(cluster, at);
            }
        }
        bins
    }

    /// Promises room to all of these pods of one node, or to none. Returns each one's node.
    pub fn pack<'a>(
        &mut self,
        cluster: &mut ClusterSnapshot<'a>,
        from: usize,
        pods: &[NamedPod<'a>],
    ) -> Option<Vec<(NamedPod<'a>, usize)>> {
        let was_shelved = self.unshelve(cluster, from);
        let mut pods = pods.to_vec();
        pods.sort_by_key(|(_, pod)| std::cmp::Reverse(pod.spec.requests.work()));
        let mut placed = Vec::new();
        for &pod in &pods {
            let Some(at) = self.find(cluster, from, pod) else { break };
            self.unshelve(cluster, at);
            cluster.nodes[at].free -= &pod.1.spec.requests;
            self.shelve(cluster, at);
            placed.push((pod, at));
        }
        if placed.len() == pods.len() {
            for &(pod, at) in &placed {
                cluster.nodes[at].receives = true;
                cluster.neighbours.add(pod, at);
            }
            return Some(placed);
        }
        for ((_, pod), at) in placed {
            self.unshelve(cluster, at);
            cluster.nodes[at].free += &pod.spec.requests;
            self.shelve(cluster, at);
        }
        if was_shelved {
            self.shelve(cluster, from);
        }
        None
    }

    fn find<'a>(
        &self,
        cluster: &ClusterSnapshot<'a>,
        from: usize,
        (name, pod): NamedPod<'a>,
    ) -> Option<usize> {
        let source = &cluster.nodes[from];
        let suits = |at: &usize| {
            let node = &cluster.nodes[*at];
            let label = |key: &str| node.object.label(key);
            // Spot's work would keep an on-demand node alive.
            (source.market != Some(CapacityType::Spot) || node.market == source.market)
                && fit((name, pod), cluster.inventory, &node.free, &node.object.taints, label)
                    .is_ok()
                && cluster.keeps_topology(from, (name, pod), *at)
        };
        let own = source.group.and_then(|(group, _)| self.by_group.get(&group));
        own.into_iter().chain([&self.all]).find_map(|shelf| {
            let large_enough = || shelf.range((pod.spec.requests.cpu, 0)..).map(|(_, at)| *at);
            large_enough().take(PROBES).chain(large_enough().rev().take(PROBES)).find(suits)
        })
    }

    fn shelve(&mut self, cluster: &ClusterSnapshot<'_>, at: usize) {
        let node = &cluster.nodes[at];
        self.all.insert((node.free.cpu, at));
        if let Some((group, _)) = node.group {
            self.by_group.entry(group).or_default().insert((node.free.cpu, at));
        }
    }

    fn unshelve(&mut self, cluster: &ClusterSnapshot<'_>, at: usize) -> bool {
        let node = &cluster.nodes[at];
        if let Some(shelf) = node.group.and_then(|(group, _)| self.by_group.get_mut(&group)) {
            shelf.remove(&(node.free.cpu, at));
        }
        self.all.remove(&(node.free.cpu, at))
    }
}
