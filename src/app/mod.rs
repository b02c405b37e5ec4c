//! The running server: wiring, supervision and shutdown. `serve` and `demo` both start this.

pub mod connect;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use bytesize::ByteSize;
use spot_expander_core::model::PodName;
use spot_expander_core::model::timing::CALL_TIMEOUT;
use spot_expander_core::record::Occasion;
use spot_expander_core::settings::Settings;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::clock;
use crate::cloud::Cloud;
use crate::controllers::ledger::LedgerKeeper;
use crate::controllers::rebalance::Rebalancer;
use crate::controllers::{
    Poller, autoscaler, availability, certificates, events, groups, handover, interruptions,
    ledger, nodes, pending, persist, reservations, selectors, withdrawal,
};
use crate::kube::Cluster;
use crate::store::{CertificateSource, Certificates, StateFile, Store};
use crate::{admin, expander, timeouts};

pub struct Parts {
    pub store: Arc<Store>,
    pub cloud: Arc<dyn Cloud>,
    pub cluster: Option<Cluster>,
    pub autoscaler_pod: Option<PodName>,
    pub keeps_ledger: bool,
    pub state_dir: PathBuf,
    pub admin_listen: SocketAddr,
    pub allows_remote_reads: bool,
    pub grpc: Option<Grpc>,
}

pub struct Grpc {
    pub certificates: CertificateSource,
    pub listen: SocketAddr,
    pub max_request_size: ByteSize,
}

pub struct Sidecar {
    /// Of gRPC.
    pub address: Option<SocketAddr>,
    store: Arc<Store>,
    tasks: JoinSet<anyhow::Result<()>>,
    shutdown: Option<oneshot::Sender<()>>,
    ledger: Option<Arc<LedgerKeeper>>,
}

pub fn open_store(dir: &Path, settings: Settings) -> anyhow::Result<Arc<Store>> {
    fs::create_dir_all(dir).with_context(|| {
        format!("can't create {}: point --state-dir at a writable folder", dir.display())
    })?;
    let (file, state) = StateFile::open(dir);
    Ok(Arc::new(Store::new(Some(file), state, settings)))
}

impl Sidecar {
    pub async fn start(parts: Parts) -> anyhow::Result<Self> {
        let store = &parts.store;
        let (subscription, shared) = (store.subscribe(), || Arc::clone(store));
        let its_pod = parts.cluster.clone().zip(parts.autoscaler_pod);
        let mut line = None;
        if let Some((cluster, pod)) = &its_pod {
            line = autoscaler::read_pod(cluster, store, pod).await;
        }
        let mut sidecar = Self {
            address: None,
            store: Arc::clone(store),
            tasks: JoinSet::new(),
            shutdown: None,
            ledger: None,
        };
        if let Some(grpc) = parts.grpc {
            sidecar.serve(grpc).await?;
        }
        let (admin, admin_address) = bind(parts.admin_listen, "--admin-listen").await?;
        sidecar.spawn(admin::serve(admin, shared(), parts.allows_remote_reads));

        match admin::socket::bind(&parts.state_dir) {
            Ok(socket) => {
                let socket = admin::socket::serve(socket, Arc::clone(store));
                sidecar.tasks.spawn(async { socket.await.context("the control socket failed") });
            }
            Err(error) => warn!(%error, "can't open the control socket, so `clear` won't work"),
        }

        let cloud = parts.cloud;
        let poller = Arc::new(Poller::new(Arc::clone(&cloud), shared()));
        sidecar.spawn(groups::discover(Arc::clone(&poller)));
        sidecar.spawn(groups::poll(Arc::clone(&poller)));
        sidecar.spawn(groups::read_requested(Arc::clone(&poller)));
        sidecar.spawn(groups::watch(Arc::clone(&cloud)));
        sidecar.spawn(groups::price(Arc::clone(&poller)));
        sidecar.spawn(availability::run(Arc::clone(&poller)));
        sidecar.spawn(reservations::run(Arc::clone(&poller)));
        sidecar.spawn(handover::run(poller, parts.cluster.clone()));
        sidecar.spawn(withdrawal::run(Arc::clone(&cloud), shared()));
        sidecar.spawn(interruptions::run(cloud, shared()));
        sidecar.spawn(persist::run(shared()));
        sidecar.spawn(selectors::run(shared()));
        sidecar.spawn(ledger::account(shared()));
        if let Some(cluster) = parts.cluster.clone().filter(|_| parts.keeps_ledger) {
            let keeper =
                Arc::clone(sidecar.ledger.insert(Arc::new(LedgerKeeper::new(cluster, shared()))));
            sidecar.spawn(keeper.run());
        }
        if let Some(cluster) = parts.cluster {
            sidecar.spawn(events::run(cluster.clone(), shared(), subscription));
            sidecar.spawn(autoscaler::follow_status(cluster.clone(), shared()));
            sidecar.spawn(Rebalancer::new(cluster.clone(), shared()).run());
            sidecar.spawn(autoscaler::follow_priorities(cluster.clone(), shared()));
            sidecar.spawn(pending::run(cluster.clone(), shared()));
            sidecar.spawn(nodes::run(cluster, shared()));
        } else if store.read(|engine| engine.settings().plans_nodes()) {
            warn!("`rebalance` and `decay` do nothing without a cluster: give --kubeconfig");
        }
        if let Some((cluster, pod)) = its_pod {
            sidecar.spawn(autoscaler::follow_pod(cluster, shared(), pod, line));
        }
        let grpc = sidecar.address.map(tracing::field::display);
        info!(grpc, admin = %admin_address, version = env!("CARGO_PKG_VERSION"), "listening");
        Ok(sidecar)
    }

