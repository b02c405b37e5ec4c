//! Steers replacements to the room that was got for them.
//!
//! The scheduler may give a pod any free room. So while pods are sent to one zone, every node elsewhere
//! that has room gets a `PreferNoSchedule` taint, as does on-demand when they are sent to spot.

use std::collections::BTreeMap;
use std::time::Duration;

use super::departures::Departure;
use super::planner::Planner;
use super::snapshot::{ClusterSnapshot, NodeInfo};
use crate::model::{
    CapacityType, DrainReason, INSTANCE_TYPE_LABEL, Phase, ResourceList, TaintEffect, TimestampExt,
    ZONE_LABEL,
};

/// The taints stay this long after a drain's last progress, as its next pod often needs the same.
const LINGER: Duration = Duration::from_mins(2);

/// The kind of node that pods are sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Heading<'a> {
    zone: Option<&'a str>,
    spot: bool,
    /// Only nodes that have work already.
    packs: bool,
    /// Set where other spot in the zone may be as much at risk as the node that they leave.
    instance_type: Option<&'a str>,
}

impl<'a> Heading<'a> {
    pub fn of(departure: &Departure<'a>, cluster: &ClusterSnapshot<'a>) -> Self {
        let room = &cluster.nodes[departure.room];
        Self {
            zone: room.object.label(ZONE_LABEL),
            spot: room.market == Some(CapacityType::Spot),
            packs: departure.reason == DrainReason::Consolidate,
            instance_type: room
                .object
                .label(INSTANCE_TYPE_LABEL)
                .filter(|_| departure.reason == DrainReason::Recommendation),
        }
    }

    fn leads_to(self, node: &NodeInfo<'a>, cluster: &ClusterSnapshot<'a>) -> bool {
        let stays = || !(self.packs && node.work.is_empty() || cluster.is_due_to_leave(node));
        node.object.label(ZONE_LABEL) == self.zone
            && (!self.spot || node.market == Some(CapacityType::Spot))
            && self
                .instance_type
                .is_none_or(|wanted| node.object.label(INSTANCE_TYPE_LABEL) == Some(wanted))
            && (node.receives || stays())
    }
}

impl<'a> Planner<'a> {
    /// Sets the taints for the heading that needs the fewest changed. Returns it, and whether the
    /// cluster shows them all.
    pub(super) fn steer(&mut self, waiting: &[Departure<'a>]) -> Option<(Heading<'a>, bool)> {
        let mut least = BTreeMap::<_, ResourceList>::new();
        for one in waiting {
            let ResourceList { cpu, memory, pods, .. } = one.pod.1.spec.requests;
            let new = ResourceList { cpu, memory, pods, ..ResourceList::default() };
            let least = least.entry(Heading::of(one, &self.cluster)).or_insert(new);
            (least.cpu, least.memory) = (least.cpu.min(cpu), least.memory.min(memory));
        }
        let plans =
            least.iter().map(|(heading, least)| (*heading, self.taints_for(*heading, least)));
        let changes = |taints: &[(usize, bool)]| {
            taints
                .iter()
                .filter(|(at, wanted)| {
                    self.cluster.nodes[*at].object.marks.taint.is_some() != *wanted
                })
                .count()
        };
        let (heading, taints) = plans.min_by_key(|(_, taints)| changes(taints))?;
        let steered = changes(&taints) == 0;
        for (at, wanted) in taints {
            self.cluster.nodes[at].marks.taint = wanted.then_some(TaintEffect::PreferNoSchedule);
        }
        Some((heading, steered))
    }

    /// Leaves the taints as they are, while they may be of use.
    pub(super) fn keep_steering(&mut self) {
        let (nodes, now) = (&mut self.cluster.nodes, self.cluster.now);
        let is_evicting = |node: &NodeInfo<'_>| {
            let drain = node.marks.drain.filter(|drain| drain.reason.is_chosen());
            drain.is_some_and(|drain| {
                let has_more = drain.phase == Phase::Evicting
                    && drain.left > 0
                    && now.after(drain.since) < LINGER;
                has_more || node.marks.moves.iter().any(|one| now < one.until)
            })
        };
        if nodes.iter().any(is_evicting) {
            for node in nodes.iter_mut().filter(|node| node.is_sound()) {
                let soft = node.object.marks.taint.filter(|_| node.object.marks.drain.is_none());
                node.marks.taint = node.marks.taint.or(soft);
            }
        }
    }

    /// For each node that takes pods, whether it should be tainted. A queued one is already.
    fn taints_for(&self, heading: Heading<'a>, least: &ResourceList) -> Vec<(usize, bool)> {
        let sound = self.cluster.nodes.iter().enumerate().filter(|(_, node)| node.is_sound());
        let wanted = |node: &NodeInfo<'a>| {
            let lures = node.object.marks.taint.is_some() || least.fits(&node.free);
            node.marks.taint.is_some() && !node.receives
                || lures && !heading.leads_to(node, &self.cluster)
        };
        sound.map(|(at, node)| (at, wanted(node))).collect()
    }
}
