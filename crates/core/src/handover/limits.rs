//! Cluster-autoscaler's limits on the whole cluster, which it applies only to its own raises.

use crate::model::{InstanceId, NodeGroup, ResourceList};
use crate::state::State;

/// How many more nodes of `group` they allow, in the place of `missing` nodes of `failed`. Raises
/// that have failed count too, since the cloud may yet launch them.
pub(super) fn cluster_room(
    state: &State,
    group: &NodeGroup,
    failed: Option<&NodeGroup>,
    missing: u32,
) -> u32 {
    let limits = state.autoscaler.limits;
    let groups = || state.groups.values().map(|tracked| &*tracked.group);
    let size = |group: &NodeGroup| {
        f64::from(group.size.desired.max(group.size.live).div_ceil(group.weight()))
    };
    let room = |limit: Option<u32>, of_node: &dyn Fn(&ResourceList) -> f64, besides: f64| {
        let of = |group: &NodeGroup| {
            group.machines().first().map_or(0.0, |machine| of_node(&machine.capacity))
        };
        let used: f64 = groups().map(|group| size(group) * of(group)).sum();
        limit.map_or(u32::MAX, |limit| ((f64::from(limit) - used - besides) / of(group)) as u32)
    };
    let in_groups = |id: &&InstanceId| {
        groups().any(|group| group.instances.as_ref().is_some_and(|all| all.contains(*id)))
    };
    let other_nodes = limits
        .nodes
        .map_or(0, |_| state.ready.iter().flatten().filter(|id| !in_groups(id)).count());
    // We can't count GPUs, so under a limit on them we buy only like for like.
    let gpus =
        match group.machines().first().filter(|machine| limits.gpus && machine.has_accelerators) {
            Some(machine)
                if failed.and_then(|failed| failed.machines().first()) == Some(machine) =>
            {
                missing
            }
            Some(_) => 0,
            None => u32::MAX,
        };
    gpus.min(room(limits.nodes, &|_| 1.0, other_nodes as f64))
        .min(room(limits.cores, &ResourceList::cpus, 0.0))
        .min(room(limits.memory_gib, &ResourceList::memory_gib, 0.0))
}