    async fn serve(&mut self, grpc: Grpc) -> anyhow::Result<()> {
        let certificates = Arc::new(Certificates::load(grpc.certificates, clock::now())?);
        let (listener, address) = bind(grpc.listen, "--listen").await?;
        let (shutdown, stopping) = oneshot::channel();
        (self.address, self.shutdown) = (Some(address), Some(shutdown));
        self.spawn(certificates::run(Arc::clone(&certificates), Arc::clone(&self.store)));
        let stopping = async { stopping.await.unwrap_or_default() };
        let (store, limit) = (Arc::clone(&self.store), grpc.max_request_size);
        let server = expander::serve(listener, certificates, store, limit, stopping);
        self.tasks.spawn(async { Ok(server.await?) });
        Ok(())
    }

    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(async {
            task.await;
            Ok(())
        });
    }

    /// Waits for any task to end. None should, so the caller exits and is restarted whole.
    pub async fn fault(&mut self) -> anyhow::Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => anyhow!(panic).context("a background task died"),
            Some(Ok(Ok(()))) | None => anyhow!("a background task ended"),
        }
    }

    /// Lets calls in progress finish, then saves.
    pub async fn stop(mut self) {
        if self.shutdown.is_some_and(|shutdown| shutdown.send(()).is_ok()) {
            timeout(CALL_TIMEOUT, self.tasks.join_next()).await.ok();
        }
        self.store.update(|engine| engine.account(clock::now()));
        if let Some(keeper) = &self.ledger {
            Box::pin(keeper.share(Occasion::Last)).await;
        }
        if let Ok(Err(error)) = timeout(timeouts::LAST_SAVE, self.store.save()).await {
            warn!(%error, "can't save state on the way out");
        }
    }
}

async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("can't listen on {address} ({flag})"))?;
    let bound = listener.local_addr()?;
    Ok((listener, bound))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_dies_or_ends_is_a_fault() {
        let mut sidecar = Sidecar {
            address: None,
            store: Store::in_memory(),
            tasks: JoinSet::new(),
            shutdown: None,
            ledger: None,
        };
        sidecar.spawn(std::future::pending());
        sidecar.spawn(async { panic!("a bug") });
        assert_eq!(sidecar.fault().await.to_string(), "a background task died");
        sidecar.spawn(async {});
        assert_eq!(sidecar.fault().await.to_string(), "a background task ended");
    }
}
