//! From flags to clients, for the subcommands that read a cloud.

use std::sync::Arc;

use anyhow::{Context, ensure};
use tracing::{info, warn};

use crate::cloud;
use crate::cloud::machines::{Flavour, Machines};
use crate::cloud::{Cloud, Unlisted};
use crate::config::{CloudName, ClusterFlags, KubectlFlags, MachineFlags, ServeFlags};
use crate::controllers::reload::{ConfigFile, ConfigMap};
use crate::kube::{Cluster, ClusterSource};
use crate::store::CertificateSource;
use crate::telemetry::ApiHealth;

/// Where the groups are.
#[derive(Clone)]
pub struct CloudSource<'a> {
    pub cloud: CloudName,
    pub specs: &'a [String],
    pub queue: Option<String>,
    /// On AWS, in place of the environment's.
    #[cfg_attr(not(feature = "aws"), expect(dead_code))]
    pub region: Option<String>,
    pub machines: &'a MachineFlags,
    pub cluster: Option<ClusterSource>,
}

impl<'a> From<&'a ServeFlags> for CloudSource<'a> {
    fn from(flags: &'a ServeFlags) -> Self {
        Self {
            cloud: flags.cloud,
            specs: &flags.node_group_auto_discovery,
            queue: flags.interruption_queue.clone(),
            region: None,
            machines: &flags.machines,
            cluster: source(&flags.cluster).filter(|_| !flags.no_cluster),
        }
    }
}

pub async fn cloud(
    from: CloudSource<'_>,
    health: &Arc<ApiHealth>,
) -> anyhow::Result<Arc<dyn Cloud>> {
    let (specs, machines) = (from.specs, from.machines);
    ensure!(
        from.queue.is_none() || from.cloud == CloudName::Aws,
        "--interruption-queue is for --cloud aws"
    );
    let flavour = match from.cloud {
        CloudName::None => None,
        CloudName::Gardener => Some(Flavour::Gardener),
        CloudName::ClusterApi => Some(Flavour::ClusterApi),
        own => {
            ensure!(
                machines.prices_from.is_none_or(|other| other == own),
                "--prices-from names another cloud than --cloud, which has its own prices"
            );
            return sdk(from, health).await;
        }
    };
    let prices = match machines.prices_from {
        Some(cloud) => Some(sdk(CloudSource { cloud, specs: &[], ..from.clone() }, health).await?),
        None => None,
    };
    let Some(flavour) = flavour else { return Ok(Arc::new(Unlisted { prices })) };

    let named = machines.machine_kubeconfig.clone().map(ClusterSource::Kubeconfig);
    let source = named.or(from.cluster.clone());
    let source =
        source.context("there is no cluster to read machines from: give --machine-kubeconfig")?;
    let cluster =
        Cluster::connect(&source, machines.machine_namespace.clone(), Arc::clone(health)).await?;
    Ok(Arc::new(Machines::new(flavour, cluster, specs, prices)?))
}

#[allow(clippy::unused_async, reason = "only some of the clouds that can be built in await")]
async fn sdk(from: CloudSource<'_>, health: &Arc<ApiHealth>) -> anyhow::Result<Arc<dyn Cloud>> {
    let (specs, health) = (from.specs, Arc::clone(health));
    Ok(match from.cloud {
        #[cfg(feature = "aws")]
        CloudName::Aws => {
            Arc::new(cloud::aws::Aws::connect(specs, from.queue, from.region, health).await?)
        }
        #[cfg(feature = "azure")]
        CloudName::Azure => Arc::new(cloud::azure::Azure::connect(specs, health)?),
        #[cfg(feature = "gcp")]
        CloudName::Gcp => Arc::new(cloud::gcp::Gcp::connect(specs, health).await?),
        _ => anyhow::bail!("this build leaves that cloud out: rebuild with its cargo feature"),
    })
}

pub async fn cluster(
    flags: &ServeFlags,
    health: &Arc<ApiHealth>,
) -> anyhow::Result<Option<Cluster>> {
    let of_pod = flags.autoscaler_pod().and_then(|pod| pod.namespace);
    let namespace = flags.cluster.autoscaler_namespace.clone().or(of_pod);
    let optional = !flags.publishing.publish;
    let Some(source) = source(&flags.cluster).filter(|_| !flags.no_cluster) else {
        ensure!(optional, "--publish needs a cluster: run in one, or give --kubeconfig");
        info!("no cluster to read; a launched machine counts as a node");
        return Ok(None);
    };
    match Cluster::connect(&source, namespace, Arc::clone(health))
        .await
        .map_err(anyhow::Error::from)
    {
        Err(error) if optional && matches!(source, ClusterSource::InCluster) => {
            warn!("a launched machine counts as a node: {error:#}");
            Ok(None)
        }
        cluster => cluster.map(Some),
    }
}

pub async fn config_file(
    flags: &ServeFlags,
    cluster: Option<&Cluster>,
    health: &Arc<ApiHealth>,
) -> Option<ConfigFile> {
    let map = async {
        let name = flags.config_map.clone()?;
        // It is beside our pod, and the nodes may join another cluster than that.
        let cluster = if is_in_cluster() {
            Cluster::connect(&ClusterSource::InCluster, None, Arc::clone(health)).await.ok()?
        } else {
            cluster?.clone()
        };
        Some(ConfigMap { cluster, name })
    };
    Some(ConfigFile::open(flags.config.clone()?, map.await).await)
}

pub fn is_in_cluster() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

pub fn kubectl_source(flags: &KubectlFlags) -> ClusterSource {
    match (flags.kubeconfig.clone(), flags.context.clone()) {
        (None, None) if is_in_cluster() && std::env::var_os("KUBECONFIG").is_none() => {
            ClusterSource::InCluster
        }
        (file, context) => ClusterSource::Kubectl { file, context },
    }
}

pub async fn as_kubectl(flags: &KubectlFlags, health: Arc<ApiHealth>) -> anyhow::Result<Cluster> {
    Ok(Cluster::connect(&kubectl_source(flags), flags.autoscaler_namespace.clone(), health).await?)
}

pub fn source(flags: &ClusterFlags) -> Option<ClusterSource> {
    let named = flags.kubeconfig.clone().map(ClusterSource::Kubeconfig);
    named.or(is_in_cluster().then_some(ClusterSource::InCluster))
}

pub fn certificates(flags: &ServeFlags) -> CertificateSource {
    match flags.tls_cert.clone().zip(flags.tls_key.clone()) {
        Some((certificate, key)) => CertificateSource::Files { certificate, key },
        None => CertificateSource::Generated { dir: flags.state.dir.clone() },
    }
}
