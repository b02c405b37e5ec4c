//! `spot-expander status`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use spot_expander_core::model::{TimestampExt, brief, sanitize};
use spot_expander_core::pick::{Basis, CommitmentUse};
use spot_expander_core::rebalance::Floor;
use spot_expander_core::settings::HandoverMode;

use super::layout::{ago, paragraphs, table, wrapped};
use crate::admin::groups::{Group, Handover, Status};
use crate::admin::mode::{Activity, Mode, Names};
use crate::admin::nodes::Plan;
use crate::admin::waiting::Waiting;
use crate::telemetry::Problem;

pub const ROUTE: &str = "/v1/groups";

pub fn render(status: Status, now: Timestamp) -> Vec<String> {
    let Status {
        troubles,
        mode,
        names,
        unmatched_selectors,
        groups,
        waiting,
        problems,
        commitments,
        handover,
        plan,
    } = status;
    let verdict = match &troubles[..] {
        [] => "Nothing is wrong.".into(),
        troubles => format!("Needs attention: {}.", sanitize(&troubles.join(", "))),
    };
    let planned = plan.iter().flat_map(|plan| [drains(plan), floors(&plan.decay)]);
    let unmatched = unmatched_selectors.iter().flat_map(|text| wrapped("warning: ", text));
    let problems = problems.iter().map(|found| problem(found, &mode));
    let opening = [
        vec![verdict],
        opening(&mode, &handover),
        group_table(&groups, &names, now),
        waits(&waiting, &names, now),
        prepaid(&commitments),
    ];
    let closing = [unmatched.collect(), writes(&handover, &groups, &names)];
    paragraphs(opening.into_iter().chain(planned).chain(problems).chain(closing))
}

fn opening(mode: &Mode, handover: &Handover) -> Vec<String> {
    let activity = match mode.activity {
        Activity::Picking => "picking",
        Activity::Publishing => "publishing priorities",
        Activity::Observing => "observing, so cluster-autoscaler's next expander chooses",
        Activity::Unconfigured => "not picking, as our settings can't be used",
    };
    let handover = match handover.mode {
        HandoverMode::Off => "off",
        HandoverMode::DryRun => "a dry run",
        HandoverMode::On => "on",
    };
    let leader = match (&mode.leader, mode.leads) {
        (Some(leader), _) => {
            &format!("the pod {leader}; this replica is a standby, and is not asked")
        }
        (None, Some(_)) => "in this pod",
        (None, None) => "no election is known",
    };
    let config = if mode.config_valid { "valid" } else { "invalid; see below" };
    let rows = [
        ("Mode:      ", activity),
        ("Hand-over: ", handover),
        ("Leader:    ", leader),
        ("Config:    ", config),
    ];
    rows.into_iter().flat_map(|(label, text)| wrapped(label, text)).collect()
}

pub fn problem(problem: &Problem, mode: &Mode) -> Vec<String> {
    let is_unconfigured = mode.activity == Activity::Unconfigured;
    let heading = match (problem.action.as_str(), is_unconfigured) {
        ("file", true) => "The config file is invalid, so we are not picking:",
        ("file", false) => "The config file is invalid, so the last good settings hold:",
        _ => &format!("{} {}:", problem.outcome, problem.action),
    };
    [wrapped("", heading), wrapped("    ", &problem.message)].concat()
}

fn writes(handover: &Handover, groups: &[Group], names: &Names) -> Vec<String> {
    let dry_run = match handover.mode {
        HandoverMode::Off => return Vec::new(),
        HandoverMode::DryRun => "dry run: ",
        HandoverMode::On => "",
    };
    let mut left_out = BTreeMap::<_, Vec<_>>::new();
    for group in groups.iter().filter(|_| handover.rule == Handover::LAUNCHES) {
        if let Some(obstacle) = &group.launch_obstacle {
            left_out.entry(obstacle).or_default().push(names.get(&group.id));
        }
    }
    let left_out = left_out
        .into_iter()
        .map(|(obstacle, groups)| format!("but not in {}: {obstacle}", groups.join(", ")));
    let lines = std::iter::once(format!("{dry_run}{}", handover.reason)).chain(left_out);
    lines.flat_map(|line| wrapped("", &line)).collect()
}

pub fn group_table(groups: &[Group], names: &Names, now: Timestamp) -> Vec<String> {
    if groups.is_empty() {
        return vec!["No group has been read yet.".into()];
    }
    let header = ["GROUP", "PURCHASE", "NODES", "PRICE/H", "PRICED", "VERDICT", "FOR UP TO"];
    let notes = |group| notes(group, now).iter().map(|note| names.in_text(note)).collect();
    table(header, groups.iter().map(|group| (row(group, names, now), notes(group))))
}

