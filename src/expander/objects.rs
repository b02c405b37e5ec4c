//! What ranking takes from a Pod and a Node.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use spot_expander_core::model::{
    CapacityType, ON_DEMAND_PLACEHOLDER, PLACEHOLDER, ResourceList, Template, URGENT,
    parse_duration,
};

use super::proto::kubernetes::{Node, Pod, Quantity, ResourceRequirements};

pub const WAIT_FOR_SPOT: &str = "spot-expander.io/wait-for-spot";
/// A mistyped annotation must not keep a pod from on-demand nodes for days.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// What the scheduler reserves for the pod.
pub fn requests(pod: &Pod) -> ResourceList {
    let Some(spec) = &pod.spec else { return ResourceList { pods: 1, ..ResourceList::default() } };
    let of = |asked: &Option<ResourceRequirements>| {
        asked.as_ref().map(|asked| resources(&asked.requests)).unwrap_or_default()
    };
    ResourceList::of_pod(
        spec.init_containers.iter().map(|init| (of(&init.resources), &*init.restart_policy)),
        spec.containers.iter().map(|container| of(&container.resources)),
        &of(&spec.resources),
        &resources(&spec.overhead),
    )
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

/// The kind of node that it may get, if it is a placeholder. An urgent one stands for a pod that is
/// about to lose its node, and counts as that pod.
pub fn placeholder(pod: &Pod) -> Option<CapacityType> {
    let labels = &pod.metadata.as_ref()?.labels;
    let is_on_demand = labels.contains_key(ON_DEMAND_PLACEHOLDER);
    (labels.contains_key(PLACEHOLDER) && !labels.contains_key(URGENT)).then_some(if is_on_demand {
        CapacityType::OnDemand
    } else {
        CapacityType::Spot
    })
}

/// Whether a node in one zone may be of no use to it until there is one in another.
pub fn has_hard_zone_spread(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| &spec.topology_spread_constraints).any(|spread| {
        spread.when_unsatisfiable == "DoNotSchedule"
            && spread.topology_key != "kubernetes.io/hostname"
    })
}

pub fn unschedulable_since(pod: &Pod) -> Option<Timestamp> {
    let mut conditions = pod.status.as_ref()?.conditions.iter();
    let condition = conditions.find(|it| it.r#type == "PodScheduled" && it.status == "False")?;
    let seconds = Some(condition.last_transition_time?.seconds).filter(|seconds| *seconds > 0)?;
    Timestamp::from_second(seconds).ok()
}

pub fn template(node: Node) -> Template {
    let allocatable = resources(&node.status.unwrap_or_default().allocatable);
    Template::new(node.metadata.unwrap_or_default().labels, &allocatable)
}

fn resources(list: &BTreeMap<String, Quantity>) -> ResourceList {
    ResourceList::parse(list.iter().map(|(name, amount)| (&**name, &*amount.string)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expander::proto::kubernetes::{Container, PodSpec};

    #[test]
    fn sidecars_add_up_and_other_init_containers_only_set_a_floor() {
        let container = |cpus: &str, restart_policy: &str| Container {
            resources: Some(ResourceRequirements {
                requests: [("cpu".into(), Quantity { string: cpus.into() })].into(),
            }),
            restart_policy: restart_policy.into(),
        };
        let pod = |migration| Pod {
            metadata: None,
            status: None,
            spec: Some(PodSpec {
                init_containers: vec![container("500m", "Always"), container(migration, "")],
                containers: vec![container("1", ""), container("1", "")],
                ..PodSpec::default()
            }),
        };
        assert_eq!(requests(&pod("1")).cpu, 2500);
        assert_eq!(requests(&pod("4")).cpu, 4500);
    }
}
