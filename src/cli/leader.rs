//! Reaching the leader's sidecar from the operator's own machine.

use std::io::{Write, stderr, stdout};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use serde::Deserialize;
use spot_expander_core::model::{printable, sanitize};
use tokio::time::timeout;

use crate::admin::mode::Mode;
use crate::app::connect;
use crate::config::KubectlFlags;
use crate::kube::{Cluster, Output, Replica};
use crate::timeouts;

pub struct Leader {
    cluster: Cluster,
    replica: Replica,
    /// Of the route that it was found by.
    pub page: Bytes,
}

impl Leader {
    /// The first replica that is no standby, or else any that answers.
    pub async fn find(cluster: Cluster, flags: &KubectlFlags, route: &str) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Page {
            mode: Mode,
        }
        let namespace = cluster.find_ours(flags.autoscaler_namespace.as_deref()).await?;
        let namespace =
            namespace.context("no Deployment runs spot-expander: is this the right cluster?")?;
        let cluster = cluster.in_namespace(namespace);
        let mut best = Err(anyhow!("no pod of spot-expander is running in {}", cluster.namespace));
        for replica in cluster.replicas().await? {
            let read = async {
                anyhow::Ok(
                    timeout(timeouts::ADMIN_CALL, cluster.read_route(&replica, route)).await??,
                )
            };
            let read = read.await.with_context(|| format!("can't read spot-expander in {replica}"));
            let is_standby = |body| {
                serde_json::from_slice(body).is_ok_and(|page: Page| page.mode.leads == Some(false))
            };
            let leads = read.as_ref().is_ok_and(|reply| !is_standby(reply.body()));
            if read.is_ok() || best.is_err() {
                best = read.map(|reply| (replica, reply.into_body()));
            }
            if leads {
                break;
            }
        }
        let (replica, page) = best?;
        eprintln!("reading {replica}");
        Ok(Self { cluster, replica, page })
    }

    pub async fn connect(flags: &KubectlFlags) -> anyhow::Result<Self> {
        Self::find(connect::as_kubectl(flags, Arc::default()).await?, flags, "/v1/incidents").await
    }

    /// Runs the command in its container, and prints what that prints.
    pub async fn run(&self, arguments: &[String]) -> anyhow::Result<()> {
        let Output { stdout: out, stderr: errors, failure } =
            self.exec(&self.replica, arguments).await?;
        write!(stdout(), "{}", printable(&out))?;
        match (failure, errors.rsplit_once("error: ")) {
            (None, _) => Ok(write!(stderr(), "{}", printable(&errors))?),
            (Some(_), Some((_, error))) => bail!("{}", sanitize(error)),
            (Some(failure), None) => bail!("it failed in {}: {}", self.replica, sanitize(&failure)),
        }
    }

    /// The same in silence for the other replicas, any of which may be the next leader.
    pub async fn run_in_standbys(&self, arguments: &[String]) -> anyhow::Result<()> {
        for replica in
            self.cluster.replicas().await?.iter().filter(|it| it.name != self.replica.name)
        {
            self.exec(replica, arguments).await.ok();
        }
        Ok(())
    }

    async fn exec(&self, replica: &Replica, arguments: &[String]) -> anyhow::Result<Output> {
        let output =
            timeout(timeouts::WHOLE_CLUSTER, self.cluster.exec(replica, arguments)).await?;
        output.map_err(|why| {
            anyhow::anyhow!(
                "can't run it in {replica}, which takes the permission pods/exec: {why}"
            )
        })
    }
}