fn notes(group: &Group, now: Timestamp) -> Vec<String> {
    let reason = (group.reason != group.verdict).then(|| group.reason.clone());
    let failure = group.last_failure.as_ref();
    let failure = failure.map(|last| format!("failed {}: {}", ago(last.at, now), last.message));
    reason.into_iter().chain(group.ignored_tags.clone()).chain(failure).collect()
}

fn row(group: &Group, names: &Names, now: Timestamp) -> [String; 7] {
    [
        names.get(&group.id),
        group.purchase.clone().unwrap_or("?".into()),
        format!("{}/{}", group.live, group.desired),
        group.price.map_or("?".into(), |price| format!("{price:.4}")),
        match (group.price_basis, group.price_read_at) {
            (Basis::Quoted, Some(at)) => ago(at, now),
            (Basis::Configured, _) => "by config".into(),
            _ => "no quote".into(),
        },
        group.verdict.clone(),
        match group.backoff_until {
            Some(_) if group.verdict == "stuck" => "its reset".into(),
            until => until.map(|until| brief(until.after(now))).unwrap_or_default(),
        },
    ]
}

fn waits(waiting: &[Waiting], names: &Names, now: Timestamp) -> Vec<String> {
    let rows = waiting.iter().map(|Waiting { group, pods, since, pod }| {
        let group = group.as_ref().map_or("(not asked)".into(), |group| names.get(group));
        let pod = pod.clone().unwrap_or_default();
        ([group, pods.to_string(), brief(now.after(*since)), pod], Vec::new())
    });
    table(["WAITING FOR", "PODS", "LONGEST", "THAT POD"], rows)
}

fn prepaid(commitments: &[CommitmentUse]) -> Vec<String> {
    let rows = commitments.iter().map(|commitment| {
        let amounts = [commitment.amount, commitment.used, commitment.amount - commitment.used];
        let [amount, used, idle] =
            amounts.map(|amount| ((amount * 1000.0).round() / 1000.0).abs().to_string());
        let note = commitment.groups.is_empty().then(|| "it covers no on-demand group".into());
        (
            [commitment.name.clone(), commitment.unit.to_string(), amount, used, idle],
            Vec::from_iter(note),
        )
    });
    table(["COMMITMENT", "IN", "AMOUNT", "USED", "IDLE"], rows)
}

fn drains(plan: &Plan) -> Vec<String> {
    let rows = plan.nodes.iter().map(|node| {
        let saving = node.saving_per_hour.map(|saving| format!("{saving:.4}")).unwrap_or_default();
        let (name, reason) = (node.name.to_string(), node.reason.to_string());
        let note =
            matches!((node.state.as_str(), node.pods), ("stays" | "given-up", _) | ("evicting", 0))
                .then(|| node.detail.clone());
        ([name, reason, node.state.clone(), node.pods.to_string(), saving], Vec::from_iter(note))
    });
    let mut lines = table(["NODE", "REASON", "STATE", "PODS", "SAVES/H"], rows);
    if plan.empty_dir_saving_per_hour > 0.0 {
        lines.push(format!(
            "Setting rebalance.moveEmptyDir would save {:.4} an hour more.",
            plan.empty_dir_saving_per_hour
        ));
    }
    if plan.dry_run && !plan.nodes.is_empty() {
        lines.push("This is a dry run: these are the drains that would begin.".into());
    }
    lines.extend(
        plan.paused.iter().flat_map(|why| wrapped("", &format!("Drains are paused, as {why}."))),
    );
    if plan.standby && !plan.nodes.is_empty() {
        lines.push("Another replica holds the lease, and carries these drains out.".into());
    }
    lines
}

fn floors(floors: &[Floor]) -> Vec<String> {
    let rows = floors.iter().map(|set| {
        let row = [
            set.name.clone(),
            set.dimension.to_string(),
            format!("{:.1}", set.demand),
            format!("{:.1}", set.floor),
            format!("{}{}", set.held.len(), if set.dry_run { " (dry run)" } else { "" }),
            format!("{:.4}", set.held_cost_per_hour),
        ];
        let held: Vec<_> = set.held.iter().map(ToString::to_string).collect();
        (
            row,
            (!held.is_empty())
                .then(|| held.join(", "))
                .into_iter()
                .chain(set.swap.clone())
                .collect(),
        )
    });
    table(["DECAY", "IN", "DEMAND", "FLOOR", "HELD", "COST/H"], rows)
}
