//! Finds cluster-autoscaler's Deployment, our own pods and Nodes, for commands that keep no watch.

use std::fmt;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, Node, Pod, PodSpec};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use spot_expander_core::model::{self, CommandLine, NamespacedName, NodeName, sanitize};

use super::autoscaler::command_line;
use super::{Cluster, node, within};
use crate::telemetry::{ApiError, ApiResult};
use crate::timeouts;

/// Every manifest of ours names the admin port so.
const ADMIN_PORT: &str = "expander-admin";

pub struct Autoscaler {
    pub deployment: Deployment,
    pub pod: PodSpec,
    pub container: Container,
    pub line: CommandLine,
}

/// A pod in which we run.
pub struct Replica {
    pub namespace: String,
    pub name: String,
    pub port: u16,
    pub container: Container,
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("there are several, in {0}: give --autoscaler-namespace")]
    Several(String),
}

impl fmt::Display for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        NamespacedName::new(&self.namespace, &self.name).fmt(f)
    }
}

impl Autoscaler {
    /// That of its config maps.
    pub fn namespace(&self) -> String {
        self.line
            .value("--namespace")
            .filter(|name| !name.contains('$'))
            .map(str::to_owned)
            .or(self.deployment.namespace())
            .unwrap_or_default()
    }

    pub fn account(&self) -> &str {
        self.pod.service_account_name.as_deref().unwrap_or("default")
    }

    pub fn has_sidecar(&self) -> bool {
        ours(&self.pod).is_some()
    }

    /// Unless it comes from a Secret or the like.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.container.env.iter().flatten().find(|variable| variable.name == name)?.value.as_deref()
    }
}

impl Cluster {
    /// In this namespace, or else in any.
    pub async fn find_autoscaler(
        &self,
        namespace: Option<&str>,
    ) -> Result<Option<Autoscaler>, FindError> {
        let is_it = |container: &&Container| {
            let mut named = container.image.iter().chain(container.command.iter().flatten());
            container.ports.iter().flatten().all(|port| port.name.as_deref() != Some(ADMIN_PORT))
                && named.any(|text| text.contains("cluster-autoscaler"))
        };
        let container =
            |deployment: &Deployment| pod_of(deployment)?.containers.iter().find(is_it).cloned();
        let found =
            self.only_deployment(namespace, |deployment| container(deployment).is_some()).await?;
        Ok(found.and_then(|deployment| {
            let container = container(&deployment)?;
            Some(Autoscaler {
                pod: pod_of(&deployment)?.clone(),
                line: command_line(&container),
                container,
                deployment,
            })
        }))
    }

    /// Cluster-autoscaler's on AWS, or else that of a Node.
    pub async fn region(&self, autoscaler: Option<&Autoscaler>) -> Option<String> {
        const LABEL: &str = "topology.kubernetes.io/region";
        match autoscaler.and_then(|found| found.variable("AWS_REGION")) {
            Some(region) => Some(region.into()),
            None => self.any_node(LABEL).await?.labels().get(LABEL).cloned(),
        }
    }

    pub async fn any_node(&self, with_label: &str) -> Option<Node> {
        let (api, query) = (
            Api::<Node>::all(self.client.clone()),
            ListParams::default().labels(with_label).limit(1),
        );
        self.call("nodes:list", timeouts::KUBE_LIST, api.list(&query)).await?.items.pop()
    }

    pub async fn list_nodes(&self) -> Option<Vec<(NodeName, model::Node)>> {
        let (api, query) =
            (Api::<Node>::all(self.client.clone()), ListParams::default().match_any());
        let nodes = self.call("nodes:list", timeouts::KUBE_LIST, api.list(&query)).await?;
        Some(
            nodes
                .iter()
                .map(|found| (found.name_any().as_str().into(), node::read(found)))
                .collect(),
        )
    }

    /// The namespace in which we are deployed.
    pub async fn find_ours(&self, namespace: Option<&str>) -> Result<Option<String>, FindError> {
        let found = self
            .only_deployment(namespace, |deployment| pod_of(deployment).and_then(ours).is_some())
            .await?;
        Ok(found.and_then(|deployment| deployment.namespace()))
    }

    /// In our namespace. Those that are stopping come last.
    pub async fn replicas(&self) -> ApiResult<Vec<Replica>> {
        let (api, running) =
            (self.own::<Pod>(), ListParams::default().fields("status.phase=Running"));
        let mut pods = self
            .health
            .record("pods:list", within(timeouts::KUBE_LIST, api.list(&running)).await)?
            .items;
        pods.sort_by_key(|pod| pod.metadata.deletion_timestamp.is_some());
        let replicas = pods.iter().filter_map(|pod| {
            let (container, port) = ours(pod.spec.as_ref()?)?;
            Some(Replica {
                namespace: self.namespace.clone(),
                name: pod.name_any(),
                port,
                container: container.clone(),
            })
        });
        Ok(replicas.collect())
    }

    async fn only_deployment(
        &self,
        namespace: Option<&str>,
        wanted: impl Fn(&Deployment) -> bool,
    ) -> Result<Option<Deployment>, FindError> {
        let api = match namespace {
            Some(namespace) => Api::<Deployment>::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let listed =
            within(timeouts::KUBE_LIST, api.list(&ListParams::default().match_any())).await;
        let mut found = self.health.record("deployments:list", listed)?.items;
        found.retain(wanted);
        if found.len() > 1 {
            let names = found.iter().map(|deployment| {
                format!("{}/{}", deployment.namespace().unwrap_or_default(), deployment.name_any())
            });
            return Err(FindError::Several(sanitize(&names.collect::<Vec<_>>().join(" and "))));
        }
        Ok(found.pop())
    }
}

fn pod_of(deployment: &Deployment) -> Option<&PodSpec> {
    deployment.spec.as_ref()?.template.spec.as_ref()
}

/// Our container, and its admin port.
fn ours(pod: &PodSpec) -> Option<(&Container, u16)> {
    pod.init_containers.iter().flatten().chain(&pod.containers).find_map(|container| {
        let port = container
            .ports
            .iter()
            .flatten()
            .find(|port| port.name.as_deref() == Some(ADMIN_PORT))?;
        Some((container, port.container_port.try_into().ok()?))
    })
}
