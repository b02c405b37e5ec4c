//! Pods into the model. Their environment, commands and annotations go no further than here.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, PodSpec, ResourceRequirements, Volume};
use kube::ResourceExt;
use spot_expander_core::model;
use spot_expander_core::model::{
    Affinity, EXPENDABLE_BELOW, EvictionBlocker, Labels, PLACEHOLDER, PodKey, ResourceList, Role,
    SchedulingSpec, Toleration,
};

use super::placement::{affinity, having, resources, selecting};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// Keeps one copy of what replicas have in common.
#[derive(Default)]
pub struct PodReader {
    /// Where our placeholders are. A pod elsewhere with their label is not ours.
    namespace: String,
    labels: Shared<Labels>,
    specs: Shared<SchedulingSpec>,
}

#[derive(Default)]
struct Shared<T> {
    all: HashSet<Arc<T>>,
    tidy_at: usize,
}

impl<T: Eq + Hash> Shared<T> {
    fn share(&mut self, value: T) -> Arc<T> {
        if let Some(known) = self.all.get(&value) {
            return Arc::clone(known);
        }
        if self.all.len() >= self.tidy_at {
            self.all.retain(|one| Arc::strong_count(one) > 1);
            self.tidy_at = self.all.len() * 2;
        }
        let value = Arc::new(value);
        self.all.insert(Arc::clone(&value));
        value
    }
}

impl PodReader {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..Self::default() }
    }

    pub fn read(&mut self, pod: &Pod) -> Option<model::Pod> {
        let (spec, meta) = (pod.spec.as_ref()?, &pod.metadata);
        let (namespace, name, uid) =
            (meta.namespace.as_ref()?, meta.name.as_ref()?, meta.uid.as_ref()?);
        let claims =
            spec.volumes.iter().flatten().filter_map(|one| one.persistent_volume_claim.as_ref());
        Some(model::Pod {
            key: PodKey::new(namespace.as_bytes(), name.as_bytes(), uid.as_bytes()),
            uid: uid.as_str().into(),
            role: role(pod, spec, *namespace == self.namespace),
            node: spec.node_name.as_deref().map(Into::into),
            created: pod.creation_timestamp()?.0,
            gone_by: meta.deletion_timestamp.as_ref().map(|time| time.0),
            labels: self.labels.share(pod.labels().clone()),
            spec: self.specs.share(scheduling_spec(pod, spec)),
            claims: claims.map(|claim| claim.claim_name.as_str().into()).collect(),
        })
    }
}

fn controller(pod: &Pod) -> Option<&str> {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    owner.map(|owner| owner.kind.as_str())
}

fn role(pod: &Pod, spec: &PodSpec, beside_us: bool) -> Role {
    let stands_for = pod.labels().get(PLACEHOLDER).filter(|_| beside_us);
    let noted = |key| pod.annotations().contains_key(key);
    if let Some(of) = stands_for.and_then(|key| PodKey::parse(key)) {
        Role::Placeholder { of, host: named_node(spec).map(Into::into) }
    } else if controller(pod) == Some("DaemonSet")
        || noted("kubernetes.io/config.mirror")
        || noted("cluster-autoscaler.kubernetes.io/daemonset-pod")
    {
        Role::Resident
    } else if spec.priority.unwrap_or(0) < EXPENDABLE_BELOW || any(spec.scheduling_gates.as_ref()) {
        Role::Expendable
    } else {
        Role::Work
    }
}

fn required_nodes(spec: &PodSpec) -> Option<&k8s_openapi::api::core::v1::NodeSelector> {
    let nodes = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    nodes.required_during_scheduling_ignored_during_execution.as_ref()
}

fn named_node(spec: &PodSpec) -> Option<&str> {
    let terms = required_nodes(spec)?.node_selector_terms.iter();
    let mut fields = terms.flat_map(|term| term.match_fields.iter().flatten());
    fields.find_map(|field| field.values.as_ref()?.first()).map(String::as_str)
}

