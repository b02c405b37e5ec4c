//! What a spot node that has yet to be bought would be like.

use super::fit::{Misfit, fit};
use super::groups::GroupInfo;
use super::snapshot::{ClusterSnapshot, NamedPod, NodeInfo};
use crate::model::{
    CAPACITY_TYPE, CapacityType, HOSTNAME_LABEL, ResourceList, Taint, Zone, is_accelerator,
};

/// How the usual capacity labels spell on-demand.
const ON_DEMAND: [&str; 5] = ["on-demand", "on_demand", "ondemand", "regular", "normal"];
/// How the keys end under which EKS, eksctl, AKS, GKE, kops and Gardener give a node's group.
const GROUP_LABELS: [&str; 6] =
    ["/nodegroup", "/nodegroup-name", "agentpool", "nodepool", "/instancegroup", "/pool"];

impl<'a> ClusterSnapshot<'a> {
    /// Whether the pod would fit a new node of the group with this place in the snapshot.
    pub fn fit_on_new(
        &self,
        replaced: &NodeInfo<'a>,
        pod: NamedPod<'a>,
        at: usize,
        zone: &Zone,
    ) -> Result<(), Misfit> {
        let (group, sample) =
            (&self.groups.groups[at], self.samples.get(&at).map(|at| &self.nodes[*at]));
        let sample = sample.filter(|sample| sample.market == Some(CapacityType::Spot));
        let (free, taints) = self.spot_node(replaced, sample, group);
        fit(pod, self.inventory, &free, &taints, |key| {
            self.label_on_spot(key, replaced, sample, group, zone)
        })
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
        if key == HOSTNAME_LABEL {
            None
        } else if key.ends_with("/zone") {
            Some(zone.as_ref())
        } else if let Some(sample) = sample {
            sample.object.label(key)
        } else if let Some(tagged) = group.group.tags.labels.get(key) {
            Some(tagged)
        } else if key.ends_with("/instance-type") {
            group.group.machines().first().map(|machine| machine.instance_type.as_ref())
        } else if let Some(spot) = self.settings.rebalance.spot_labels.get(key) {
            Some(spot)
        } else {
            let says_on_demand =
                |own: &str| ON_DEMAND.iter().any(|word| own.eq_ignore_ascii_case(word));
            let own = replaced.object.label(key)?;
            if says_on_demand(own) {
                Some("spot")
            } else {
                (!names_group(key, own, replaced, group)).then_some(own)
            }
        }
    }
}

/// Whether a label says which group its node is in, so that another group's nodes won't have it.
fn names_group(key: &str, value: &str, node: &NodeInfo<'_>, other: &GroupInfo) -> bool {
    let is_in = |group: &GroupInfo| group.group.id.as_ref().contains(value);
    GROUP_LABELS.iter().any(|ending| key.ends_with(ending))
        || !key.contains("kubernetes.io/")
            && node.group.is_some_and(|(_, own)| is_in(own))
            && !is_in(other)
}
