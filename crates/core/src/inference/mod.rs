//! Groups as the cluster itself shows them, for wherever the cloud or the machine objects can't.
//!
//! Cluster-autoscaler's status names each group and gives its size. Its Nodes show its type, zone and
//! purchase type. A group with no Node is taken to be as the config describes it, or as it last was, or
//! else like its pool's group in another zone.

mod membership;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::membership::{Membership, pool_without_zone};
use crate::model::{
    CapacityType, GroupId, INSTANCE_TYPE_LABEL, InstanceId, InstanceTypeInfo, Launch, Node,
    NodeGroup, NodeName, Os, Purchase, ResourceList, ZONE_LABEL, Zone, digest, is_accelerator,
    is_pool_label,
};
use crate::settings::Settings;
use crate::state::CaView;

/// What a type's name tells on this cloud.
pub type Namer<'a> = &'a dyn Fn(&str) -> InstanceTypeInfo;

const MAX_REMEMBERED: usize = 500;

#[derive(Debug, Default)]
pub struct Inference {
    nodes: BTreeMap<InstanceId, Sighting>,
    /// By each type's name in lower case. The first Node counts, as others differ by a few bytes.
    sizes: HashMap<String, ResourceList>,
    /// The groups that nothing else describes.
    left_to_us: BTreeSet<GroupId>,
    /// By a digest of each group's id.
    pub(crate) remembered: BTreeMap<u64, Makeup>,
}

#[derive(Debug)]
struct Sighting {
    /// Its own and its Machine's, which often begin with its group's.
    names: Vec<String>,
    pool: Option<String>,
    instance_type: Option<String>,
    zone: Option<Zone>,
    market: CapacityType,
    os: Os,
}

/// What a group's Nodes have been.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Makeup {
    types: BTreeSet<String>,
    zones: BTreeSet<Zone>,
    purchase: Purchase,
    os: Os,
}

impl Inference {
    pub fn node_read(&mut self, name: &NodeName, node: &Node, settings: &Settings) {
        let Some(machine) = node.instance.clone() else { return };
        let instance_type = node.label(INSTANCE_TYPE_LABEL).map(str::to_owned);
        if let Some(name) = instance_type.as_ref().filter(|_| node.capacity.cpu > 0) {
            self.sizes.entry(name.to_lowercase()).or_insert_with(|| {
                let (cpu, memory) = (node.capacity.cpu, node.capacity.memory);
                let mut other = node.capacity.other.clone();
                other.retain(|name, count| is_accelerator(name) && *count > 0);
                ResourceList { cpu, memory, other, ..ResourceList::default() }
            });
        }
        let is_spot = node.label_among(&settings.rebalance.spot_labels).is_some();
        // Outside its zones, Azure puts the number of a fault domain there.
        let zone = node.label(ZONE_LABEL).filter(|zone| zone.parse::<u32>().is_err());
        let names = [Some(name.as_ref()), node.label("node.gardener.cloud/machine-name")];
        let mut pools = node.labels.iter().filter(|(key, _)| is_pool_label(key));
        let is_windows = node.label("kubernetes.io/os") == Some("windows");
        let sighting = Sighting {
            names: names.into_iter().flatten().map(str::to_lowercase).collect(),
            pool: pools.next().map(|(_, pool)| pool.to_lowercase()),
            instance_type,
            zone: zone.or(node.label("topology.kubernetes.io/region")).map(Into::into),
            market: if is_spot { CapacityType::Spot } else { CapacityType::OnDemand },
            os: if is_windows { Os::Windows } else { Os::Linux },
        };
        self.nodes.insert(machine, sighting);
    }

    pub fn node_gone(&mut self, machine: &InstanceId) {
        self.nodes.remove(machine);
    }

    /// They are about to be listed again.
    pub fn forget_nodes(&mut self) {
        self.nodes.clear();
    }

    pub fn has(&self, group: &GroupId) -> bool {
        self.left_to_us.contains(group)
    }

    pub fn take_on(&mut self, group: GroupId) {
        self.left_to_us.insert(group);
    }

    pub fn give_up(&mut self, group: &GroupId) {
        self.left_to_us.remove(group);
    }

    /// Puts in what the Nodes know better: a size that was guessed, and zones where it names none.
    pub fn complete(&self, group: &mut NodeGroup) {
        let size_of = |machine: &InstanceTypeInfo| {
            let name = machine.is_guessed.then(|| machine.instance_type.as_ref().to_lowercase())?;
            self.sizes.get(&name)
        };
        let is_wrong =
            |launch: &&mut Arc<Launch>| launch.machines.iter().any(|it| size_of(it).is_some());
        if let Some(launch) = group.launch.as_mut().filter(is_wrong) {
            for machine in &mut Arc::make_mut(launch).machines {
                if let Some(size) = size_of(machine) {
                    machine.has_accelerators |= !size.other.is_empty();
                    machine.capacity = ResourceList { other: [].into(), ..size.clone() };
                }
            }
        }
        if group.zones.iter().any(Zone::is_any) {
            let zones: BTreeSet<_> =
                self.nodes.values().filter_map(|node| node.zone.clone()).collect();
            if !zones.is_empty() {
                group.zones = zones.into_iter().collect();
            }
        }
    }

