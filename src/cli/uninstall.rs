//! `spot-expander uninstall`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::Args;
use k8s_openapi::api::core::v1::EnvVar;
use spot_expander_core::model::{CallOutcome, NodeMarks, counted, escape_json};
use spot_expander_core::record::SharedLedger;
use spot_expander_core::settings::WritePermit;

use super::report::page;
use crate::admin::mode::Mode;
use crate::admin::report;
use crate::app::connect;
use crate::cloud::machines::{Flavour, Machines};
use crate::config::KubectlFlags;
use crate::kube::{Cluster, ClusterSource, SharedMap, Swept, Writer};
use crate::telemetry::Problem;

#[derive(Debug, Args)]
pub struct Uninstall {
    #[command(flatten)]
    kubectl: KubectlFlags,

    /// Also take our marks off the Gardener or Cluster API Machines of this namespace
    #[arg(long, value_name = "NAME")]
    machine_namespace: Option<String>,

    /// The cluster that holds them [default: the one that the nodes join]
    #[arg(long, value_name = "FILE")]
    machine_kubeconfig: Option<PathBuf>,
}

pub async fn run(flags: Uninstall) -> anyhow::Result<()> {
    let source = connect::kubectl_source(&flags.kubectl);
    // It deletes, so it takes no cluster for granted.
    ensure!(
        !matches!(source, ClusterSource::Kubectl { file: None, context: None }),
        "there is no cluster to clean up: give --kubeconfig or --context"
    );
    let mut cluster = connect::as_kubectl(&flags.kubectl, Arc::default()).await?;
    if flags.kubectl.autoscaler_namespace.is_none() {
        // Our own role may not look, and is in the right namespace anyway.
        let found =
            connect::as_kubectl(&flags.kubectl, Arc::default()).await?.find_autoscaler(None).await;
        cluster.namespace =
            found.ok().flatten().map_or(cluster.namespace, |found| found.namespace());
    }
    ensure_stopped(&cluster).await?;
    if let Some(namespace) = flags.machine_namespace {
        let source = flags.machine_kubeconfig.map_or(source, ClusterSource::Kubeconfig);
        clear_machines(&Cluster::connect(&source, Some(namespace), Arc::default()).await?).await?;
    }
    let cluster = cluster.writer(WritePermit::UNINSTALL);
    // Pods may select by the label, so it stays.
    let swept =
        cluster.sweep(|marks| NodeMarks { label: marks.label, ..NodeMarks::default() }).await;
    if let Some(Swept { placeholders, nodes }) = swept {
        let (placeholders, nodes) = (counted(placeholders, "placeholder"), counted(nodes, "node"));
        writeln!(stdout(), "deleted {placeholders}, and took our marks off {nodes}")?;
        cluster.delete_own_objects().await;
        match save_report(&cluster).await {
            Ok(saved) => {
                saved
                    .iter()
                    .try_for_each(|files| writeln!(stdout(), "saved the report as {files}"))?;
                cluster.delete_config_map(SharedMap::LEDGER.name).await;
            }
            Err(error) => writeln!(
                stdout(),
                "kept the config map {}, as its report could not be saved: {error:#}",
                SharedMap::LEDGER.name
            )?,
        }
    }
    if let Some(done) = cluster.restore_priorities().await {
        writeln!(stdout(), "{done}")?;
    }
    if let Some(Problem { action, outcome, message }) = cluster.health.problems().first() {
        bail!("something may be left, as {action} was {outcome}: {message}");
    }
    ensure!(swept.is_some(), "nodes changed while our marks were taken off: run this again");
    delete_roles(&cluster, false).await
}

/// In the current folder. Returns the files' names, unless there is nothing to report.
async fn save_report(cluster: &Cluster) -> anyhow::Result<Option<String>> {
    let stored = match cluster.stored(SharedMap::LEDGER).await {
        // A role that may not read it never made it.
        Err(error) if error.outcome == CallOutcome::Denied => return Ok(None),
        stored => stored?,
    };
    let SharedLedger { ledger, .. } = stored.content().map_err(anyhow::Error::msg)?;
    let report = report::view(&ledger, None, Mode::STOPPED);
    let Some(end) = report.to else { return Ok(None) };
    let name = format!("spot-expander-report-{}", end.strftime("%Y%m%dT%H%M%SZ"));
    let json = escape_json(&serde_json::to_string(&report)?);
    for (file, content) in
        [(format!("{name}.html"), page::draw(&report)?), (format!("{name}.json"), json)]
    {
        std::fs::write(&file, content).with_context(|| format!("can't write {file}"))?;
    }
    Ok(Some(format!("{name}.html and {name}.json")))
}

/// A server that may write would put its marks back.
async fn ensure_stopped(cluster: &Cluster) -> anyhow::Result<()> {
    const FIX: &str =
        "remove the sidecar or stop our Deployment first, or our marks would come back";
    let observes = |variable: &EnvVar| {
        variable.name == "SPOT_EXPANDER_OBSERVE" && variable.value.as_deref() == Some("true")
    };
    let replicas = cluster.replicas().await?;
    if let Some(live) =
        replicas.iter().find(|replica| !replica.container.env.iter().flatten().any(observes))
    {
        bail!("spot-expander still runs in {live}: {FIX}");
    }
    ensure!(!cluster.is_lease_held().await, "a server still renews the lease spot-expander: {FIX}");
    Ok(())
}

async fn clear_machines(cluster: &Cluster) -> anyhow::Result<()> {
    let mut marked = 0;
    for flavour in [Flavour::ClusterApi, Flavour::Gardener] {
        marked += Machines::new(flavour, cluster.clone(), &[], None)?
            .unmark_all(WritePermit::UNINSTALL)
            .await?;
    }
    writeln!(stdout(), "took our marks off {}", counted(marked, "Machine"))?;
    delete_roles(&cluster.writer(WritePermit::UNINSTALL), true).await
}

async fn delete_roles(cluster: &Writer, only_namespace: bool) -> anyhow::Result<()> {
    let done = match cluster.delete_roles(only_namespace).await {
        Err(error) if error.outcome == CallOutcome::Denied => {
            "left our roles, as we may not delete them: run this as an administrator".into()
        }
        deleted => format!("deleted {} of our roles, bindings and priority class", deleted?),
    };
    Ok(writeln!(stdout(), "{done}")?)
}
