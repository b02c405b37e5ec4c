//! Whether a node's pods could move to spot, and whether that is worth it yet.
//!
//! This only decides whether to try. The proof is a placeholder that the real scheduler has bound.

use jiff::Timestamp;

use super::DrainBlocker;
use super::fit::{Misfit, fit};
use super::groups::GroupInfo;
use super::snapshot::{ClusterSnapshot, NamedPod, NodeInfo};
use crate::model::{
    CAPACITY_TYPE, CapacityType, DrainReason, ResourceList, Taint, TimestampExt, Zone,
    is_accelerator,
};

/// How the usual capacity labels spell on-demand.
const ON_DEMAND: [&str; 5] = ["on-demand", "on_demand", "ondemand", "regular", "normal"];

impl<'a> ClusterSnapshot<'a> {
    pub fn is_due_to_return(&self, node: &NodeInfo<'a>) -> bool {
        let Some((_, group)) = node.group else { return false };
        let named = self.settings.rebalance.returns.groups.as_ref();
        let named = named.is_some_and(|groups| groups.matches(group.group.id.as_ref()));
        self.settings.rebalance.serves(DrainReason::Return)
            && node.market == Some(CapacityType::OnDemand)
            && group.group.tags.returns.unwrap_or(named || node.marks.fallback)
    }

    /// What returning it would save an hour, going by the dearest spot that any of its pods needs.
    pub fn return_saving(&self, node: &NodeInfo<'a>) -> Result<f64, DrainBlocker> {
        let returns = &self.settings.rebalance.returns;
        let (_, own) = node.group.ok_or(DrainBlocker::UnknownGroup)?;
        let (mut cost, mut priced) = (0.0_f64, own.priced);
        for &pod in &node.work {
            let spot = self.cheapest_spot(node, pod)?;
            let sizes = own.capacity().zip(spot.capacity()).map_or(1.0, |(own, spot)| own / spot);
            cost = cost.max(spot.price * sizes);
            priced &= spot.priced;
        }
        let ripe_at = node.object.created.plus(returns.grace());
        if self.now < ripe_at {
            Err(DrainBlocker::Grace(ripe_at))
        } else if !priced && returns.gap() > 0.0 {
            Err(DrainBlocker::Unpriced)
        } else if priced && cost >= own.price * (1.0 - returns.gap()) {
            Err(DrainBlocker::NoSaving)
        } else {
            Ok((own.price - cost).max(0.0))
        }
    }

    /// Whether a group that could host the pod has been refused capacity since then.
    pub fn spot_failed_since(
        &self,
        since: Timestamp,
        node: &NodeInfo<'a>,
        pod: NamedPod<'a>,
    ) -> bool {
        self.spot_for(node, pod, true).any(|spot| spot.refused_at.is_some_and(|at| at >= since))
    }

    fn cheapest_spot(
        &self,
        node: &NodeInfo<'a>,
        pod: NamedPod<'a>,
    ) -> Result<&'a GroupInfo, DrainBlocker> {
        let grace = self.settings.rebalance.returns.grace();
        let ripe_at =
            |spot: &GroupInfo| spot.troubled_at.map_or(Timestamp::MIN, |at| at.plus(grace));
        let healthy = || self.spot_for(node, pod, true).filter(|spot| spot.offers_spot);
        healthy().find(|spot| ripe_at(spot) <= self.now).ok_or_else(|| {
            match healthy().map(ripe_at).min() {
                Some(at) => DrainBlocker::Grace(at),
                None if self.spot_for(node, pod, true).next().is_some() => DrainBlocker::NoSpot,
                None if self.spot_for(node, pod, false).next().is_some() => {
                    DrainBlocker::VolumeZone(pod.0.clone())
                }
                None => DrainBlocker::NeedsOnDemand(pod.0.clone()),
            }
        })
    }

    /// The spot groups whose nodes would suit the pod, and perhaps its volumes, cheapest first.
    fn spot_for(
        &self,
        node: &NodeInfo<'a>,
        pod: NamedPod<'a>,
        with_volumes: bool,
    ) -> impl Iterator<Item = &'a GroupInfo> {
        let spot = self.groups.groups.iter().enumerate();
        let spot = spot.filter(|(_, spot)| spot.group.buys(CapacityType::Spot));
        let suits = move |(at, group): &(usize, &GroupInfo)| {
            let sample = self.samples.get(at).map(|at| &self.nodes[*at]);
            let sample = sample.filter(|sample| sample.market == Some(CapacityType::Spot));
            let (free, taints) = self.spot_node(node, sample, group);
            group.group.zones.iter().any(|zone| {
                let label = |key: &str| self.label_on_spot(key, node, sample, group, zone);
                let fit = fit(pod, self.inventory, &free, &taints, label);
                fit.is_ok() || !with_volumes && fit == Err(Misfit::Volume)
            })
        };
        spot.filter(suits).map(|(_, group)| group)
    }

    /// The room and the taints of a new spot node. With no node of its group to go by, it is like the
    /// node that it would replace, but for what its instance type's name says.
    fn spot_node(
        &self,
        replaced: &NodeInfo<'a>,
        sample: Option<&NodeInfo<'a>>,
        spot: &GroupInfo,
    ) -> (ResourceList, Vec<Taint>) {
        let mut free = sample.unwrap_or(replaced).usable.clone();
        let own = replaced.group.and_then(|(_, own)| own.group.machines().first());
        let machine = spot.group.machines().first().filter(|machine| {
            sample.is_none() && own.is_none_or(|own| own.instance_type != machine.instance_type)
        });
        if let Some(machine) = machine {
            free.other.retain(|name, _| machine.has_accelerators || !is_accelerator(name));
            if machine.capacity.cpu > 0 {
                (free.cpu, free.memory) = (machine.capacity.cpu, machine.capacity.memory);
            }
        }
        let mut taints = sample.map(|sample| sample.object.taints.clone()).unwrap_or_default();
        if self.settings.rebalance.taint_spot_nodes {
            let [key, value, effect] = [CAPACITY_TYPE, "spot", "NoSchedule"].map(String::from);
            taints.push(Taint { key, value, effect });
        }
        (free, taints)
    }

    /// A label of a spot node that may not exist yet. With no node of its group to go by, it is
    /// taken to be like the node that it would replace.
    fn label_on_spot<'b>(
        &'b self,
        key: &str,
        replaced: &'b NodeInfo<'a>,
        sample: Option<&'b NodeInfo<'a>>,
        group: &'b GroupInfo,
        zone: &'b Zone,
    ) -> Option<&'b str> {
        if key == "kubernetes.io/hostname" {
            None
        } else if key.ends_with("/zone") {
            Some(zone.as_ref())
        } else if let Some(sample) = sample {
            sample.object.label(key)
        } else if key.ends_with("/instance-type") {
            group.group.machines().first().map(|machine| machine.instance_type.as_ref())
        } else if let Some(spot) = self.settings.rebalance.spot_labels.get(key) {
            Some(spot)
        } else {
            let says_on_demand =
                |own: &str| ON_DEMAND.iter().any(|word| own.eq_ignore_ascii_case(word));
            replaced.object.label(key).map(|own| if says_on_demand(own) { "spot" } else { own })
        }
    }
}
