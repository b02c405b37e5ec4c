//! Workloads as people write them. Each one's pods have its name as their label `app`.

use serde_json::{Value, json};

use super::control_plane::ControlPlane;

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    pub replicas: usize,
    /// What its budget allows, if it has one.
    pub max_unavailable: Option<usize>,
    kind: Kind,
    template: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Deployment,
    /// Each replica has a volume in a zone of its own.
    StatefulSet,
    Job,
}

pub fn deployment(name: &'static str, replicas: usize, cpu: &str) -> Workload {
    let container = json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}});
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    Workload { name, replicas, max_unavailable: None, kind: Kind::Deployment, template }
}

pub fn stateful_set(name: &'static str, replicas: usize, cpu: &str) -> Workload {
    Workload { kind: Kind::StatefulSet, ..deployment(name, replicas, cpu) }
}

/// It fails with its first pod.
pub fn job(name: &'static str, cpu: &str) -> Workload {
    Workload { kind: Kind::Job, ..deployment(name, 1, cpu).with("restartPolicy", json!("Never")) }
}

impl Workload {
    /// With this field in its pods' spec.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.template["spec"][field] = value;
        self
    }

    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn budget(self, max_unavailable: usize) -> Self {
        Self { max_unavailable: Some(max_unavailable), ..self }
    }

    pub fn spread(self, key: &str, when: &str) -> Self {
        let spread = json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when, "labelSelector": self.selector()});
        self.with("topologySpreadConstraints", json!([spread]))
    }

    pub fn apart(self, key: &str) -> Self {
        let app = self.name;
        self.requiring("podAntiAffinity", key, app)
    }

    pub fn beside(self, app: &str) -> Self {
        self.requiring("podAffinity", HOST, app)
    }

    pub fn host_port(mut self, port: u16) -> Self {
        self.template["spec"]["containers"][0]["ports"] =
            json!([{"containerPort": port, "hostPort": port}]);
        self
    }

    /// As a service mesh injects one.
    pub fn with_sidecar(self) -> Self {
        let proxy = json!({"name": "proxy", "image": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "100m"}}});
        self.with("initContainers", json!([proxy]))
            .with("volumes", json!([{"name": "proxy-data", "emptyDir": {}}]))
    }

    pub fn is_job(&self) -> bool {
        self.kind == Kind::Job
    }

    fn requiring(self, kind: &str, key: &str, app: &str) -> Self {
        let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
        self.with(
            "affinity",
            json!({kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}),
        )
    }

    fn selector(&self) -> Value {
        json!({"matchLabels": {"app": self.name}})
    }
}

impl ControlPlane {
    pub async fn run_workload(&self, workload: &Workload) {
        let Workload { name, replicas, template, .. } = workload;
        let create = async |api: &str, resource: &str, spec: Value| {
            let path = format!("/apis/{api}/v1/namespaces/default/{resource}");
            self.create(&path, json!({"metadata": {"name": name}, "spec": spec})).await;
        };
        let mut spec =
            json!({"replicas": replicas, "selector": workload.selector(), "template": template});
        match workload.kind {
            Kind::Deployment => create("apps", "deployments", spec).await,
            Kind::Job => {
                create("batch", "jobs", json!({"backoffLimit": 0, "template": template})).await;
            }
            Kind::StatefulSet => {
                for (nth, zone) in ('a'..).take(*replicas).enumerate() {
                    self.add_volume(&format!("data-{name}-{nth}"), &format!("us-east-1{zone}"))
                        .await;
                }
                spec["podManagementPolicy"] = "Parallel".into();
                spec["volumeClaimTemplates"] =
                    json!([{"metadata": {"name": "data"}, "spec": claim()}]);
                create("apps", "statefulsets", spec).await;
            }
        }
        if let Some(most) = workload.max_unavailable {
            create(
                "policy",
                "poddisruptionbudgets",
                json!({"maxUnavailable": most, "selector": workload.selector()}),
            )
            .await;
        }
    }

    /// With a claim of the same name that is bound to it.
    pub async fn add_volume(&self, name: &str, zone: &str) {
        let zone = json!({"key": ZONE, "operator": "In", "values": [zone]});
        let volume = json!({
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": {"driver": "disks", "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
        });
        self.create(
            "/api/v1/persistentvolumes",
            json!({"metadata": {"name": name}, "spec": volume}),
        )
        .await;
        let mut claim = claim();
        claim["volumeName"] = name.into();
        let bound =
            json!({"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        self.create(
            "/api/v1/namespaces/default/persistentvolumeclaims",
            json!({"metadata": bound, "spec": claim}),
        )
        .await;
    }

    /// `Complete`, `Failed`, or nothing yet.
    pub async fn job_outcome(&self, name: &str) -> Option<&'static str> {
        let job = self.get(&format!("/apis/batch/v1/namespaces/default/jobs/{name}")).await;
        [("failed", "Failed"), ("succeeded", "Complete")]
            .into_iter()
            .find_map(|(count, outcome)| job["status"][count].is_number().then_some(outcome))
    }
}

fn claim() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}
