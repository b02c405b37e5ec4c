//! What `status` will say of each node that there is a reason to drain.

use std::collections::BTreeMap;

use crate::model::{DrainReason, NodeName};
use crate::rebalance::snapshot::{ClusterSnapshot, NodeInfo, Replacement};
use crate::rebalance::summary::{DrainState, NodeSummary};

#[derive(Default)]
pub struct Summaries(BTreeMap<NodeName, NodeSummary>);

impl Summaries {
    pub fn record(
        &mut self,
        node: &NodeInfo<'_>,
        reason: DrainReason,
        state: DrainState,
        saving: Option<f64>,
    ) {
        let pods = if reason.is_chosen() { node.pods_to_move().count() } else { node.work.len() };
        let finishing = node.work.len() - pods;
        let summary = NodeSummary {
            reason,
            state,
            pods,
            finishing,
            saving,
            replacement: None,
            destinations: Vec::new(),
        };
        self.0.insert(node.name.clone(), summary);
    }

    pub fn name_replacement(&mut self, node: &NodeInfo<'_>, new: Option<Replacement<'_>>) {
        if let Some((new, summary)) = new.zip(self.0.get_mut(node.name)) {
            summary.replacement = Some(new.to_string());
        }
    }

    pub fn name_destinations(&mut self, node: &NodeInfo<'_>, cluster: &ClusterSnapshot<'_>) {
        let hosts = node.work.iter().filter_map(|pod| cluster.placeholder_of(pod.key)?.bound_to);
        if let Some(summary) = self.0.get_mut(node.name) {
            summary.destinations =
                hosts.filter_map(|host| cluster[host].object.instance.clone()).collect();
        }
    }

    pub fn into_map(self) -> BTreeMap<NodeName, NodeSummary> {
        self.0
    }
}
