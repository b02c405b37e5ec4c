//! `spot-expander plan`.

mod imagined;
mod settings;

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::Args;
use serde::Serialize;
use spot_expander_core::model::{InstanceType, Inventory, Zone, counted, escape_json};
use spot_expander_core::pick::hourly_usage;
use spot_expander_core::rebalance::{self, GroupSnapshot, Peaks, PlanSummary};
use spot_expander_core::settings::Settings;
use spot_expander_core::state::Usage;

use super::layout::{HOURS_A_MONTH, money, paragraphs, print, table, wrapped};
use super::status;
use super::survey::{Survey, SurveyFlags};
use crate::admin::groups::{self, Status};
use crate::admin::nodes::Node;
use crate::clock;
use crate::controllers::nodes;
use crate::kube::{ClusterCache, Freshness};
use crate::{config, timeouts};

#[derive(Debug, Args)]
pub struct Plan {
    /// Plan with these settings, as for `serve` [default: those that the sidecar runs with, if any]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Print what `status --json` would, and the monthly figures
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    survey: SurveyFlags,
}

#[derive(Serialize)]
struct Page {
    #[serde(flatten)]
    status: Status,
    monthly: Monthly,
    missing_group: Option<MissingGroup>,
    /// What to add to the config for that saving, if it turns no drain on.
    config: Option<String>,
}

/// The spot group that would save most, beyond the drains.
#[derive(Serialize)]
struct MissingGroup {
    instance_type: InstanceType,
    zones: BTreeSet<Zone>,
    nodes: usize,
    monthly_saving: f64,
}

#[derive(Serialize)]
struct Monthly {
    cost: f64,
    on_demand_cost: f64,
    saving: f64,
    /// What `rebalance.moveEmptyDir` would add to that.
    empty_dir_saving: f64,
    estimated: bool,
}

impl Plan {
    pub async fn run(self) -> anyhow::Result<()> {
        let given = self.config.as_deref().map(|path| config::load(Some(path))).transpose()?;
        let survey = Box::pin(self.survey.read(given.clone().unwrap_or_default())).await?;
        let running = match given {
            Some(_) => None,
            None => settings::running(&survey).await?,
        };
        let is_running = running.is_some();
        let given = given.or(running).unwrap_or_default();
        let inventory = inventory(&survey).await?;
        let plan_with = |settings: &Settings| {
            survey.store.update(|engine| engine.configure(settings::without_delays(settings)));
            page(&survey, &inventory)
        };
        let (mut page, planned) = if given.rebalance.drains() {
            plan_with(&given)
        } else {
            // The figures are those of the very text that we print.
            let (_, widest) =
                plan_with(&settings::assuming(&given, &settings::config(&[".*".into()]))?);
            let config = settings::config_for(&widest, &inventory, &survey);
            let (page, planned) = plan_with(&settings::assuming(&given, &config)?);
            (Page { config: Some(config).filter(|_| page.monthly.saving > 0.0), ..page }, planned)
        };
        page.missing_group = missing_group(&survey, &inventory, &planned).await;
        page.status.problems = survey.store.health.problems();
        if self.json {
            return Ok(writeln!(stdout(), "{}", escape_json(&serde_json::to_string(&page)?))?);
        }
        Ok(print(&render(&page, is_running))?)
    }
}

async fn inventory(Survey { cluster, store, .. }: &Survey) -> anyhow::Result<Inventory> {
    tokio::spawn(nodes::run(cluster.clone(), Arc::clone(store)));
    let (mut cache, began) = (ClusterCache::new(cluster), Instant::now());
    while cache.follow(Duration::from_millis(200)).await < Freshness::Current
        || cache.inventory.lacks_workloads
        || cache.inventory.lacks_quotas
    {
        let problems = store.health.problems();
        if let Some(problem) =
            problems.iter().find(|problem| problem.action.ends_with(":list,watch"))
        {
            bail!(
                "can't read the cluster, as {} was {}: {}",
                problem.action,
                problem.outcome,
                problem.message
            );
        } else if began.elapsed() > timeouts::WHOLE_CLUSTER {
            bail!("the cluster's nodes and pods could not be listed in time");
        }
    }
    Ok(cache.inventory)
}

