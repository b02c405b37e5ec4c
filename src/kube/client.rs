//! The one client, and the one reading of its errors.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::NamespaceResourceScope;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, Resource};
use parking_lot::Mutex;
use spot_expander_core::model::{CallOutcome, STATUS_NAME};
use spot_expander_core::settings::WritePermit;

use super::node_cache::NodeCache;
use super::refusals::Refusals;
use crate::telemetry::{ApiHealth, ApiResult, Fault};
use crate::timeouts;

/// `~/.kube/config` is never a server's source. If it named another cluster, no node would seem to join,
/// and every pick would time out.
#[derive(Clone, Debug)]
pub enum ClusterSource {
    InCluster,
    Kubeconfig(PathBuf),
    /// As kubectl would find it, for a command that a person runs.
    Kubectl {
        file: Option<PathBuf>,
        context: Option<String>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("can't set up access to the cluster")]
pub enum ConnectError {
    InCluster(#[from] kube::config::InClusterError),
    Kubeconfig(#[from] KubeconfigError),
    Client(#[from] kube::Error),
}

/// Reads a cluster.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// Of the objects that aren't cluster-wide: ours and cluster-autoscaler's, or the machines.
    pub namespace: String,
    pub health: Arc<ApiHealth>,
    pub nodes: Arc<NodeCache>,
    /// Of cluster-autoscaler's status config map, which a flag can change.
    pub(super) status_name: Arc<Mutex<String>>,
    pub(super) refusals: Arc<Refusals>,
}

/// Writes to it too. No other type can.
pub struct Writer(Cluster);

impl Cluster {
    /// Reads files only; the API server need not be up. The default namespace is the client's own.
    pub async fn connect(
        source: &ClusterSource,
        namespace: Option<String>,
        health: Arc<ApiHealth>,
    ) -> Result<Self, ConnectError> {
        let mut config = match source {
            // `HTTPS_PROXY` is meant for the cloud, but kube would apply it here too.
            ClusterSource::InCluster => {
                let mut config = Config::incluster()?;
                config.proxy_url = None;
                config
            }
            ClusterSource::Kubeconfig(path) => {
                config_of(Kubeconfig::read_from(path)?, None).await?
            }
            ClusterSource::Kubectl { file, context } => {
                let file = file.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
                config_of(file, context.clone()).await?
            }
        };
        // Our loops are the retries, and an eviction that a PDB refuses looks like throttling.
        config.default_retry = false;
        let namespace = namespace.unwrap_or(config.default_namespace.clone());
        let (nodes, refusals) = Default::default();
        let status_name = Arc::new(Mutex::new(STATUS_NAME.into()));
        Ok(Self { client: config.try_into()?, namespace, health, nodes, status_name, refusals })
    }

    #[must_use]
    pub fn in_namespace(&self, namespace: String) -> Self {
        Self { namespace, ..self.clone() }
    }

    pub fn writer(&self, _: WritePermit) -> Writer {
        Writer(self.clone())
    }

    pub(super) fn own<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(super) async fn call<T>(
        &self,
        action: &'static str,
        limit: Duration,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Option<T> {
        self.health.record(action, within(limit, call).await).ok()
    }
}

/// It has a proxy only where the file names one, as `HTTPS_PROXY` is meant for the cloud.
async fn config_of(file: Kubeconfig, context: Option<String>) -> Result<Config, KubeconfigError> {
    let wanted = context.as_ref().or(file.current_context.as_ref());
    let found = file.contexts.iter().find(|named| Some(&named.name) == wanted);
    let cluster = found.and_then(|named| named.context.as_ref()).map(|context| &context.cluster);
    let cluster = file.clusters.iter().find(|named| Some(&named.name) == cluster);
    let proxy = cluster.and_then(|named| named.cluster.as_ref()?.proxy_url.clone());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(file, &options).await?;
    let proxy = proxy.filter(|url| !url.is_empty()).map(|url| url.parse());
    config.proxy_url = proxy.transpose().map_err(KubeconfigError::ParseProxyUrl)?;
    Ok(config)
}

impl Writer {
    /// For a write that may lose a race: its object is gone or has changed, or a PDB says not now.
    /// That gives `Some(None)`, and is nobody's fault. A write that was refused is not sent again
    /// for a while.
    pub(super) async fn attempt<T>(
        &self,
        action: &'static str,
        object: &str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Option<Option<T>> {
        if self.refusals.is_backed_off(action, object, Instant::now()) {
            return None;
        }
        let result = within(timeouts::KUBE_CALL, raced(action, call)).await;
        let outcome = result.as_ref().err().map(|fault| fault.outcome);
        self.refusals.note(action, object, outcome, Instant::now());
        self.health.record(action, result).ok()
    }

    /// The same under a permission that we can do without.
    pub async fn attempt_optional<T>(
        &self,
        action: &'static str,
        limit: Duration,
        call: impl Future<Output = kube::Result<T>>,
    ) -> ApiResult<Option<T>> {
        self.health.record_optional(action, within(limit, raced(action, call)).await)
    }
}

async fn raced<T>(
    action: &str,
    call: impl Future<Output = kube::Result<T>>,
) -> kube::Result<Option<T>> {
    let lost = |code| {
        code == 409
            || code == 404 && action != "pods:create"
            || code == 429 && action == "pods/eviction:create"
    };
    match call.await {
        Err(kube::Error::Api(status)) if lost(status.code) => Ok(None),
        answer => answer.map(Some),
    }
}

impl Deref for Writer {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Fault> {
    let answer = tokio::time::timeout(limit, call).await;
    answer.map_err(|elapsed| Fault::failed(&elapsed))?.map_err(|error| fault(&error))
}

pub(super) fn fault(error: &kube::Error) -> Fault {
    match error {
        // Its own `Display` ends in a dump of the whole status.
        kube::Error::Api(status) => Fault {
            outcome: CallOutcome::of_status(Some(status.code)),
            message: status.message.clone(),
        },
        other => Fault::failed(other),
    }
}
