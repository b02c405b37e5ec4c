//! Gardener's and Cluster API's kinds. `MACHINE_CRDS` names a folder of their real definitions,
//! under their own file names. Without it, stand-ins accept any content.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::control_plane::{ControlPlane, DEFINITIONS};

pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Gardener,
    ClusterApi,
}

fn real_crds() -> Option<PathBuf> {
    std::env::var_os("MACHINE_CRDS").map(PathBuf::from)
}

fn plural(kind: &str) -> String {
    kind.to_lowercase() + if kind.ends_with('s') { "es" } else { "s" }
}

impl Platform {
    /// Also its folder in deploy/.
    pub fn flag(self) -> &'static str {
        if self == Self::Gardener { "gardener" } else { "cluster-api" }
    }

    fn group_and_version(self, kind: &str) -> (&'static str, &'static str) {
        match self {
            Self::Gardener => ("machine.sapcloud.io", "v1alpha1"),
            Self::ClusterApi if kind.starts_with("AWS") => (INFRASTRUCTURE, "v1beta2"),
            Self::ClusterApi if kind.starts_with("Azure") || kind.starts_with("GCP") => {
                (INFRASTRUCTURE, "v1beta1")
            }
            Self::ClusterApi => ("cluster.x-k8s.io", "v1beta2"),
        }
    }

    pub fn path(self, kind: &str) -> String {
        let (group, version) = self.group_and_version(kind);
        format!("/apis/{group}/{version}/namespaces/default/{}", plural(kind))
    }

    pub async fn define(self, cluster: &ControlPlane, kinds: &[&str]) {
        for kind in kinds {
            let (group, version) = self.group_and_version(kind);
            let Some(folder) = real_crds() else {
                cluster.define(group, version, kind, &plural(kind)).await;
                continue;
            };
            let mut definition = read(&folder.join(format!("{group}_{}.yaml", plural(kind))));
            // The providers' Kustomize files add this, which tells Cluster API how to read them.
            definition["metadata"]["labels"] = json!({"cluster.x-k8s.io/v1beta1": version});
            cluster.define_as(definition, &self.path(kind)).await;
        }
    }

    /// With its status. A field that the definition lacks fails it.
    pub async fn add(self, cluster: &ControlPlane, kind: &str, mut object: Value) -> Value {
        let (group, version) = self.group_and_version(kind);
        (object["apiVersion"], object["kind"]) = (format!("{group}/{version}").into(), kind.into());
        let status = object.as_object_mut().unwrap().remove("status");
        let made = cluster.create(&(self.path(kind) + "?fieldValidation=Strict"), object).await;
        if let Some(status) = status {
            self.change(
                cluster,
                kind,
                &format!("{}/status", crate::kubelets::name(&made)),
                json!({"status": status}),
            )
            .await;
        }
        made
    }

    /// `path` is a name, perhaps with a subresource. The object may be gone.
    pub async fn change(self, cluster: &ControlPlane, kind: &str, path: &str, change: Value) {
        let path = format!("{}/{path}?fieldValidation=Strict", self.path(kind));
        match cluster.send("PATCH", &path, &change).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            answer => drop(answer.unwrap()),
        }
    }

    pub async fn list(self, cluster: &ControlPlane, kind: &str) -> Vec<Value> {
        cluster.list(&self.path(kind)).await
    }
}

/// All that the real core controller needs, which is more than the tests use.
pub async fn define_core(cluster: &ControlPlane) {
    let folder = real_crds().expect("the real controller needs MACHINE_CRDS");
    for file in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        if ["cluster.", "addons.", "ipam.", "runtime."].iter().any(|group| name.starts_with(group))
        {
            cluster.send("POST", DEFINITIONS, &read(&file.path())).await.ok();
        }
    }
}

fn read(file: &std::path::Path) -> Value {
    let text =
        std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    crate::manifests::objects(&text).remove(0)
}
