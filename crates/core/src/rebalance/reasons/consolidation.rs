//! An under-used node goes if its pods fit on the nodes that remain, and on new ones that cost
//! clearly less. Its whole price is saved, less theirs.

use super::reason::{Placement, Prospect, Reason, Saving};
use crate::model::{DrainReason, TimestampExt};
use crate::rebalance::snapshot::{ClusterSnapshot, NodeInfo};
use crate::rebalance::summary::DrainBlocker;

pub struct Consolidation;

impl Reason for Consolidation {
    fn applies_to(&self, cluster: &ClusterSnapshot<'_>, node: &NodeInfo<'_>) -> bool {
        let settings = &cluster.settings().rebalance;
        // A node that has used up one resource, such as its only GPU, may still waste the others.
        let takes_any = settings.consolidate_below >= 1.0;
        settings.serves(DrainReason::Consolidate)
            && !node.work.is_empty()
            && cluster.now().after(node.object.created) >= settings.consolidate_after
            && (takes_any || node.utilization() < settings.consolidate_below)
    }

    fn savings<'a>(&self, _: &ClusterSnapshot<'a>, nodes: &[Prospect<'_, 'a>]) -> Vec<Saving> {
        let price = |of: &Prospect<'_, 'a>| of.node.group.map(|group| group.price);
        nodes.iter().map(|of| price(of).ok_or(DrainBlocker::UnknownGroup)).collect()
    }

    fn placement(&self) -> Placement {
        Placement::Packed
    }
}
