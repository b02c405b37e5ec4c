//! Swaps a large held node for smaller ones, once the floor needs only a part of it.
//!
//! Placeholders make cluster-autoscaler buy the small nodes. Those are then held, which leaves the
//! large one spare.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Reservation;
use super::groups::GroupInfo;
use super::snapshot::{ClusterSnapshot, NodeInfo};
use crate::model::{
    Affinity, CapacityType, GroupId, HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, LabelSelector, NodeName,
    PodKey, Requirement, ResourceList, SchedulingSpec, TimestampExt, Toleration, counted,
};
use crate::settings::{DecaySet, Dimension};

/// Over half of a node, so that each placeholder needs one, with room left for its daemons.
const PLACEHOLDER_SHARE: f64 = 0.6;
const MAX_NODES: u32 = 8;
/// For the small nodes to be bought and to boot.
const LAUNCH: Duration = Duration::from_mins(3);
const LONGEST: Duration = Duration::from_hours(7 * 24);

pub(super) struct Swap {
    node: NodeName,
    group: GroupId,
    pub reservations: Vec<Reservation>,
}

impl Swap {
    /// The new nodes, once each runs its placeholder.
    pub fn bought(&self, cluster: &ClusterSnapshot<'_>) -> Option<Vec<usize>> {
        let placeholders = self.reservations.iter().map(|one| cluster.placeholders.get(&one.pod));
        placeholders.map(|one| one.filter(|one| one.pod.ready)?.at).collect()
    }
}

impl fmt::Display for Swap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} gives way to {} of {}",
            self.node,
            counted(self.reservations.len(), "node"),
            self.group
        )
    }
}

impl<'a> ClusterSnapshot<'a> {
    /// The one that saves the most, if that repays its launch. The held nodes must cover `need` now,
    /// and `need_at` later.
    pub fn swap(
        &self,
        set: &DecaySet,
        held: &[usize],
        need: f64,
        need_at: impl Fn(Timestamp) -> f64,
    ) -> Option<Swap> {
        let settings = self.settings;
        if !set.swap || settings.rebalance.placeholder_image.is_empty() && !set.dry_run {
            return None;
        }
        let size = |at: &usize| set.size(&self.nodes[*at]);
        // The first of the largest, so that the choice stands while its placeholders wait.
        let large = held.iter().max_by(|a, b| size(a).total_cmp(&size(b)).then(b.cmp(a)))?;
        let (node, others) =
            (&self.nodes[*large], held.iter().map(size).sum::<f64>() - size(large));
        let (_, own) = node.group.filter(|(_, own)| own.priced)?;
        let is_under_way = self.placeholders.contains_key(&key(node, 0));
        let needed_for = time_until(self.now, |at| need_at(at) <= others);

        let groups = self.groups.groups.iter().enumerate();
        let smaller = groups.filter(|(_, small)| {
            small.offers_spot && small.priced && small.market == Some(CapacityType::Spot)
        });
        let offers = smaller.filter_map(|(at, small)| {
            let each = self.size_of_new(set, at, node).filter(|each| *each < size(large))?;
            let count = ((need - others) / each).ceil().max(1.0) as u32;
            let cost = small.price * f64::from(count);
            // Both are paid for until the large node is removed.
            let overlap = LAUNCH + self.groups.removal_delay;
            let repays = (own.price - cost) * needed_for.saturating_sub(LAUNCH).as_secs_f64()
                > cost * overlap.as_secs_f64();
            let has_room = is_under_way || small.group.size.desired + count <= small.group.size.max;
            (count <= MAX_NODES && has_room && cost < own.price && (repays || is_under_way))
                .then_some((cost, count, small))
        });
        let (_, count, small) = offers.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let reservations = (0..count).map(|nth| self.reservation(node, nth, small, held));
        Some(Swap {
            node: node.name.clone(),
            group: small.group.id.clone(),
            reservations: reservations.collect::<Option<_>>()?,
        })
    }

    /// A node of the group, if that would be in the set. What is set aside on it is as on the large one.
    fn size_of_new(&self, set: &DecaySet, group: usize, large: &NodeInfo<'a>) -> Option<f64> {
        let (small, sample) =
            (&self.groups.groups[group], self.samples.get(&group).map(|at| &self.nodes[*at]));
        let labels = sample.map_or(&small.group.tags.labels, |sample| &sample.object.labels);
        let capacity = |group: &GroupInfo| {
            let capacity = &group.group.machines().first()?.capacity;
            match set.dimension {
                Dimension::Cpu => Some(capacity.cpus()),
                Dimension::Memory => Some(capacity.memory_gib()),
                Dimension::Nodes | Dimension::Pods => None,
            }
        };
        let set_aside = (capacity(large.group?.1)? - set.size(large)).max(0.0);
        let size = sample.map_or(capacity(small)? - set_aside, |sample| set.size(sample));
        (size > 0.0 && set.selector.selects(Some(&small.group), labels)).then_some(size)
    }

    fn reservation(
        &self,
        large: &NodeInfo<'a>,
        nth: u32,
        small: &GroupInfo,
        held: &[usize],
    ) -> Option<Reservation> {
        let machines = small.group.machines();
        let cpu = (machines.first()?.capacity.cpu as f64 * PLACEHOLDER_SHARE) as i64;
        let tolerations =
            large.object.taints.iter().filter(|taint| taint.effect == "NoSchedule").map(|taint| {
                Toleration { key: taint.key.clone(), value: None, effect: taint.effect.clone() }
            });
        let requests = ResourceList { cpu, pods: 1, ..ResourceList::default() };
        let spec = SchedulingSpec {
            requests,
            tolerations: tolerations.collect(),
            ..SchedulingSpec::default()
        };
        let required = vec![
            Requirement::new(
                INSTANCE_TYPE_LABEL,
                "In",
                machines.iter().map(|one| &one.instance_type),
            ),
            Requirement::new(
                HOSTNAME_LABEL,
                "NotIn",
                held.iter().map(|at| self.nodes[*at].hostname()),
            ),
        ];
        Some(Reservation {
            node: large.name.clone(),
            pod: key(large, nth),
            spec: Arc::new(spec),
            also: Affinity::any_of(&self.settings.rebalance.spot_labels)
                .and(&Affinity(vec![LabelSelector(required)]))
                .into(),
            host: None,
            owner: None,
            is: Vec::new(),
            shuns: Vec::new(),
            urgent: false,
        })
    }
}

fn key(node: &NodeInfo<'_>, nth: u32) -> PodKey {
    PodKey::new(b"", node.name.as_ref().as_bytes(), &nth.to_le_bytes())
}

/// By bisection, to the minute. What `holds` once holds from then on.
fn time_until(now: Timestamp, holds: impl Fn(Timestamp) -> bool) -> Duration {
    let (mut before, mut after) = (Duration::ZERO, LONGEST);
    while after.saturating_sub(before) > Duration::from_mins(1) {
        let middle = (before + after) / 2;
        *if holds(now.plus(middle)) { &mut after } else { &mut before } = middle;
    }
    before
}
