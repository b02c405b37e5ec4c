//! Node groups, as the cloud describes them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    CapacityType, Family, GroupId, HourlyPrice, InstanceId, InstanceType, Os, Pool, Quota,
    ResourceList, Subnet, Tags, Zone,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeGroup {
    pub id: GroupId,
    /// What it launches; `None` where that could not be read.
    pub launch: Option<Arc<Launch>>,
    pub zones: Vec<Zone>,
    pub subnets: Vec<Subnet>,
    /// Why the cloud launches nothing for it, whatever its size.
    pub suspended: Option<String>,
    /// It meets the terms for launching machines in one call, as AWS's `LaunchInstances` does.
    #[serde(skip)]
    pub launches_directly: bool,
    /// It replaces no machine that is taken back, and yet stays whole. On Azure its size falls, or it
    /// keeps the machine, deallocated.
    #[serde(skip)]
    pub absorbs_losses: bool,
    pub size: Size,
    /// The live machines; `None` where they could not be listed.
    pub instances: Option<BTreeSet<InstanceId>>,
    /// How many of them there are of each type in each zone, where the cloud says.
    #[serde(skip)]
    pub running: BTreeMap<(InstanceType, Zone), u32>,
    /// Healthy machines that the group itself is terminating, as in an upgrade or a scale-in.
    #[serde(skip)]
    pub retiring: Vec<InstanceId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Tags,
}

/// Which reservations a group's machines use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ReservationPreference {
    #[default]
    Open,
    /// These by id, which may be none at all.
    Targeted(Vec<String>),
}

impl NodeGroup {
    /// With no subnets, no tags, and machines that can't be listed.
    pub fn new(id: GroupId, launch: Option<Launch>, zones: Vec<Zone>, size: Size) -> Self {
        let (launch, tags) = (launch.map(Arc::new), Tags::default());
        Self {
            id,
            launch,
            zones,
            subnets: Vec::new(),
            suspended: None,
            launches_directly: false,
            absorbs_losses: false,
            size,
            instances: None,
            running: BTreeMap::new(),
            retiring: Vec::new(),
            tags,
        }
    }

    /// What people call it: its node group on EKS, its pool on AKS, or else the end of its id.
    pub fn name(&self) -> &str {
        self.tags.name.as_deref().unwrap_or(self.id.name())
    }

    pub fn buys(&self, market: CapacityType) -> bool {
        self.launch.as_ref().is_some_and(|launch| launch.purchase.uses(market))
    }

    pub fn lists(&self, machine: &InstanceId) -> bool {
        self.instances.as_ref().is_some_and(|all| all.contains(machine))
    }

    pub fn machines(&self) -> &[InstanceTypeInfo] {
        self.launch.as_ref().map_or(&[], |launch| &launch.machines)
    }

    /// What a node of the type that cluster-autoscaler counts in adds to its size.
    pub fn weight(&self) -> u32 {
        self.machines().first().map_or(1, |machine| machine.weight.max(1))
    }

    /// How many nodes of this purchase type it has at this size.
    pub fn nodes_in(&self, market: CapacityType, size: u32) -> f64 {
        let part = self.split(0, size).find(|(of, _)| *of == market);
        part.map_or(0.0, |(_, part)| f64::from(part) / f64::from(self.weight()))
    }

    /// Each machine in each zone.
    pub fn pools(&self, market: CapacityType) -> impl Iterator<Item = (&InstanceTypeInfo, Pool)> {
        self.zones.iter().flat_map(move |zone| {
            self.machines().iter().map(move |machine| {
                let instance_type = machine.instance_type.clone();
                (machine, Pool { market, instance_type, zone: zone.clone() })
            })
        })
    }

