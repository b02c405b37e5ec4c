//! From flags to clients, for the subcommands that read a cloud.

use std::sync::Arc;

use anyhow::{Context, ensure};
use tracing::{info, warn};

use crate::cloud;
use crate::cloud::Cloud;
use crate::cloud::machines::{Flavour, Machines};
use crate::config::{CloudName, ClusterFlags, ServeFlags};
use crate::kube::{Cluster, ClusterSource};
use crate::store::CertificateSource;
use crate::telemetry::ApiHealth;

pub async fn cloud(
    flags: &ServeFlags,
    health: &Arc<ApiHealth>,
) -> anyhow::Result<Option<Arc<dyn Cloud>>> {
    let specs = &flags.node_group_auto_discovery;
    let queue = flags.interruption_queue.clone();
    ensure!(
        queue.is_none() || flags.cloud == CloudName::Aws,
        "--interruption-queue is for --cloud aws"
    );
    let flavour = match flags.cloud {
        CloudName::None => return Ok(None),
        CloudName::Gardener => Flavour::Gardener,
        CloudName::ClusterApi => Flavour::ClusterApi,
        name => return sdk(name, specs, queue, health).await.map(Some),
    };
    let machines = &flags.machines;
    let named = machines.machine_kubeconfig.clone().map(ClusterSource::Kubeconfig);
    let source = named.or(source(&flags.cluster).filter(|_| !flags.no_cluster));
    let source =
        source.context("there is no cluster to read machines from: give --machine-kubeconfig")?;
    let cluster =
        Cluster::connect(&source, machines.machine_namespace.clone(), Arc::clone(health)).await?;
    let prices = match machines.prices_from {
        Some(name) => Some(sdk(name, &[], None, health).await?),
        None => None,
    };
    Ok(Some(Arc::new(Machines::new(flavour, cluster, specs, prices)?)))
}

#[allow(clippy::unused_async, reason = "only some of the clouds that can be built in await")]
async fn sdk(
    name: CloudName,
    specs: &[String],
    #[allow(unused_variables, reason = "only AWS has one")] queue: Option<String>,
    health: &Arc<ApiHealth>,
) -> anyhow::Result<Arc<dyn Cloud>> {
    let health = Arc::clone(health);
    Ok(match name {
        #[cfg(feature = "aws")]
        CloudName::Aws => Arc::new(cloud::aws::Aws::connect(specs, queue, health).await?),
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

pub fn source(flags: &ClusterFlags) -> Option<ClusterSource> {
    let in_cluster = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let named = flags.kubeconfig.clone().map(ClusterSource::Kubeconfig);
    named.or(in_cluster.then_some(ClusterSource::InCluster))
}

pub fn certificates(flags: &ServeFlags) -> CertificateSource {
    match flags.tls_cert.clone().zip(flags.tls_key.clone()) {
        Some((certificate, key)) => CertificateSource::Files { certificate, key },
        None => CertificateSource::Generated { dir: flags.state.dir.clone() },
    }
}
