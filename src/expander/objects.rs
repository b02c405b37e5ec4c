//! What ranking takes from a Pod and a Node.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use fnv::FnvHasher;
use prost::Message;
use spot_expander_core::model::{PLACEHOLDER, ResourceList, Template, URGENT, parse_duration};

use super::proto::kubernetes::{Node, Pod, Quantity, ResourceRequirements};

/// A pod that requests nothing still takes one of a node's slots.
const LEAST_WORK: u32 = 10;
pub const WAIT_FOR_SPOT: &str = "spot-expander.io/wait-for-spot";
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// What the scheduler reserves for the pod.
pub fn work(pod: &Pod) -> u32 {
    let Some(spec) = &pod.spec else { return LEAST_WORK };
    let of = |asked: &Option<ResourceRequirements>| {
        asked.as_ref().map(|asked| resources(&asked.requests)).unwrap_or_default()
    };
    let requests = ResourceList::of_pod(
        spec.init_containers.iter().map(|init| (of(&init.resources), &*init.restart_policy)),
        spec.containers.iter().map(|container| of(&container.resources)),
        &of(&spec.resources),
        &resources(&spec.overhead),
    );
    requests.work().max(LEAST_WORK)
}

pub struct BadAnnotation;

/// How long the pod would rather wait for spot than fall back.
pub fn patience(pod: &Pod) -> Result<Option<Duration>, BadAnnotation> {
    let asked = pod.metadata.as_ref().and_then(|metadata| metadata.annotations.get(WAIT_FOR_SPOT));
    let read = |text: &String| {
        parse_duration(text).filter(|wait| *wait <= LONGEST_WAIT).ok_or(BadAnnotation)
    };
    asked.map(read).transpose()
}

/// An urgent one stands for a pod that is about to lose its node, and counts as that pod.
pub fn is_placeholder(pod: &Pod) -> bool {
    pod.metadata.as_ref().is_some_and(|metadata| {
        metadata.labels.contains_key(PLACEHOLDER) && !metadata.labels.contains_key(URGENT)
    })
}

/// Whether where its siblings are decides which zones it may go to.
pub fn is_zonal(pod: &Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let spreads = spec.topology_spread_constraints.iter();
    let spreads = spreads.filter(|spread| spread.when_unsatisfiable == "DoNotSchedule");
    let affinities =
        spec.affinity.iter().flat_map(|both| [&both.pod_affinity, &both.pod_anti_affinity]);
    let terms = affinities
        .flatten()
        .flat_map(|affinity| &affinity.required_during_scheduling_ignored_during_execution);
    let mut keys =
        spreads.map(|spread| &spread.topology_key).chain(terms.map(|term| &term.topology_key));
    keys.any(|key| key != "kubernetes.io/hostname")
}

/// The fields that we decode are those that decide which nodes can host it.
pub fn equivalence(pod: &Pod) -> u64 {
    let mut hasher = FnvHasher::default();
    pod.metadata.as_ref().map(|metadata| &metadata.namespace).hash(&mut hasher);
    pod.spec.as_ref().map(Message::encode_to_vec).hash(&mut hasher);
    hasher.finish()
}

pub fn template(node: Node) -> Template {
    Template {
        labels: node.metadata.unwrap_or_default().labels,
        capacity: resources(&node.status.unwrap_or_default().allocatable).work(),
    }
}

fn resources(list: &BTreeMap<String, Quantity>) -> ResourceList {
    ResourceList::parse(list.iter().map(|(name, amount)| (&**name, &*amount.string)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expander::proto::kubernetes::{Container, PodSpec, Volume, VolumeSource};

    #[test]
    fn pods_are_equivalent_unless_they_may_need_different_nodes() {
        let volume = |claim: &'static str| {
            let source = VolumeSource { persistent_volume_claim: claim.into() };
            PodSpec { volumes: vec![Volume { volume_source: Some(source) }], ..PodSpec::default() }
        };
        let specs = [
            PodSpec::default(),
            PodSpec {
                node_selector: [("market".into(), "spot".into())].into(),
                ..PodSpec::default()
            },
            PodSpec { tolerations: vec!["gpu".into()], ..PodSpec::default() },
            volume("data-0"),
            volume("data-1"),
            volume("data-1"),
        ];
        let groups = specs.map(|spec| equivalence(&Pod { metadata: None, spec: Some(spec) }));
        assert_eq!(std::collections::HashSet::from(groups).len(), 5);
    }

    #[test]
    fn sidecars_add_up_and_other_init_containers_only_set_a_floor() {
        let container = |cpus: &str, restart_policy: &str| Container {
            resources: Some(ResourceRequirements {
                requests: [("cpu".into(), Quantity { string: cpus.into() })].into(),
            }),
            restart_policy: restart_policy.into(),
            ..Container::default()
        };
        let pod = |migration| Pod {
            metadata: None,
            spec: Some(PodSpec {
                init_containers: vec![container("500m", "Always"), container(migration, "")],
                containers: vec![container("1", ""), container("1", "")],
                ..PodSpec::default()
            }),
        };
        assert_eq!(work(&pod("1")), 2500);
        assert_eq!(work(&pod("4")), 4500);
    }
}
