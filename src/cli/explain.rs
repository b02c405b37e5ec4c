//! `spot-expander explain`.

use clap::Args;
use jiff::Timestamp;
use spot_expander_core::model::{TimestampExt, brief};
use spot_expander_core::pick::Basis;
use spot_expander_core::record::StoryLine;

use super::inspect::{Inspect, standby};
use super::layout::{ago, paragraphs, table, wrapped};
use crate::admin::decisions::{Decision, Decisions, RankedOption, Story};
use crate::admin::mode::{Activity, Names};

/// The rest are in `--json`.
const SHOWN: usize = 5;
const SHOWN_STEPS: usize = 30;
const LEGEND: &str = "* picked. BILL/H is for all the pending pods, if that option is taken and the others go \
    where they cost least. RISK is that the launch fails. VS PICK compares what the same pods cost, with what \
    that risk and lost machines add. ~ marks an estimate.";
const NEVER_ASKED: &str = "Cluster-autoscaler has not asked since this process started. If it has scaled up \
    since, check its --expander, --grpc-expander-url and --grpc-expander-cert.";
const PUBLISHING: &str =
    "We publish priorities, so cluster-autoscaler never asks us. `status` shows each group.";

#[derive(Debug, Args)]
pub struct Explain {
    /// Tell what happened to this pod, from cluster-autoscaler's first request to its node
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = object_name, conflicts_with = "node")]
    pod: Option<String>,

    /// Tell why this Node, or the machine of this name, was bought
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    node: Option<String>,

    /// Tell of the last week's failed launches, lost nodes and fallbacks, and of their pods
    #[arg(long, conflicts_with_all = ["pod", "node"])]
    incidents: bool,

    #[command(flatten)]
    server: Inspect,
}

impl Explain {
    pub async fn run(self) -> anyhow::Result<()> {
        let (route, unknown) = match (self.pod, self.node) {
            (Some(pod), _) => {
                let pod = pod.trim_start_matches("pod/");
                let why = "Check its name. It may also have found room at once, fit no group, or be older than the record";
                (format!("/v1/pods/{pod}"), format!("We have no record of a pod {pod}. {why}."))
            }
            (_, Some(node)) => {
                let node = node.trim_start_matches("node/");
                let why = "It may be older than the record, or no scale-up that we were asked about brought it";
                (format!("/v1/nodes/{node}"), format!("We know nothing of the node {node}. {why}."))
            }
            _ if self.incidents => ("/v1/incidents".into(), "The record has no incident.".into()),
            _ => return self.server.show("/v1/decisions", decisions).await,
        };
        let render = |Story { mode, names, steps, namespaces }, now| {
            let several =
                format!("{namespaces} namespaces have had such a pod: give NAMESPACE/NAME.");
            let unknown = if namespaces > 1 { &several } else { &unknown };
            let lines = steps.iter().flat_map(|line| step(line, &names, now)).collect();
            paragraphs([
                standby(&mode),
                if steps.is_empty() { wrapped("", unknown) } else { lines },
            ])
        };
        self.server.show(&route, render).await
    }
}

fn object_name(text: &str) -> Result<String, &'static str> {
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let text = text.trim();
    let is_valid = text.splitn(2, '/').all(is_name);
    is_valid.then(|| text.to_owned()).ok_or("write a name as kubectl shows it")
}

fn decisions(page: Decisions, now: Timestamp) -> Vec<String> {
    let Decisions { decisions, story: Story { mode, names, steps, .. } } = page;
    let standby = standby(&mode);
    let shown = &decisions[..decisions.len().min(SHOWN)];
    let since = shown.last().map(|oldest| oldest.at).filter(|_| decisions.len() > SHOWN);
    let steps = steps[steps.len().saturating_sub(SHOWN_STEPS)..]
        .iter()
        .filter(|line| Some(line.at) >= since)
        .map(|line| (line.at, step(line, &names, now)));
    let mut parts: Vec<_> = shown
        .iter()
        .map(|decision| (decision.at, explained(decision, &names, now)))
        .chain(steps)
        .collect();
    // Oldest first, so that the latest is next to the prompt.
    parts.sort_by_key(|(at, _)| *at);
    let closing = match mode.activity {
        _ if !shown.is_empty() => wrapped("", LEGEND),
        _ if !standby.is_empty() => Vec::new(),
        Activity::Publishing => wrapped("", PUBLISHING),
        _ => wrapped("", NEVER_ASKED),
    };
    paragraphs(
        [standby].into_iter().chain(parts.into_iter().map(|(_, lines)| lines)).chain([closing]),
    )
}

fn step(line: &StoryLine, names: &Names, now: Timestamp) -> Vec<String> {
    let repeats = match (line.times, line.last_at.after(line.at)) {
        (..=1, _) => String::new(),
        (times, span) if span.as_secs() == 0 => format!(" ({times} times)"),
        (times, span) => format!(" ({times} times in {})", brief(span)),
    };
    let text = names.in_text(&line.text) + &repeats;
    let reasons = line.reasons.iter().flat_map(|reason| wrapped("    ", &names.in_text(reason)));
    wrapped(&format!("{}: ", ago(line.at, now)), &text).into_iter().chain(reasons).collect()
}

fn explained(decision: &Decision, names: &Names, now: Timestamp) -> Vec<String> {
    let headline = decision.summary.split("; skipped").next().unwrap_or_default();
    let repeats = format!(" ({} times in a row)", decision.times);
    let text = names.in_text(headline) + if decision.times > 1 { &repeats } else { "" };
    let mut lines = wrapped(&format!("{}: ", ago(decision.at, now)), &text);
    if decision.hold.is_some() {
        return lines;
    }
    let raised = decision.raised.as_ref().map(|raised| {
        let verdict = if decision.agreed { "" } else { ", which was not our pick" };
        format!("cluster-autoscaler then raised {raised}{verdict}")
    });
    lines.extend(
        decision
            .margin
            .iter()
            .chain(&raised)
            .flat_map(|text| wrapped("    ", &names.in_text(text))),
    );
    let pick = decision.options.iter().find(|option| decision.picks.contains(&option.id));
    let header = ["GROUP", "", "TIER", "PODS", "NODES", "PRICE/H", "BILL/H", "RISK", "VS PICK"];
    let rows = decision.options.iter().map(|option| {
        let note = (option.reason != option.verdict).then(|| names.in_text(&option.reason));
        let row = row(option, names, decision.picks.contains(&option.id), pick);
        (row, note.into_iter().chain(option.notes.clone()).collect())
    });
    [lines, table(header, rows)].concat()
}

fn row(
    option: &RankedOption,
    names: &Names,
    picked: bool,
    pick: Option<&RankedOption>,
) -> [String; 9] {
    let about = if option.price_basis == Basis::Estimated { "~" } else { "" };
    let other = pick.filter(|pick| pick.id != option.id && pick.expected_cost > 0.0);
    [
        names.get(&option.id),
        if picked { "*" } else { "" }.into(),
        option.tier.to_string(),
        option.pods.to_string(),
        option.nodes.to_string(),
        format!("{about}{:.4}", option.price),
        format!("{about}{:.4}", option.bill),
        format!("{:.0}%", option.risk * 100.0),
        other
            .map(|pick| {
                format!("{:+.0}%", (option.expected_cost / pick.expected_cost - 1.0) * 100.0)
            })
            .unwrap_or_default(),
    ]
}
