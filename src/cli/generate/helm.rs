//! Values for the official chart. Helm merges maps but replaces lists, so ours begin with theirs.

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use spot_expander_core::model::sanitize;

use super::sidecar::Sidecar;
use crate::kube::Autoscaler;

/// The first that has `initContainers`.
const OLDEST: (u32, u32) = (9, 42);

/// Its version.
pub fn chart(autoscaler: &Autoscaler) -> Option<&str> {
    autoscaler.deployment.labels().get("helm.sh/chart")?.strip_prefix("cluster-autoscaler-")
}

/// With what to do with them.
pub fn values(
    autoscaler: &Autoscaler,
    sidecar: Sidecar,
    theirs: &Value,
) -> anyhow::Result<(String, Value)> {
    let chart = chart(autoscaler).map(sanitize).context(
        "the official chart did not make this Deployment: leave --values out, to get a patch",
    )?;
    let mut numbers = chart.split('.').map(|number| number.parse().unwrap_or(0));
    ensure!(
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST,
        "chart {chart} renders no sidecar, and cluster-autoscaler would then exit: upgrade to {}.{}.0 or later first",
        OLDEST.0,
        OLDEST.1
    );
    let list = |key: &str| theirs[key].as_array().cloned().unwrap_or_default();
    let mut running = autoscaler.pod.init_containers.iter().flatten();
    if let Some(lost) =
        running.find(|one| list("initContainers").iter().all(|their| their["name"] != one.name))
    {
        bail!(
            "--values lacks the init container {}: give the output of `helm get values`",
            sanitize(&lost.name)
        );
    }
    let after = |key, ours: Vec<Value>| [list(key), ours].concat();
    let Sidecar { container, volumes, mounts, mut flags, objects } = sidecar;
    let mut values = json!({
        "initContainers": after("initContainers", vec![container]),
        "extraVolumes": after("extraVolumes", volumes),
        "extraVolumeMounts": after("extraVolumeMounts", mounts),
        "extraObjects": after("extraObjects", objects),
    });
    // The chart grants and creates what the priority expander needs only if `extraArgs` names it.
    let is_chain = |flag: &Value| flag.as_str().is_some_and(|flag| flag.starts_with("--expander"));
    if list("customArgs").iter().any(is_chain) {
        let chain = flags.remove("expander").unwrap_or_default();
        values["customArgs"] =
            after("customArgs", vec![format!("--expander={chain}").into()]).into();
    } else {
        ensure!(
            autoscaler.line.value("--expander") == theirs["extraArgs"]["expander"].as_str(),
            "--values lacks the --expander that it runs with: give the output of `helm get values`"
        );
    }
    values["extraArgs"] = json!(flags);

    let release =
        autoscaler.deployment.labels().get("app.kubernetes.io/instance").map(|name| sanitize(name));
    let next = format!(
        "Give it after your own values, whose lists it repeats:\n  helm upgrade {} autoscaler/cluster-autoscaler -n {} --version {chart} -f YOURS -f THIS",
        release.unwrap_or("RELEASE".into()),
        autoscaler.deployment.namespace().unwrap_or_default()
    );
    Ok((next, values))
}
