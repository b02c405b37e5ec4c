//! What a node that has yet to be bought would be like. In a mixed group, that is a spot node.
//!
//! It is like a node that its group has already. In a group with none, the instance type gives its
//! CPU, its memory and whether it has GPUs at all, and the group's tags give its labels and taints. In
//! all else it is like the node that it would replace, but for labels that name that node's group or
//! its purchase type. A wrong guess costs only a try: the proof is a placeholder that runs.

use std::cmp::Reverse;

use super::fit::{Misfit, fit};
use super::groups::GroupInfo;
use super::node::NodeInfo;
use super::pod::NamedPod;
use super::pod_affinities::PodAffinities;
use crate::model::{
    CAPACITY_TYPE, CapacityType, HOSTNAME_LABEL, Inventory, Labels, Node, ResourceList, Taint,
    Zone, is_accelerator, is_pool_label,
};
use crate::settings::Rebalance;

/// How the usual capacity labels spell on-demand.
const ON_DEMAND: [&str; 5] = ["on-demand", "on_demand", "ondemand", "regular", "normal"];

pub struct NodeTemplate<'a> {
    info: &'a GroupInfo,
    is_spot: bool,
    sample: Option<Sample<'a>>,
    taints: Vec<Taint>,
    spot_labels: &'a Labels,
    inventory: &'a Inventory,
}

struct Sample<'a> {
    node: &'a Node,
    usable: ResourceList,
}

impl<'a> NodeTemplate<'a> {
    pub fn new(
        info: &'a GroupInfo,
        sample: Option<&NodeInfo<'a>>,
        settings: &'a Rebalance,
        inventory: &'a Inventory,
    ) -> Self {
        let is_spot = info.group.buys(CapacityType::Spot);
        let sample = sample.filter(|sample| sample.is_spot() == is_spot);
        let mut taints =
            sample.map_or(&info.group.tags.taints, |sample| &sample.object.taints).clone();
        if settings.taint_spot_nodes && is_spot {
            let [key, value, effect] = [CAPACITY_TYPE, "spot", "NoSchedule"].map(String::from);
            taints.push(Taint { key, value, effect });
        }
        let sample = sample.map(|node| Sample { node: node.object, usable: node.usable.clone() });
        Self { info, is_spot, sample, taints, spot_labels: &settings.spot_labels, inventory }
    }

    pub fn group(&self) -> &'a GroupInfo {
        self.info
    }

    pub fn fit(&self, pod: NamedPod<'_>, old: &NodeInfo<'_>, zone: &Zone) -> Result<(), Misfit> {
        fit(pod, self.inventory, &self.usable(old), &self.taints, |key| self.label(key, old, zone))
    }

    /// How many such nodes these pods fill, by first fit with the largest first, as CA packs them.
    pub fn count_for(
        &self,
        pods: &[NamedPod<'a>],
        old: &NodeInfo<'_>,
        affinities: &PodAffinities<'a>,
    ) -> u32 {
        let mut requests: Vec<_> = pods.iter().map(|pod| &pod.spec.requests).collect();
        requests.sort_by_cached_key(|requests| Reverse(requests.work()));
        let (usable, mut free) = (self.usable(old), Vec::<ResourceList>::new());
        for requests in requests {
            let node = free.iter().position(|free| requests.fits(free)).unwrap_or_else(|| {
                free.push(usable.clone());
                free.len() - 1
            });
            free[node] -= requests;
        }
        affinities
            .apart(pods)
            .into_values()
            .fold(u32::try_from(free.len()).unwrap_or(u32::MAX), u32::max)
    }

    /// What its daemons leave. With no sample, they and the kubelet take as much as on the old node.
    pub fn usable(&self, old: &NodeInfo<'_>) -> ResourceList {
        if let Some(sample) = &self.sample {
            return sample.usable.clone();
        }
        let mut usable = old.usable.clone();
        let old_machine = old.group.and_then(|info| info.group.machines().first());
        if let Some(machine) = self.info.group.machines().first()
            && old_machine.is_none_or(|old| old.instance_type != machine.instance_type)
        {
            usable.other.retain(|name, _| machine.has_accelerators || !is_accelerator(name));
            if machine.capacity.cpu > 0 {
                let (new, old) = (&machine.capacity, old_machine.map(|old| &old.capacity));
                usable.cpu = new.cpu - old.map_or(0, |old| old.cpu - usable.cpu).max(0);
                usable.memory = new.memory - old.map_or(0, |old| old.memory - usable.memory).max(0);
            }
        }
        usable
    }

    pub fn label<'s>(&'s self, key: &str, old: &NodeInfo<'s>, zone: &'s Zone) -> Option<&'s str> {
        if key == HOSTNAME_LABEL {
            None
        } else if key.ends_with("/zone") {
            Some(zone.as_ref())
        } else if let Some(sample) = &self.sample {
            sample.node.label(key)
        } else if let Some(tagged) = self.info.group.tags.labels.get(key) {
            Some(tagged)
        } else if key.ends_with("/instance-type") {
            self.info.instance_types().next().map(AsRef::as_ref)
        } else if let Some(spot) = self.spot_labels.get(key).filter(|_| self.is_spot) {
            Some(spot)
        } else {
            let value = old.object.label(key)?;
            if self.is_spot && ON_DEMAND.iter().any(|word| value.eq_ignore_ascii_case(word)) {
                Some("spot")
            } else {
                (!self.names_old_group(key, value, old)).then_some(value)
            }
        }
    }

    /// Whether a label says which group the old node is in, so that a new node won't have it.
    fn names_old_group(&self, key: &str, value: &str, old: &NodeInfo<'_>) -> bool {
        let names = |info: &GroupInfo| info.group.id.as_ref().contains(value);
        is_pool_label(key)
            || !key.contains("kubernetes.io/") && old.group.is_some_and(names) && !names(self.info)
    }
}
