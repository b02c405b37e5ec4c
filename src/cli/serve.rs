//! `spot-expander serve`.

use std::{
    io::{IsTerminal, stderr},
    sync::Arc,
};

use anyhow::Context;
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, error, info, warn};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::sidecar::{self, Sidecar};
use crate::{
    cloud::{self, Cloud},
    cluster::{Cluster, ClusterSource},
    config::{CloudName, Config, LogFlags, LogFormat, ServeFlags},
    policy::Mode,
    state::Store,
};

#[derive(Debug, Args)]
pub struct Serve {
    #[command(flatten)]
    flags: ServeFlags,
    #[command(flatten)]
    log: LogFlags,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        start_logging(&self.log);
        let flags = self.flags;
        let mut terminate = signal(SignalKind::terminate()).context("can't listen for SIGTERM")?;
        let mut interrupt = signal(SignalKind::interrupt()).context("can't listen for SIGINT")?;

        let mut config = Config::load(flags.config.as_deref())?;
        flags.apply(&mut config.settings)?;
        let store = sidecar::open_store(&flags.state_dir, config.settings)?;
        store.update(|known| known.facts.caller.release = flags.autoscaler_version);
        let cloud = connect_cloud(&flags, &store).await?;
        let mode = store.read(|known| known.settings.handover.mode);
        if mode != Mode::Off && cloud.raiser().is_none() {
            info!(
                "--handover changes nothing on this cloud: cluster-autoscaler reacts in about 10 s here"
            );
            store.update(|known| known.settings.handover.mode = Mode::Off);
        }
        let parts = sidecar::Parts {
            autoscaler_pod: flags.autoscaler_pod(),
            cloud,
            cluster: connect_cluster(&flags, &store).await?,
            store,
            intervals: config.intervals,
            certificates: flags.certificates(),
            listen: flags.listen,
            admin_listen: flags.admin_listen,
            max_request_size: flags.max_request_size,
        };
        let mut sidecar = Sidecar::start(parts).await?;
        let result = tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            fault = sidecar.fault() => Err(fault),
        };
        match &result {
            Ok(()) => info!("stopping"),
            Err(fault) => error!("exiting rather than serve stale data: {fault:#}"),
        }
        sidecar.stop().await;
        result
    }
}

#[allow(clippy::unused_async, reason = "only some of the clouds that can be built in await")]
async fn connect_cloud(flags: &ServeFlags, store: &Store) -> anyhow::Result<Arc<dyn Cloud>> {
    let (specs, calls) = (&flags.node_group_auto_discovery, Arc::clone(&store.calls));
    Ok(match flags.cloud {
        #[cfg(feature = "aws")]
        CloudName::Aws => Arc::new(cloud::aws::Aws::connect(specs, calls).await?),
        #[cfg(feature = "azure")]
        CloudName::Azure => Arc::new(cloud::azure::Azure::connect(specs, calls)?),
        #[cfg(feature = "gcp")]
        CloudName::Gcp => Arc::new(cloud::gcp::Gcp::connect(specs, calls).await?),
        #[cfg(not(all(feature = "aws", feature = "azure", feature = "gcp")))]
        _ => anyhow::bail!("this build leaves that cloud out: rebuild with its cargo feature"),
    })
}

async fn connect_cluster(
    flags: &ServeFlags,
    store: &Arc<Store>,
) -> anyhow::Result<Option<Cluster>> {
    let Some(source) = flags.cluster() else {
        info!("no cluster to read; a launched machine counts as a node");
        return Ok(None);
    };
    match Cluster::connect(&source, Arc::clone(store)).await.map_err(anyhow::Error::from) {
        Err(error) if matches!(source, ClusterSource::InCluster) => {
            warn!("a launched machine counts as a node: {error:#}");
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// Libraries are held at `warn`: below it, they print request bodies.
fn start_logging(flags: &LogFlags) {
    let targets = Targets::new()
        .with_default(flags.log_level.min(Level::WARN))
        .with_target(env!("CARGO_CRATE_NAME"), flags.log_level);
    let lines = fmt::layer().with_writer(stderr).with_target(false);
    let lines = match flags.log_format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(targets).init();
}
