//! What `status`, `explain` and `report` share: reading a running server, beside it or from afar.

use std::io::{Write, stdout};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use clap::Args;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use spot_expander_core::model::escape_json;

use super::layout::{print, wrapped};
use super::leader::Leader;
use crate::admin::mode::Mode;
use crate::app::connect;
use crate::clock;
use crate::config::KubectlFlags;
use crate::kube::Cluster;
use crate::timeouts;

const WHEN_UNREACHABLE: &str = "is it running, and is that its --admin-listen?";
const UNREADABLE: &str = "that is no spot-expander of this release: check --admin-listen, or run this \
    command in its container with `kubectl exec`";
const USUAL: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7001);

#[derive(Debug, Args)]
pub struct Inspect {
    /// The running server's admin address [default: 127.0.0.1:7001, or else the cluster's leader]
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<SocketAddr>,

    #[command(flatten)]
    kubectl: KubectlFlags,

    /// Print the route's JSON instead
    #[arg(long)]
    pub json: bool,
}

impl Inspect {
    pub async fn show<T: DeserializeOwned>(
        self,
        route: &str,
        render: impl FnOnce(T, Timestamp) -> Vec<String>,
    ) -> anyhow::Result<()> {
        let page = self.page(route).await?;
        if !self.json {
            print(&render(page, clock::now()))?;
        }
        Ok(())
    }

    /// With `--json`, this prints it too.
    pub async fn page<T: DeserializeOwned>(&self, route: &str) -> anyhow::Result<T> {
        let body = self.read(route).await?;
        let page = serde_json::from_slice(&body).context(UNREADABLE)?;
        if self.json {
            writeln!(stdout(), "{}", escape_json(&String::from_utf8_lossy(&body)))?;
        }
        Ok(page)
    }

    async fn read(&self, route: &str) -> anyhow::Result<Bytes> {
        // In our pod, the variables are the server's own, and name the cluster that it reads.
        let is_beside = self.admin_listen.is_some() || connect::is_in_cluster();
        if !is_beside && self.kubectl.names_cluster() {
            return Ok(Leader::find(self.connect().await?, &self.kubectl, route).await?.page);
        }
        let address = self.admin_listen.unwrap_or(USUAL);
        let read = read_beside(address, route).await;
        if !is_beside
            && read.as_ref().is_err_and(reqwest::Error::is_connect)
            && let Ok(cluster) = self.connect().await
        {
            return Ok(Leader::find(cluster, &self.kubectl, route).await?.page);
        }
        read.with_context(|| format!("can't read spot-expander at {address}: {WHEN_UNREACHABLE}"))
    }

    async fn connect(&self) -> anyhow::Result<Cluster> {
        connect::as_kubectl(&self.kubectl, Arc::default()).await
    }
}

async fn read_beside(mut address: SocketAddr, route: &str) -> reqwest::Result<Bytes> {
    // Under `kubectl exec` the variable holds the server's own address, which may be "any".
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    let reply = client().build()?.get(format!("http://{address}{route}")).send().await?;
    reply.bytes().await
}

/// For our own server, which is never behind a proxy or TLS.
pub fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(timeouts::ADMIN_CALL)
}

/// A warning, if the replica that was read is a standby.
pub fn standby(mode: &Mode) -> Vec<String> {
    let text = mode.leader.as_ref().map(|leader| format!("This replica is a standby, and is not asked. Cluster-autoscaler's leader is in the pod {leader}."));
    text.map(|text| wrapped("", &text)).unwrap_or_default()
}