fn scheduling_spec(pod: &Pod, spec: &PodSpec) -> SchedulingSpec {
    let tolerations = spec.tolerations.iter().flatten().map(|one| Toleration {
        key: one.key.clone().unwrap_or_default(),
        value: (one.operator.as_deref() != Some("Exists"))
            .then(|| one.value.clone().unwrap_or_default()),
        effect: one.effect.clone().unwrap_or_default(),
    });
    let apart = spec.affinity.as_ref().and_then(|one| one.pod_anti_affinity.as_ref());
    let apart =
        apart.and_then(|one| one.required_during_scheduling_ignored_during_execution.as_ref());
    let repels = apart.into_iter().flatten().filter_map(|term| {
        let local = !any(term.namespaces.as_ref()) && term.namespace_selector.is_none();
        Some((selecting(term.label_selector.as_ref()?), local))
    });
    let selector = Affinity(vec![having(spec.node_selector.as_ref())]);
    // Each daemon names its own node, and none is ever moved.
    let required = required_nodes(spec).filter(|_| controller(pod) != Some("DaemonSet"));
    SchedulingSpec {
        requests: requests(spec),
        affinity: selector.and(&affinity(required)),
        tolerations: tolerations.collect(),
        priority: spec.priority.unwrap_or(0),
        blocker: blocker(pod, spec, any(apart)),
        repels: repels.collect(),
        replaced_at_once: controller(pod) == Some("ReplicaSet"),
    }
}

fn requests(spec: &PodSpec) -> ResourceList {
    let of = |asked: &Option<ResourceRequirements>| {
        resources(asked.as_ref().and_then(|asked| asked.requests.as_ref()))
    };
    let init = spec.init_containers.iter().flatten();
    ResourceList::of_pod(
        init.map(|init| (of(&init.resources), init.restart_policy.as_deref().unwrap_or_default())),
        spec.containers.iter().map(|container| of(&container.resources)),
        &of(&spec.resources),
        &resources(spec.overhead.as_ref()),
    )
}

/// The first that holds. The one that a disruption budget lifts comes last, so it hides no other.
fn blocker(pod: &Pod, spec: &PodSpec, keeps_apart: bool) -> Option<EvictionBlocker> {
    let note = |key| pod.annotations().get(key).map(String::as_str);
    let unvouched = note(SAFE_TO_EVICT) != Some("true");
    let is_local = |volume: &Volume| {
        let on_disk =
            volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.as_deref() != Some("Memory"));
        let mut safe = note(SAFE_VOLUMES).into_iter().flat_map(|names| names.split(','));
        (on_disk || volume.host_path.is_some()) && !safe.any(|name| name.trim() == volume.name)
    };
    let together = spec.affinity.as_ref().and_then(|one| one.pod_affinity.as_ref());
    let together =
        together.and_then(|one| one.required_during_scheduling_ignored_during_execution.as_ref());
    let mut spreads = spec.topology_spread_constraints.iter().flatten();
    let spread = spreads.any(|one| one.when_unsatisfiable == "DoNotSchedule");
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let mut ports = containers.flat_map(|one| one.ports.iter().flatten());
    let own_scheduling =
        spec.scheduler_name.as_ref().is_some_and(|name| name != "default-scheduler")
            || any(spec.resource_claims.as_ref())
            || named_node(spec).is_some();
    let blockers = [
        (
            EvictionBlocker::NotSafeToEvict,
            matches!(note(SAFE_TO_EVICT), Some("false" | "on-completion")),
        ),
        (EvictionBlocker::Bare, unvouched && controller(pod).is_none()),
        (EvictionBlocker::LocalStorage, unvouched && spec.volumes.iter().flatten().any(is_local)),
        (EvictionBlocker::OtherPods, keeps_apart || any(together) || spread),
        (EvictionBlocker::HostPort, ports.any(|port| port.host_port.is_some_and(|port| port > 0))),
        (EvictionBlocker::OwnScheduling, own_scheduling),
        (
            EvictionBlocker::System,
            unvouched && pod.metadata.namespace.as_deref() == Some("kube-system"),
        ),
    ];
    blockers.into_iter().find_map(|(blocker, holds)| holds.then_some(blocker))
}