    /// Each group that is left to us, or `None` for one of which nothing is known. Its machines are
    /// listed only if the Nodes `are_known`.
    pub fn groups(
        &mut self,
        status: &CaView,
        settings: &Settings,
        namer: Namer<'_>,
        are_known: bool,
    ) -> Vec<(GroupId, Option<NodeGroup>)> {
        if self.left_to_us.is_empty() {
            return Vec::new();
        }
        let mut members = Membership::new(status, &self.nodes).members();
        for (id, nodes) in
            members.iter().filter(|(id, _)| are_known && self.left_to_us.contains(**id))
        {
            let key = digest(id.as_ref());
            if self.remembered.len() < MAX_REMEMBERED || self.remembered.contains_key(&key) {
                let before =
                    self.remembered.get(&key).map(|it| it.zones.clone()).unwrap_or_default();
                let makeup = Makeup::of(nodes, before);
                self.remembered.extend(makeup.map(|makeup| (key, makeup)));
            }
        }
        let describe = |id: &GroupId| {
            let nodes = members.remove(id).unwrap_or_default();
            let mut group = self.shell(id, status, settings, namer)?;
            // Nodes that we can't tell from other groups' leave it with the status's count.
            if are_known && status.of(id).is_some() && (!nodes.is_empty() || group.size.live == 0) {
                group.size.live = nodes.len() as u32;
                group.instances =
                    Some(nodes.iter().map(|(machine, _)| (*machine).clone()).collect());
                for (_, node) in nodes {
                    let kind = node.instance_type.as_deref().map(|name| namer(name).instance_type);
                    if let Some(pool) = kind.zip(node.zone.clone()) {
                        *group.running.entry(pool).or_default() += 1;
                    }
                }
            }
            Some(group)
        };
        let ids = self.left_to_us.iter();
        ids.clone().cloned().zip(ids.map(describe)).collect()
    }

    /// Without its machines.
    fn shell(
        &self,
        id: &GroupId,
        status: &CaView,
        settings: &Settings,
        namer: Namer<'_>,
    ) -> Option<NodeGroup> {
        let of = |id: &GroupId| self.remembered.get(&digest(id.as_ref()));
        let pool = pool_without_zone(id.name());
        let siblings =
            status.ids().filter(|other| pool.is_some() && pool_without_zone(other.name()) == pool);
        let (own, seen) = (of(id), of(id).or_else(|| siblings.into_iter().find_map(of)));
        let stated = settings.node_groups.iter().find(|stated| stated.groups.selects_id(id));
        let priced = settings
            .price_rules
            .iter()
            .find(|rule| rule.selector.groups.as_ref().is_some_and(|groups| groups.selects_id(id)));
        let market = stated.and_then(|it| it.purchase).or(priced.and_then(|rule| rule.market));
        let purchase = market.map(Purchase::from).or(seen.map(|seen| seen.purchase));
        let machines = match (own, stated.and_then(|it| it.instance_type.as_ref()), seen) {
            (Some(seen), ..) | (None, None, Some(seen)) => {
                seen.types.iter().map(|name| namer(name)).collect()
            }
            (None, Some(name), _) => vec![namer(name)],
            (None, None, None) => {
                Vec::from_iter(priced.map(|_| InstanceTypeInfo::opaque(id.as_ref())))
            }
        };
        let launch = (!machines.is_empty()).then(|| Launch {
            os: seen.map_or(Os::Linux, |seen| seen.os),
            ..Launch::new(purchase.unwrap_or(Purchase::ON_DEMAND), machines)
        });
        let zones = own.map(|own| own.zones.iter().cloned().collect::<Vec<_>>());
        let zones = zones.filter(|zones| !zones.is_empty()).unwrap_or(vec![Zone::any()]);
        let size = status.of(id).map(|report| report.size);
        let exists = size.is_some() || launch.is_some() && status.ids().next().is_none();
        exists.then(|| NodeGroup::new(id.clone(), launch, zones, size.unwrap_or_default()))
    }
}

impl Makeup {
    /// A group keeps the zones that it has had, but its types change with its template.
    fn of(nodes: &[(&InstanceId, &Sighting)], mut zones: BTreeSet<Zone>) -> Option<Self> {
        let all = || nodes.iter().map(|(_, node)| node);
        let types: BTreeSet<_> = all().filter_map(|node| node.instance_type.clone()).collect();
        zones.extend(all().filter_map(|node| node.zone.clone()));
        let on_demand = all().filter(|node| node.market == CapacityType::OnDemand).count();
        let percent = (100 * on_demand).div_ceil(nodes.len().max(1)) as u32;
        let os = all().next()?.os;
        (!types.is_empty()).then_some(Self {
            types,
            zones,
            purchase: Purchase { base: 0, percent },
            os,
        })
    }
}

#[cfg(test)]
mod tests;
