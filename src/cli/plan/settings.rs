//! The settings that `plan` goes by, and the config that it advises.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use spot_expander_core::model::{DrainReason, Inventory, escape_json};
use spot_expander_core::rebalance::PlanSummary;
use spot_expander_core::settings::{Hours, Settings, WriteMode};

use crate::cli::survey::Survey;
use crate::config;

/// Where every manifest of ours keeps the config.
const CONFIG_MAP: &str = "spot-expander";
const KEY: &str = "config.yaml";

/// Those of the installed sidecar, if there is one.
pub async fn running(
    Survey { cluster, autoscaler, .. }: &Survey,
) -> anyhow::Result<Option<Settings>> {
    let namespace = autoscaler.as_ref().and_then(|it| it.deployment.metadata.namespace.clone());
    let cluster = cluster.in_namespace(namespace.unwrap_or(cluster.namespace.clone()));
    let text = match cluster.config_file(CONFIG_MAP, KEY).await {
        Err(_) if !autoscaler.as_ref().is_some_and(crate::kube::Autoscaler::has_sidecar) => None,
        read => read.context("can't read the config that the sidecar runs with: give --config")?,
    };
    let name = format!("{KEY} of the config map {CONFIG_MAP}");
    Ok(text.map(|text| config::settings_in(Path::new(&name), Ok(text))).transpose()?)
}

/// What only has to wait its time would move all the same.
pub fn without_delays(settings: &Settings) -> Settings {
    let mut settings = Settings { writes: WriteMode::Observe, ..settings.clone() };
    let rebalance = &mut settings.rebalance;
    (rebalance.returns.after, rebalance.consolidate_after) = (Duration::ZERO, Duration::ZERO);
    (rebalance.dry_run, rebalance.hours) = (true, Hours::default());
    settings
}

/// With the drains that this `config` turns on.
pub fn assuming(given: &Settings, config: &str) -> anyhow::Result<Settings> {
    let added = config::settings_in(Path::new("that we advise"), Ok(config.into()))?.rebalance;
    let mut settings = given.clone();
    let rebalance = &mut settings.rebalance;
    (rebalance.returns.mode, rebalance.returns.groups) = (added.returns.mode, added.returns.groups);
    rebalance.consolidate_below = added.consolidate_below;
    Ok(settings)
}

/// It returns the on-demand nodes of the groups that these patterns match.
pub fn config(groups: &[String]) -> String {
    let mut text = "rebalance:\n  consolidateBelow: 50%\n".to_owned();
    if !groups.is_empty() {
        let groups = escape_json(&serde_json::json!(groups).to_string());
        writeln!(text, "  return:\n    mode: grace\n    groups: {groups}").ok();
    }
    text
}

/// It names the groups that have a node which `plan` would return, or says why it would not.
pub fn config_for(plan: &PlanSummary, inventory: &Inventory, survey: &Survey) -> String {
    let returns = plan.nodes.iter().filter(|(_, node)| node.reason == DrainReason::Return);
    let machines: Vec<_> =
        returns.filter_map(|(name, _)| inventory.nodes.get(name)?.instance.as_ref()).collect();
    let names: BTreeSet<_> = survey.store.read(|engine| {
        let groups = engine.state().groups().values().map(|tracked| &tracked.group);
        let groups = groups.filter(|group| machines.iter().any(|machine| group.lists(machine)));
        groups.map(|group| regex::escape(group.name()).replace(r"\-", "-")).collect()
    });
    config(&Vec::from_iter(names))
}