    /// How `nodes` more would be bought on top of `from`. Markets that get none are left out.
    pub fn split(
        &self,
        from: u32,
        nodes: u32,
    ) -> impl Iterator<Item = (CapacityType, u32)> + use<> {
        let purchase = self.launch.as_ref().map_or(Purchase::ON_DEMAND, |launch| launch.purchase);
        let on_demand =
            purchase.on_demand_among(from.saturating_add(nodes)) - purchase.on_demand_among(from);
        [(CapacityType::Spot, nodes - on_demand), (CapacityType::OnDemand, on_demand)]
            .into_iter()
            .filter(|&(_, nodes)| nodes > 0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub desired: u32,
    /// Launched, and not on the way out.
    pub live: u32,
    /// Machines that failed, still count towards `desired`, and will not be tried again.
    pub failed: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub min: u32,
    pub max: u32,
    /// The sizes count weights, vCPUs or memory instead of machines.
    pub weighted: bool,
}

impl Size {
    /// Of an empty group whose only maximum is cluster-autoscaler's, which its status gives.
    pub const UNLIMITED: Self =
        Self { desired: 0, live: 0, failed: 0, min: 0, max: 5000, weighted: false };

    pub fn shortfall(self) -> u32 {
        self.desired.saturating_sub(self.live)
    }

    /// Machines beyond the desired size, as during zone rebalancing.
    pub fn surplus(self) -> u32 {
        self.live.saturating_sub(self.desired)
    }

    /// What it has, or is getting.
    pub fn planned(self) -> u32 {
        self.desired.max(self.live)
    }

    pub fn is_below_minimum(self) -> bool {
        self.live < self.min
    }

    /// The machines that the cloud is still trying to launch.
    pub fn owed(self) -> u32 {
        self.shortfall().saturating_sub(self.failed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub purchase: Purchase,
    /// The first is the one that cluster-autoscaler counts nodes in.
    pub machines: Vec<InstanceTypeInfo>,
    pub os: Os,
    pub spot_choice: Choice,
    pub on_demand_choice: Choice,
    /// The most that the group pays for spot, per unit of weight.
    pub price_cap: Option<HourlyPrice>,
    /// Every read brings this again.
    #[serde(skip)]
    pub reservations: ReservationPreference,
}

impl InstanceTypeInfo {
    /// One whose name tells us nothing, so that it shares a family and a quota with no other.
    pub fn opaque(name: &str) -> Self {
        let (instance_type, family, quota) = (name.into(), name.into(), name.into());
        let capacity = ResourceList::default();
        Self {
            instance_type,
            family,
            quota,
            weight: 1,
            capacity,
            has_accelerators: false,
            is_guessed: true,
        }
    }
}

impl Launch {
    pub fn new(purchase: Purchase, machines: Vec<InstanceTypeInfo>) -> Self {
        Self {
            purchase,
            machines,
            os: Os::Linux,
            spot_choice: Choice::Any,
            on_demand_choice: Choice::Any,
            price_cap: None,
            reservations: ReservationPreference::default(),
        }
    }

    pub fn choice(&self, market: CapacityType) -> Choice {
        match market {
            CapacityType::Spot => self.spot_choice,
            CapacityType::OnDemand => self.on_demand_choice,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceTypeInfo {
    pub instance_type: InstanceType,
    pub family: Family,
    pub quota: Quota,
    /// What one machine adds to the group's size.
    pub weight: u32,
    /// Roughly its CPU and memory, or nothing if they are unknown. Every read brings these two again.
    #[serde(skip)]
    pub capacity: ResourceList,
    #[serde(skip)]
    pub has_accelerators: bool,
    /// Nothing but its name has told of its capacity, so a Node knows better.
    #[serde(skip)]
    pub is_guessed: bool,
}

/// How the cloud chooses among a group's machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Choice {
    Cheapest,
    First,
    Any,
}

/// The first `base` nodes are on-demand, and then `percent` of the rest, rounded up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purchase {
    pub base: u32,
    pub percent: u32,
}

impl From<CapacityType> for Purchase {
    fn from(market: CapacityType) -> Self {
        if market == CapacityType::Spot { Self::SPOT } else { Self::ON_DEMAND }
    }
}

impl Purchase {
    pub const SPOT: Self = Self { base: 0, percent: 0 };
    pub const ON_DEMAND: Self = Self { base: 0, percent: 100 };

    pub fn uses(self, market: CapacityType) -> bool {
        match market {
            CapacityType::Spot => self.percent < 100,
            CapacityType::OnDemand => self != Self::SPOT,
        }
    }

    pub fn on_demand_among(self, size: u32) -> u32 {
        let above = size.saturating_sub(self.base);
        let share = (u64::from(above) * u64::from(self.percent.min(100))).div_ceil(100);
        size.min(self.base) + u32::try_from(share).unwrap_or(above)
    }
}

impl fmt::Display for Purchase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.uses(CapacityType::Spot), self.uses(CapacityType::OnDemand)) {
            (true, true) => f.pad("mixed"),
            (true, false) => CapacityType::Spot.fmt(f),
            (false, _) => CapacityType::OnDemand.fmt(f),
        }
    }
}

/// What is still at its default is left out of the state file.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_base_fills_first_and_the_percentage_rounds_up() {
        let mixed = Purchase { base: 2, percent: 25 };
        let on_demand: Vec<_> = (0..=7).map(|size| mixed.on_demand_among(size)).collect();
        assert_eq!(on_demand, [0, 1, 2, 3, 3, 3, 3, 4]);
        assert_eq!(Purchase::ON_DEMAND.on_demand_among(u32::MAX), u32::MAX);
    }
}
