//! The nodes that are on their way out, and whether one more may follow them.

use std::collections::HashMap;

use super::DrainBlocker;
use super::snapshot::{ClusterSnapshot, NodeInfo};
use crate::model::{CapacityType, GroupId, InstanceId};
use crate::pick::Prepaid;

pub(super) struct Going {
    /// By the group's place in the snapshot.
    nodes: HashMap<usize, u32>,
    /// As it will be without them.
    prepaid: Prepaid,
}

impl Going {
    pub fn new(cluster: &ClusterSnapshot<'_>) -> Self {
        let mut going = Self { nodes: HashMap::new(), prepaid: cluster.groups.prepaid.clone() };
        let nodes = cluster.nodes.iter();
        let nodes =
            nodes.filter(|node| node.marks.drain.is_some() || node.object.is_being_removed());
        nodes.for_each(|node| going.add(node));
        going
    }

    pub fn add(&mut self, node: &NodeInfo<'_>) {
        if let Some((at, _)) = node.group {
            *self.nodes.entry(at).or_default() += 1;
        }
        if let Some((group, machine)) = on_demand(node) {
            self.prepaid.remove(group, machine);
        }
    }

    pub fn may_lose(&mut self, node: &NodeInfo<'_>) -> Result<(), DrainBlocker> {
        let (at, group) = node.group.ok_or(DrainBlocker::UnknownGroup)?;
        let (size, going) = (group.group.size, self.nodes.get(&at).copied().unwrap_or(0));
        if size.live.min(size.desired) <= size.min + going {
            return Err(DrainBlocker::GroupMinimum);
        }
        let idled =
            on_demand(node).and_then(|(group, machine)| self.prepaid.idled_without(group, machine));
        idled.map_or(Ok(()), |name| Err(DrainBlocker::Prepaid(name)))
    }
}

/// A node of a mixed group counts unless it is known to be spot.
fn on_demand<'a>(node: &NodeInfo<'a>) -> Option<(&'a GroupId, &'a InstanceId)> {
    let (_, group) = node.group.filter(|_| node.market != Some(CapacityType::Spot))?;
    Some((&group.group.id, node.object.instance.as_ref()?))
}