fn any<T>(list: Option<&Vec<T>>) -> bool {
    list.is_some_and(|list| !list.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A replica, with these fields of its metadata and its spec.
    fn read(metadata: &Value, spec: &Value) -> model::Pod {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "1", "controller": true});
        let mut pod = json!({
            "metadata": {"namespace": "shop", "name": "a", "uid": "2", "ownerReferences": [owner],
                "creationTimestamp": "2027-01-15T08:00:00Z"},
            "spec": {"containers": [{"name": "app"}]},
        });
        for (part, fields) in [("metadata", metadata), ("spec", spec)] {
            pod[part].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        }
        PodReader::new("kube-system").read(&serde_json::from_value(pod).unwrap()).unwrap()
    }

    #[test]
    fn what_the_autoscaler_would_not_evict_or_a_placeholder_could_not_prove_is_tied() {
        let none = json!({});
        let annotated = |key: &str, value: &str| json!({"annotations": {key: value}});
        let scratch = json!({"volumes": [{"name": "tmp", "emptyDir": {}}]});
        let spread = |when| json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "z", "whenUnsatisfiable": when}]});
        let port =
            json!({"containers": [{"name": "a", "ports": [{"containerPort": 1, "hostPort": 1}]}]});
        for (metadata, spec, blocker) in [
            (none.clone(), &none, None),
            (annotated(SAFE_TO_EVICT, "false"), &none, Some(EvictionBlocker::NotSafeToEvict)),
            (json!({"ownerReferences": []}), &none, Some(EvictionBlocker::Bare)),
            (none.clone(), &scratch, Some(EvictionBlocker::LocalStorage)),
            (annotated(SAFE_TO_EVICT, "true"), &scratch, None),
            (annotated(SAFE_VOLUMES, "cache, tmp"), &scratch, None),
            (none.clone(), &spread("DoNotSchedule"), Some(EvictionBlocker::OtherPods)),
            (none.clone(), &spread("ScheduleAnyway"), None),
            (annotated(SAFE_TO_EVICT, "true"), &port, Some(EvictionBlocker::HostPort)),
            (
                none.clone(),
                &json!({"schedulerName": "batch"}),
                Some(EvictionBlocker::OwnScheduling),
            ),
            (json!({"namespace": "kube-system"}), &none, Some(EvictionBlocker::System)),
        ] {
            assert_eq!(read(&metadata, spec).spec.blocker, blocker, "{metadata} {spec}");
        }
    }

    #[test]
    fn mirror_and_expendable_pods_are_no_work_and_a_placeholder_is_ours_only_beside_us() {
        let role = |metadata: Value, spec: Value| read(&metadata, &spec).role;
        assert_eq!(
            role(json!({"annotations": {"kubernetes.io/config.mirror": "x"}}), json!({})),
            Role::Resident
        );
        assert_eq!(role(json!({}), json!({"priority": -11})), Role::Expendable);
        assert_eq!(role(json!({"labels": {PLACEHOLDER: "1f"}}), json!({})), Role::Work);
    }

    #[test]
    fn requests_are_the_peak_of_start_up_and_running_plus_the_overhead() {
        let asks = |cpu: &str, policy: Option<&str>| json!({"name": "c", "restartPolicy": policy, "resources": {"requests": {"cpu": cpu}}});
        let cpu = |migration| {
            let spec = json!({
                "initContainers": [asks("500m", Some("Always")), asks(migration, None)],
                "containers": [asks("1", None), asks("1", None)],
                "overhead": {"cpu": "100m"},
            });
            read(&json!({}), &spec).spec.requests.cpu
        };
        assert_eq!([cpu("1"), cpu("4")], [2600, 4600]);
    }
}
