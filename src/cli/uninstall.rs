//! `spot-expander uninstall`.

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use spot_expander_core::model::{NodeMarks, counted};
use spot_expander_core::settings::WritePermit;

use crate::config::ClusterFlags;
use crate::kube::Cluster;
use crate::telemetry::Problem;

pub async fn run(flags: ClusterFlags) -> anyhow::Result<()> {
    let source = crate::app::connect::source(&flags)
        .context("there is no cluster to clean up: give --kubeconfig")?;
    let cluster = Cluster::connect(&source, flags.autoscaler_namespace, Arc::default()).await?;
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
