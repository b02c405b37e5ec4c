//! Pods into the model. Their environment, commands and annotations go no further than here.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use spot_expander_core::model;
use spot_expander_core::model::{
    Affinity, EXPENDABLE_BELOW, Labels, Owner, PLACEHOLDER, PodKey, ResourceList, Role,
    SchedulingSpec, Toleration,
};

use super::eviction_terms;
use super::eviction_terms::{any, controller};
use super::placement::{affinity, having, resources};
use super::pod_terms::{attracts, host_ports, prefers_zone_spread, repels, topology_keys};

/// Keeps one copy of what replicas have in common.
#[derive(Default)]
pub struct PodReader {
    /// Where our placeholders are. A pod elsewhere with their label is not ours.
    namespace: String,
    labels: Shared<Labels>,
    specs: Shared<SchedulingSpec>,
    owners: Shared<Owner>,
}

struct Shared<T> {
    all: HashSet<Arc<T>>,
    tidy_at: usize,
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self { all: HashSet::new(), tidy_at: 0 }
    }
}

impl<T: Eq + Hash> Shared<T> {
    fn share(&mut self, value: T) -> Arc<T> {
        if let Some(shared) = self.all.get(&value) {
            return Arc::clone(shared);
        }
        if self.all.len() >= self.tidy_at {
            self.all.retain(|shared| Arc::strong_count(shared) > 1);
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
        let claims = spec
            .volumes
            .iter()
            .flatten()
            .filter_map(|volume| volume.persistent_volume_claim.as_ref());
        Some(model::Pod {
            key: PodKey::new(namespace.as_bytes(), name.as_bytes(), uid.as_bytes()),
            uid: uid.as_str().into(),
            role: role(pod, spec, *namespace == self.namespace),
            node: spec.node_name.as_deref().map(Into::into),
            created: pod.creation_timestamp()?.0,
            ready: pod
                .status
                .iter()
                .flat_map(|status| status.conditions.iter().flatten())
                .any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            owner: eviction_terms::owner(pod, spec).map(|owner| self.owners.share(owner)),
            gone_by: meta.deletion_timestamp.as_ref().map(|time| time.0),
            labels: self.labels.share(pod.labels().clone()),
            spec: self.specs.share(scheduling_spec(pod, spec, namespace)),
            claims: claims.map(|claim| claim.claim_name.as_str().into()).collect(),
        })
    }
}

pub(super) fn role(pod: &Pod, spec: &PodSpec, beside_us: bool) -> Role {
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

fn scheduling_spec(pod: &Pod, spec: &PodSpec, namespace: &str) -> SchedulingSpec {
    let tolerations = spec.tolerations.iter().flatten().map(|toleration| Toleration {
        key: toleration.key.clone().unwrap_or_default(),
        value: (toleration.operator.as_deref() != Some("Exists"))
            .then(|| toleration.value.clone().unwrap_or_default()),
        effect: toleration.effect.clone().unwrap_or_default(),
    });
    let repels = repels(spec, namespace);
    let selector = Affinity(vec![having(spec.node_selector.as_ref())]);
    // Each daemon names its own node, and none is ever moved.
    let required = required_nodes(spec).filter(|_| controller(pod) != Some("DaemonSet"));
    SchedulingSpec {
        requests: total(spec, |of| of.requests.as_ref()),
        limits: total(spec, |of| of.limits.as_ref()),
        affinity: selector.and(&affinity(required)),
        tolerations: tolerations.collect(),
        priority: spec.priority.unwrap_or(0),
        never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
        eviction: eviction_terms::read(pod, spec, named_node(spec).is_some(), &repels),
        repels,
        attracts: attracts(spec, namespace),
        topology_keys: topology_keys(spec),
        prefers_zone_spread: prefers_zone_spread(spec),
        host_ports: host_ports(spec),
    }
}

fn total(
    spec: &PodSpec,
    kind: fn(&ResourceRequirements) -> Option<&BTreeMap<String, Quantity>>,
) -> ResourceList {
    let of = |asked: &Option<ResourceRequirements>| resources(asked.as_ref().and_then(kind));
    let init = spec.init_containers.iter().flatten();
    ResourceList::of_pod(
        init.map(|init| (of(&init.resources), init.restart_policy.as_deref().unwrap_or_default())),
        spec.containers.iter().map(|container| of(&container.resources)),
        &of(&spec.resources),
        &resources(spec.overhead.as_ref()),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::eviction_terms::SAFE_TO_EVICT;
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

    fn owned_by(kind: &str, name: &str) -> Value {
        json!({"labels": {"pod-template-hash": "5d8f"}, "ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": "1", "controller": true}]})
    }

    #[test]
    fn what_no_setting_lets_us_evict_is_tied() {
        use model::EvictionBlocker::{Bare, DoNotDisrupt, NotSafeToEvict, OwnScheduling};
        let annotated = |key: &str, value: &str| json!({"annotations": {key: value}});
        for (metadata, spec, blocker) in [
            (json!({}), json!({}), None),
            (annotated(SAFE_TO_EVICT, "false"), json!({}), Some(NotSafeToEvict)),
            (annotated("karpenter.sh/do-not-disrupt", "true"), json!({}), Some(DoNotDisrupt)),
            (annotated("karpenter.sh/do-not-disrupt", "false"), json!({}), None),
            (json!({"ownerReferences": []}), json!({}), Some(Bare)),
            (json!({}), json!({"schedulerName": "batch"}), Some(OwnScheduling)),
        ] {
            assert_eq!(read(&metadata, &spec).spec.eviction.blocker, blocker, "{metadata} {spec}");
        }
    }

    #[test]
    fn a_volume_counts_unless_it_is_in_memory_or_vouched_for() {
        let volumes = json!({"volumes": [
            {"name": "tmp", "emptyDir": {}}, {"name": "cache", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ]});
        let counted = |key: &str, value: &str| {
            read(&json!({"annotations": {key: value}}), &volumes).spec.eviction.empty_dirs.join(" ")
        };
        let some = format!("{SAFE_TO_EVICT}-local-volumes");
        assert_eq!(
            [counted("a", "b"), counted(&some, "x, cache"), counted(SAFE_TO_EVICT, "true")],
            ["tmp cache", "tmp", ""]
        );
    }

    #[test]
    fn a_deployments_replica_sets_are_one_owner_and_a_job_is_none() {
        let owner = |kind, name| {
            read(&owned_by(kind, name), &json!({}))
                .owner
                .map(|owner| (owner.key, owner.deployment.clone()))
        };
        let mut next = owned_by("ReplicaSet", "web-77c");
        next["labels"]["pod-template-hash"] = "77c".into();
        let (key, deployment) = owner("ReplicaSet", "web-5d8f").unwrap();
        assert_eq!(
            (key, deployment.as_deref()),
            (read(&next, &json!({})).owner.unwrap().key, Some("web"))
        );
        assert!(
            owner("StatefulSet", "web").is_some_and(|other| other.0 != key && other.1.is_none())
        );
        let job = read(&owned_by("Job", "report"), &json!({"restartPolicy": "Never"}));
        assert!(job.owner.is_none() && job.spec.eviction.finishes);
    }

    #[test]
    fn rules_by_host_name_other_pods_and_the_rest_name_a_label_to_keep() {
        let spread = |key, when| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when, "labelSelector": {}});
        let term = json!({"topologyKey": "rack", "labelSelector": {}, "namespaceSelector": {}});
        let spec = read(&json!({}), &json!({
            "topologySpreadConstraints": [
                spread("kubernetes.io/hostname", "DoNotSchedule"), spread("kubernetes.io/hostname", "ScheduleAnyway"),
                spread("topology.kubernetes.io/zone", "ScheduleAnyway"), spread("capacity", "ScheduleAnyway"),
            ],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
            "containers": [{"name": "a", "ports": [{"containerPort": 1, "hostPort": 443}, {"containerPort": 2}]}],
        })).spec;
        let repels = spec.repels.iter().map(|term| (&*term.topology_key, term.namespaces.concat()));
        assert_eq!(
            repels.collect::<Vec<_>>(),
            [("rack", String::new()), ("kubernetes.io/hostname", "shop".into())]
        );
        assert_eq!(
            (&spec.topology_keys, spec.prefers_zone_spread, &spec.host_ports),
            (&vec!["rack".into()], true, &vec!["TCP-443".into()])
        );
        assert!(
            !spec.eviction.replaced_at_once,
            "its replacement must wait until it has left the rack"
        );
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