fn page(Survey { store, .. }: &Survey, inventory: &Inventory) -> (Page, PlanSummary) {
    let (now, problems) = (clock::now(), store.health.problems());
    let (status, hourly, planned) = store.update(|engine| {
        let groups = GroupSnapshot::of(engine.picker(now));
        let plan = rebalance::plan(inventory, &groups, Some(&Peaks::new()), engine.settings(), now);
        engine.planned(plan.summary.clone(), false, now);
        let hourly = hourly_usage(engine.picker(now));
        (groups::view(engine, problems, now), hourly.values().sum::<Usage>(), plan.summary)
    });
    let saving =
        nodes_of(&status).filter(|node| moves(node)).filter_map(|node| node.saving_per_hour);
    let monthly = Monthly {
        cost: hourly.cost * HOURS_A_MONTH,
        on_demand_cost: hourly.on_demand_cost * HOURS_A_MONTH,
        saving: saving.fold(0.0, |sum, hourly| sum + hourly) * HOURS_A_MONTH,
        empty_dir_saving: status.plan.as_ref().map_or(0.0, |plan| plan.empty_dir_saving_per_hour)
            * HOURS_A_MONTH,
        estimated: hourly.estimated,
    };
    (Page { status, monthly, missing_group: None, config: None }, planned)
}

async fn missing_group(
    survey: &Survey,
    inventory: &Inventory,
    planned: &PlanSummary,
) -> Option<MissingGroup> {
    let (imagined, now) = (imagined::add(survey).await, clock::now());
    let rebalance::MissingGroup { instance_type, zones, nodes, saving } =
        survey.store.read(|engine| {
            let groups = GroupSnapshot::of(engine.picker(now));
            rebalance::missing_group(inventory, &groups, &imagined, planned, engine.settings(), now)
        })?;
    Some(MissingGroup { instance_type, zones, nodes, monthly_saving: saving * HOURS_A_MONTH })
}

fn nodes_of(status: &Status) -> impl Iterator<Item = &Node> {
    status.plan.iter().flat_map(|plan| &plan.nodes)
}

fn moves(node: &Node) -> bool {
    !["stays", "given-up"].contains(&node.state.as_str())
}

fn render(Page { status, monthly, missing_group, config }: &Page, is_running: bool) -> Vec<String> {
    let about =
        |amount| format!("{}{}", if monthly.estimated { "about " } else { "" }, money(amount));
    let rows = nodes_of(status).map(|node| {
        let saving = node
            .saving_per_hour
            .filter(|_| moves(node))
            .map(|saving| money(saving * HOURS_A_MONTH));
        let verb = if moves(node) { node.reason.to_string() } else { "stay".into() };
        let gives_way = node.replacement.as_ref().map(|new| format!("it gives way to {new}"));
        let why = if moves(node) { gives_way } else { Some(node.detail.clone()) };
        let why = why.map(|text| status.names.in_text(&text));
        (
            [node.name.to_string(), verb, node.pods.to_string(), saving.unwrap_or_default()],
            Vec::from_iter(why),
        )
    });
    let moved = counted(nodes_of(status).filter(|node| moves(node)).count(), "node");
    let sentences = [
        Some(format!(
            "The fleet costs {} a month, and would cost {} on demand.",
            about(monthly.cost),
            about(monthly.on_demand_cost)
        )),
        Some(format!("Draining {moved} would save {} a month.", about(monthly.saving))),
        (monthly.empty_dir_saving > 0.0).then(|| {
            format!(
                "Setting rebalance.moveEmptyDir would save {} more.",
                about(monthly.empty_dir_saving)
            )
        }),
        missing_group.as_ref().map(|missing| {
            let zones: Vec<_> = missing.zones.iter().map(ToString::to_string).collect();
            format!(
                "The node group that you lack most is spot {} in {}. On it, the pods of {} would cost a further {} a month less.",
                missing.instance_type,
                zones.join(", "),
                counted(missing.nodes, "node"),
                about(missing.monthly_saving)
            )
        }),
        is_running.then(|| "This goes by the config that the sidecar runs with.".into()),
        Some("Nothing was changed.".into()),
        config.as_ref().map(|_| "To earn that saving, leave shadow and add this to the config:".into()),
    ];
    let parts = [
        status::group_table(&status.groups, &status.names, clock::now()),
        table(["NODE", "WOULD", "PODS", "SAVES/MONTH"], rows),
        status.problems.iter().flat_map(|problem| status::problem(problem, &status.mode)).collect(),
        status.unmatched_selectors.iter().flat_map(|text| wrapped("warning: ", text)).collect(),
        sentences.iter().flatten().flat_map(|text| wrapped("", text)).collect(),
        config.iter().flat_map(|text| text.lines()).map(Into::into).collect(),
    ];
    paragraphs(parts)
}
