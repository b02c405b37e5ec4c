//! One reading of a cluster that we are not installed in, for `plan` and `simulate`. Whatever no
//! flag says is taken from cluster-autoscaler's Deployment. Nothing is written.

use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::Args;
use spot_expander_core::model::AutoscalerInfo;
use spot_expander_core::settings::{Settings, WriteMode};

use crate::app::connect::{self, CloudSource};
use crate::cloud::Cloud;
use crate::config::{CloudName, KubectlFlags, MachineFlags};
use crate::controllers::{Poller, autoscaler, groups, nodes};
use crate::kube::{Autoscaler, Cluster};
use crate::store::Store;

#[derive(Debug, Args)]
pub struct SurveyFlags {
    #[command(flatten)]
    kubectl: KubectlFlags,

    /// Where the node groups are [default: cluster-autoscaler's provider]
    #[arg(long)]
    cloud: Option<CloudName>,

    /// Which groups to read; may be repeated [default: those that cluster-autoscaler does]
    #[arg(long, value_name = "SPEC")]
    node_group_auto_discovery: Vec<String>,

    #[command(flatten)]
    machines: MachineFlags,
}

pub struct Survey {
    pub store: Arc<Store>,
    pub cloud: Arc<dyn Cloud>,
    /// In cluster-autoscaler's namespace.
    pub cluster: Cluster,
    pub autoscaler: Option<Autoscaler>,
}

impl SurveyFlags {
    pub async fn read(&self, settings: Settings) -> anyhow::Result<Survey> {
        let store = Store::in_memory();
        let mut cluster = connect::as_kubectl(&self.kubectl, Arc::clone(&store.health)).await?;
        let found = cluster.find_autoscaler(self.kubectl.autoscaler_namespace.as_deref()).await;
        let autoscaler = found.context("can't look for cluster-autoscaler's Deployment")?;
        let line = autoscaler.as_ref().map(|found| found.line.clone()).unwrap_or_default();
        let name = self.cloud.or(autoscaler.as_ref().map(|found| CloudName::of(&found.line)));
        let name = name.context("no Deployment runs cluster-autoscaler, so give --cloud")?;
        let namespace = autoscaler
            .as_ref()
            .map(Autoscaler::namespace)
            .or(self.kubectl.autoscaler_namespace.clone());
        cluster.namespace = namespace.unwrap_or("kube-system".into());

        let theirs = line.all(&["--node-group-auto-discovery"]);
        let source = CloudSource {
            cloud: name,
            specs: if self.node_group_auto_discovery.is_empty() {
                &theirs
            } else {
                &self.node_group_auto_discovery
            },
            queue: None,
            region: cluster.region(autoscaler.as_ref()).await,
            machines: &self.machines,
            cluster: Some(connect::kubectl_source(&self.kubectl)),
        };
        let cloud = connect::cloud(source, &store.health).await?;
        store.update(|engine| {
            engine.configure(Settings { writes: WriteMode::Observe, ..settings });
            engine.assume_autoscaler(AutoscalerInfo {
                provider: self.machines.provider(name),
                ..Default::default()
            });
            engine.autoscaler_read(&line);
        });
        autoscaler::read_status(&cluster, &store).await;
        nodes::read_once(&cluster, &store).await;
        let named = line.named_groups();
        groups::read_once(Poller::new(Arc::clone(&cloud), Arc::clone(&store)).into(), &named).await;

        let problem = store.health.problems().pop().map(|problem| {
            format!("{} was {}: {}", problem.action, problem.outcome, problem.message)
        });
        ensure!(
            store.read(|engine| !engine.state().groups().is_empty()),
            "no node group was found: {}",
            problem.unwrap_or("check the account, and --node-group-auto-discovery".into())
        );
        Ok(Survey { store, cloud, cluster, autoscaler })
    }
}
