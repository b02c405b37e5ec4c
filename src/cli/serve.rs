//! `spot-expander serve`.

use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use spot_expander_core::model::AutoscalerInfo;
use spot_expander_core::settings::{Mode, Settings, WriteMode};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

use crate::app::{self, Grpc, Parts, Sidecar, connect};
use crate::cloud::Unlisted;
use crate::config::{LogFlags, LogFormat, ServeFlags};
use crate::controllers::publish::Publisher;
use crate::controllers::reload::ConfigFile;
use crate::store::Store;
use crate::telemetry::start_logging;

#[derive(Debug, Args)]
pub struct Serve {
    #[command(flatten)]
    flags: ServeFlags,
    #[command(flatten)]
    log: LogFlags,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        start_logging(self.log.log_level, self.log.log_format == LogFormat::Json);
        let mut terminate = signal(SignalKind::terminate()).context("can't listen for SIGTERM")?;
        let mut interrupt = signal(SignalKind::interrupt()).context("can't listen for SIGINT")?;
        let mut sidecar = self.start().await?;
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

    async fn start(&self) -> anyhow::Result<Sidecar> {
        let flags = &self.flags;
        let store = app::open_store(&flags.state.dir, Settings::default())?;
        let cluster =
            self.tolerate("cluster", connect::cluster(flags, &store.health).await, &store)?;
        let reachable = cluster.as_ref().and_then(Option::as_ref);
        let file = connect::config_file(flags, reachable, &store.health).await;
        let settings = file.as_ref().map_or(Ok(Settings::default()), ConfigFile::settings);
        let settings = self.tolerate("file", settings, &store)?;
        flags.unused().for_each(|mistake| warn!("{mistake}"));
        let mut switches = flags.switches();
        let mode = settings.as_ref().map(|settings| switches.mode(settings));
        if mode == Some(Mode::Handover) && flags.cloud.handover(flags.publishing.publish).is_none()
        {
            info!(
                "hand-over changes nothing here, so cluster-autoscaler's own settings set the pace: see `doctor`"
            );
        }
        let part =
            if settings.as_ref().is_some_and(|it| it.mode.is_some()) { "file" } else { "flags" };
        let settings = match settings {
            Some(settings) => self.tolerate(part, switches.over(settings), &store)?,
            None => None,
        };
        let cloud =
            self.tolerate("cloud", connect::cloud(flags.into(), &store.health).await, &store)?;
        let is_connected = cloud.is_some() && cluster.is_some();
        if !is_connected {
            switches = switches.unconfigured();
        }
        let (release, never_asks) = (flags.autoscaler_version, flags.publishing.publish);
        store.update(|engine| {
            engine.assume_autoscaler(AutoscalerInfo {
                provider: flags.machines.provider(flags.cloud),
                release,
                never_asks,
                ..Default::default()
            });
            let unconfigured = Settings { writes: WriteMode::Unconfigured, ..Settings::default() };
            engine.configure(settings.filter(|_| is_connected).unwrap_or(unconfigured));
        });
        let cloud = cloud.unwrap_or(Arc::new(Unlisted { prices: None }));
        let cluster = cluster.flatten();
        let grpc = Grpc {
            certificates: connect::certificates(flags),
            listen: flags.listen,
            max_request_size: flags.max_request_size,
        };
        let mut sidecar = Sidecar::start(Parts {
            store: Arc::clone(&store),
            cloud,
            cluster: cluster.clone(),
            autoscaler_pod: flags.autoscaler_pod(),
            keeps_ledger: flags.keep_ledger,
            state_dir: flags.state.dir.clone(),
            admin_listen: flags.admin_listen,
            allows_remote_reads: flags.allow_remote_reads,
            grpc: (!flags.publishing.publish).then_some(grpc),
        })
        .await?;
        if let Some(cluster) = cluster.filter(|_| flags.publishing.publish) {
            let (take_over, keep_tiers) = (flags.publishing.take_over, flags.publishing.keep_tiers);
            sidecar.spawn(
                Publisher { cluster, store: Arc::clone(&store), take_over, keep_tiers }.run(),
            );
        }
        if let Some(file) = file {
            sidecar.spawn(file.follow(switches, store));
        }
        Ok(sidecar)
    }

    /// A sidecar that can't start keeps cluster-autoscaler from starting, which `--fail-open`
    /// trades for one that is loudly useless.
    fn tolerate<T>(
        &self,
        part: &'static str,
        result: Result<T, impl Into<anyhow::Error>>,
        store: &Store,
    ) -> anyhow::Result<Option<T>> {
        let result = result.map_err(Into::into);
        store.health.configured(part, result.as_ref().err().map(|error| format!("{error:#}")));
        match result {
            Err(error) if self.flags.fail_open => {
                error!(
                    "{error:#}; we are not picking, and return every option until that is mended"
                );
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}
