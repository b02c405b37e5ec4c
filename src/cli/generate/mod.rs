//! `spot-expander generate`: Helm values or a patch that add us, observing, to the running
//! cluster-autoscaler. It only prints.

mod helm;
mod sidecar;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use kube::ResourceExt;
use serde_json::{Value, json};

use self::sidecar::Sidecar;
use crate::app::connect;
use crate::config::{self, KubectlFlags};
use crate::kube::Autoscaler;

/// The first with native sidecars.
const OLDEST_KUBERNETES: u32 = 29;

#[derive(Debug, Args)]
pub struct Generate {
    /// Our image, as you have pushed it
    #[arg(long)]
    image: String,

    /// Print Helm values, to be given after this file of your own. Without it, print a patch
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,

    #[command(flatten)]
    kubectl: KubectlFlags,
}

impl Generate {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = connect::as_kubectl(&self.kubectl, Arc::default()).await?;
        let found = cluster.find_autoscaler(self.kubectl.autoscaler_namespace.as_deref()).await;
        let autoscaler = found.context("can't look for cluster-autoscaler's Deployment")?;
        let autoscaler = autoscaler.context("no Deployment runs cluster-autoscaler: if your platform runs it for you, see docs/publishing.md")?;
        ensure!(
            !autoscaler.has_sidecar(),
            "it already has the sidecar: to upgrade, change the image in the file that you have"
        );
        ensure!(
            autoscaler.line.value("--grpc-expander-url").is_none(),
            "it already asks a gRPC expander, and can ask only one"
        );
        let version =
            cluster.client.apiserver_version().await.context("can't read the cluster's version")?;
        ensure!(
            version
                .minor
                .trim_end_matches('+')
                .parse()
                .is_ok_and(|minor: u32| minor >= OLDEST_KUBERNETES),
            "native sidecars need Kubernetes 1.{OLDEST_KUBERNETES}: use deploy/kustomize/sidecar-legacy"
        );

        let sidecar = Sidecar::beside(&autoscaler, &cluster, &self.image).await?;
        let (next, content) = match &self.values {
            Some(path) => {
                let theirs = config::read(path).and_then(|text| config::parse::<Value>(&text));
                let theirs =
                    theirs.map_err(|cause| anyhow!("can't use {}: {cause}", path.display()))?;
                helm::values(&autoscaler, sidecar, &theirs)?
            }
            None => patch(&autoscaler, &sidecar)?,
        };
        let name = autoscaler.deployment.name_any();
        writeln!(
            stdout(),
            "# Adds spot-expander to {name}. It only observes, until SPOT_EXPANDER_OBSERVE is \"false\"."
        )?;
        next.lines().try_for_each(|line| writeln!(stdout(), "# {line}"))?;
        Ok(write!(stdout(), "{}", serde_saphyr::to_string(&content)?)?)
    }
}

/// A strategic merge patch, and what to do with it.
fn patch(autoscaler: &Autoscaler, sidecar: &Sidecar) -> anyhow::Result<(String, Value)> {
    let (name, namespace) =
        (autoscaler.deployment.name_any(), autoscaler.deployment.namespace().unwrap_or_default());
    let container = &autoscaler.container;
    let mut words = container.command.iter().chain(&container.args).flatten();
    ensure!(
        !words.any(|word| word == "-c"),
        "its flags go through a shell, so add ours by hand: see docs/install.md"
    );
    // The last of a flag counts, so theirs all stay.
    let flags = sidecar.flags.iter().map(|(flag, value)| format!("--{flag}={value}"));
    let (key, theirs) = match (&container.args, &container.command) {
        (None, Some(command)) => ("command", command.clone()),
        (args, _) => ("args", args.clone().unwrap_or_default()),
    };
    let all: Vec<_> = theirs.into_iter().chain(flags).collect();
    let pod = json!({
        "initContainers": [sidecar.container],
        "containers": [{"name": container.name, key: all, "volumeMounts": sidecar.mounts}],
        "volumes": sidecar.volumes,
    });
    let metadata = json!({"name": name, "namespace": namespace});
    let patch = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": {"spec": pod}}});
    let mut next = format!(
        "Give this to Kustomize as a patch, or run: kubectl -n {namespace} patch deployment {name} --patch-file THIS\n\
         Also apply deploy/ledger/rbac.yaml, for the service account {}.",
        autoscaler.account()
    );
    if helm::chart(autoscaler).is_some() {
        next += "\nHelm manages this Deployment, and would undo the patch: give --values to get Helm values instead.";
    }
    Ok((next, patch))
}
