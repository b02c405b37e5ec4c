//! `spot-expander uninstall`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::Args;
use spot_expander_core::model::{NodeMarks, counted};
use spot_expander_core::settings::WritePermit;

use crate::cloud::machines::{Flavour, Machines};
use crate::config::ClusterFlags;
use crate::kube::{Cluster, ClusterSource};
use crate::telemetry::Problem;

#[derive(Debug, Args)]
pub struct Uninstall {
    #[command(flatten)]
    cluster: ClusterFlags,

    /// Also take our marks off the Gardener or Cluster API Machines of this namespace
    #[arg(long, value_name = "NAME")]
    machine_namespace: Option<String>,

    /// The cluster that holds them [default: the one that the nodes join]
    #[arg(long, value_name = "FILE")]
    machine_kubeconfig: Option<PathBuf>,
}

pub async fn run(flags: Uninstall) -> anyhow::Result<()> {
    let source = crate::app::connect::source(&flags.cluster)
        .context("there is no cluster to clean up: give --kubeconfig")?;
    if let Some(namespace) = flags.machine_namespace {
        let source = flags.machine_kubeconfig.map_or(source.clone(), ClusterSource::Kubeconfig);
        let cluster = Cluster::connect(&source, Some(namespace), Arc::default()).await?;
        let mut marked = 0;
        for flavour in [Flavour::ClusterApi, Flavour::Gardener] {
            marked += Machines::new(flavour, cluster.clone(), &[], None)?
                .unmark_all(WritePermit::UNINSTALL)
                .await?;
        }
        writeln!(stdout(), "took our marks off {}", counted(marked, "Machine"))?;
    }
    let cluster =
        Cluster::connect(&source, flags.cluster.autoscaler_namespace, Arc::default()).await?;
    let cluster = cluster.writer(WritePermit::UNINSTALL);
    // Pods may select by the label, so it stays.
    let swept =
        cluster.sweep(|marks| NodeMarks { label: marks.label, ..NodeMarks::default() }).await;
    if let Some((placeholders, nodes)) = swept {
        let (placeholders, nodes) = (counted(placeholders, "placeholder"), counted(nodes, "node"));
        writeln!(stdout(), "deleted {placeholders}, and took our marks off {nodes}")?;
        cluster.delete_own_objects().await;
    }
    if let Some(done) = cluster.restore_priorities().await {
        writeln!(stdout(), "{done}")?;
    }
    if let Some(Problem { action, outcome, message }) = cluster.health.problems().first() {
        bail!("something may be left, as {action} was {outcome}: {message}");
    }
    ensure!(swept.is_some(), "nodes changed while our marks were taken off: run this again");
    Ok(())
}
