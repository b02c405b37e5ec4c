//! `spot-expander simulate`.

use std::fs;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use spot_expander_core::model::counted;
use spot_expander_core::sim::{Policy, Scenario, Summary, replay};
use strum::{EnumMessage, VariantArray};

use super::inspect::{table, wrapped};
use super::plot;
use crate::config;
use crate::config::{scenario, traces};

const HEADER: [&str; 11] = [
    "POLICY",
    "FAILOVER P50",
    "P95",
    "WAIT MEAN",
    "P95",
    "PENDING",
    "LOSS",
    "COST",
    "SPOT",
    "NODES",
    "FAILED",
];
const LEGEND: &str = "FAILOVER runs from a scale-up's first resize to the first that can launch. WAIT is a pod's time \
    without a node, and PENDING the sum of those times. LOSS is the largest share of running pods that was interrupted \
    within five minutes. SPOT is the share of node hours. NODES counts those launched, and FAILED the resizes that fell short.";
const MADE_UP: &str = "This is the built-in scenario, whose prices and outages are made up.";

#[derive(Debug, Args)]
pub struct Simulate {
    /// A YAML file of groups, prices, outages and demand [default: a built-in one]
    #[arg(conflicts_with = "traces")]
    scenario: Option<PathBuf>,

    /// A folder of spot availability traces, one JSON file per zone and type
    #[arg(long, value_name = "DIR")]
    traces: Option<PathBuf>,

    /// Our policies' settings, as for `serve`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Only these, separated by commas [default: all but `return` and `decay`, unless the config turns those on]
    #[arg(long, value_delimiter = ',', value_parser = policies())]
    policy: Vec<Policy>,

    /// The same seed gives the same result
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Also draw the run
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    /// Print a list with one object per policy
    #[arg(long)]
    json: bool,
}

impl Simulate {
    pub fn run(self) -> anyhow::Result<()> {
        let settings = config::load(self.config.as_deref())?;
        let (scenario, assumed) = match (&self.traces, &self.scenario) {
            (Some(dir), _) => {
                traces::load(dir, self.seed).map(|(all, assumed)| (all, Some(assumed)))?
            }
            (None, file) => {
                (scenario::load(file.as_deref())?, file.is_none().then(|| MADE_UP.into()))
            }
        };
        let policies =
            if self.policy.is_empty() { &Policy::usual(&settings) } else { &self.policy };

        // It draws only on a terminal.
        let length: Duration = scenario.sites.iter().map(|site| site.duration).sum();
        let bar = ProgressBar::new(length.as_secs() * policies.len() as u64)
            .with_style(ProgressStyle::with_template("{msg:15} {bar:50} {percent}%")?);
        let (mut summaries, mut first_sites) = (Vec::new(), Vec::new());
        for &policy in policies {
            bar.set_message(policy.to_string());
            let records = replay(&scenario, policy, &settings, self.seed, &mut |time| {
                bar.inc(time.as_secs());
            });
            summaries.push(Summary::of(policy, &records));
            first_sites.extend(records.into_iter().next());
        }
        bar.finish_and_clear();

        let text = if self.json {
            serde_json::to_string_pretty(&summaries)?
        } else {
            report(&scenario, assumed.as_deref(), &summaries).join("\n")
        };
        let printed = writeln!(stdout(), "{text}");
        if let Some((path, site)) = self.plot.as_ref().zip(scenario.sites.first()) {
            let picture = plot::draw(site, &summaries, &first_sites)?;
            fs::write(path, picture).with_context(|| format!("can't write {}", path.display()))?;
        }
        Ok(printed?)
    }
}

fn report(scenario: &Scenario, assumed: Option<&str>, summaries: &[Summary]) -> Vec<String> {
    let sites = scenario.sites.iter().map(|site| {
        let days = site.duration.as_secs_f64() / 86_400.0;
        format!("{} ({}, {days:.1} days)", site.name, counted(site.groups.len(), "group"))
    });
    let sites = sites.collect::<Vec<_>>().join(", ");
    let model = format!("a model of cluster-autoscaler 1.{}", scenario.release.0);
    let mut lines = wrapped("", &format!("Simulated {sites}, under {model}."));
    lines.extend(assumed.into_iter().flat_map(|assumed| wrapped("", assumed)));

    let rows = summaries.iter().map(|summary| (row(summary), Vec::new()));
    let handover = summaries.iter().find(|one| one.policy == Policy::Handover);
    let trades = summaries.iter().filter_map(|one| trade(one, handover?));
    let trades = trades.flat_map(|text| wrapped("", &text)).collect();
    let mut parts = vec![lines, table(HEADER, rows), trades, wrapped("", LEGEND)];
    parts.retain(|part| !part.is_empty());
    parts.join(&String::new())
}

/// What an opt-in feature gains and costs.
fn trade(with: &Summary, without: &Summary) -> Option<String> {
    let extra = with.cost - without.cost;
    let share = 100.0 * extra / without.cost.max(f64::MIN_POSITIVE);
    match with.policy {
        Policy::Return => Some(format!(
            "Against handover, return saves {:.2} ({:.1}%) for {}. It loses {} to interruptions, and handover {}.",
            0.0 - extra,
            0.0 - share,
            counted(with.evictions, "eviction"),
            counted(with.interrupted_pods, "pod"),
            without.interrupted_pods,
        )),
        Policy::Decay => Some(format!(
            "Against handover, decay avoids {} of {} launches for an extra cost of {extra:.2} ({share:.1}%).",
            i64::from(without.nodes_launched) - i64::from(with.nodes_launched),
            without.nodes_launched,
        )),
        _ => None,
    }
}

fn row(summary: &Summary) -> [String; 11] {
    let seconds = |seconds: f64| format!("{seconds:.0}s");
    [
        summary.policy.to_string(),
        seconds(summary.p50_failover_s),
        seconds(summary.p95_failover_s),
        seconds(summary.mean_wait_s),
        seconds(summary.p95_wait_s),
        format!("{:.0}h", summary.pending_pod_hours),
        format!("{:.0}%", summary.worst_five_minute_loss * 100.0),
        format!("{:.2}", summary.cost),
        format!("{:.1}%", summary.spot_share * 100.0),
        summary.nodes_launched.to_string(),
        summary.failed_launches.to_string(),
    ]
}

fn policies() -> impl TypedValueParser<Value = Policy> {
    let value = |policy: &Policy| {
        PossibleValue::new(<&str>::from(policy))
            .help(policy.get_documentation().unwrap_or_default())
    };
    PossibleValuesParser::new(Policy::VARIANTS.iter().map(value))
        .try_map(|name| serde_json::from_value::<Policy>(name.into()))
}
