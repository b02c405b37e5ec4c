//! Spot groups that the cluster doesn't have, of types that are related to those that it has.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use spot_expander_core::engine::Engine;
use spot_expander_core::model::{
    CapacityType, GroupId, InstanceTypeInfo, Launch, NodeGroup, Os, Pool, Purchase, Size, Zone,
};

use crate::cli::survey::Survey;
use crate::clock;
use crate::cloud::{Wanted, naming};

/// Adds them to the survey, with their prices. Those that the cloud doesn't quote are never chosen.
pub async fn add(Survey { store, cloud, .. }: &Survey) -> HashSet<GroupId> {
    let groups = store.read(imagine);
    let wanted = Wanted::of(&groups);
    if wanted.products.is_empty() {
        return HashSet::new();
    }
    // An error shows among the problems, and leaves these without a price.
    let quotes = cloud.prices(CapacityType::Spot, &wanted).await.unwrap_or_default();
    let (ids, now) = (groups.iter().map(|group| group.id.clone()).collect(), clock::now());
    store.update(|engine| {
        engine.groups_read(groups, now, now);
        engine.prices_read(quotes, now);
        for id in &ids {
            engine.failures_read(id, Some(Vec::new()), now);
        }
    });
    ids
}

fn imagine(engine: &Engine) -> Vec<NodeGroup> {
    let groups = || engine.state().groups().values().map(|tracked| &*tracked.group);
    let is_linux = |group: &&NodeGroup| group.launch.as_ref().is_some_and(|of| of.os == Os::Linux);
    let spot = groups().filter(|group| group.buys(CapacityType::Spot));
    let owned: BTreeSet<_> =
        spot.flat_map(|group| group.pools(CapacityType::Spot)).map(|(_, pool)| pool).collect();
    let zones: BTreeSet<_> = groups().flat_map(|group| &group.zones).collect();
    let machines = groups().filter(is_linux).flat_map(NodeGroup::machines);
    let relatives = machines.flat_map(|machine| naming::relatives(machine.instance_type.as_ref()));
    let types: BTreeMap<_, _> =
        relatives.map(|machine| (machine.instance_type.clone(), machine)).collect();
    let lacks = |machine: &InstanceTypeInfo, zone: &Zone| {
        let (instance_type, zone) = (machine.instance_type.clone(), zone.clone());
        !owned.contains(&Pool { market: CapacityType::Spot, instance_type, zone })
    };
    let mut imagined = Vec::new();
    for machine in types.values() {
        let zones = zones.iter().filter(|zone| lacks(machine, zone));
        imagined.extend(zones.map(|zone| group(machine, zone)));
    }
    imagined
}

fn group(machine: &InstanceTypeInfo, zone: &Zone) -> NodeGroup {
    let id = format!("imagined {} in {zone}", machine.instance_type);
    let launch = Launch::new(Purchase::SPOT, vec![machine.clone()]);
    let size = Size::UNLIMITED;
    NodeGroup::new(id.as_str().into(), Some(launch), vec![zone.clone()], size)
}
