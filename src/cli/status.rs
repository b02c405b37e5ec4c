//! `spot-expander status`.

use jiff::Timestamp;
use spot_expander_core::model::{TimestampExt, brief};
use spot_expander_core::pick::{Basis, CommitmentUse};
use spot_expander_core::rebalance::Floor;
use spot_expander_core::settings::HandoverMode;

use super::inspect::{ago, table, wrapped};
use crate::admin::groups::{Group, Handover, Status};
use crate::admin::nodes::Plan;

pub const ROUTE: &str = "/v1/groups";

pub fn render(status: Status, now: Timestamp) -> Vec<String> {
    let Status { groups, problems, commitments, handover, plan } = status;
    let header = ["GROUP", "PURCHASE", "NODES", "PRICE/H", "PRICED", "VERDICT", "FOR UP TO"];
    let mut lines = table(header, groups.iter().map(|group| (row(group, now), notes(group, now))));
    if groups.is_empty() {
        lines = vec!["No group has been read yet.".into()];
    }
    let planned = plan.iter().flat_map(|plan| [drains(plan), floors(&plan.decay)]);
    for part in [prepaid(&commitments)].into_iter().chain(planned) {
        lines.extend(part.first().map(|_| String::new()).into_iter().chain(part));
    }
    for problem in problems {
        lines.push(String::new());
        lines.extend(wrapped("", &format!("{} {}:", problem.outcome, problem.action)));
        lines.extend(wrapped("    ", &problem.message));
    }
    if handover.mode != HandoverMode::Off {
        lines.push(String::new());
        let dry_run = if handover.mode == HandoverMode::DryRun { "dry run: " } else { "" };
        lines.extend(wrapped("", &format!("{dry_run}{}", handover.reason)));
    }
    if handover.mode != HandoverMode::Off && handover.rule != Handover::WITHDRAWS {
        let by_size = groups.iter().filter(|group| !group.launches_directly);
        let by_size: Vec<_> = by_size.map(|group| group.id.to_string()).collect();
        lines.extend(wrapped(
            "",
            &match by_size.len() {
                0 => "it launches every group's machines directly, if zones stay even".into(),
                count if count == groups.len() => "it sets every group's size".into(),
                _ => format!(
                    "it sets the size of {}, and launches the others' machines directly, if zones stay even",
                    by_size.join(", ")
                ),
            },
        ));
    }
    lines
}

fn notes(group: &Group, now: Timestamp) -> Vec<String> {
    let reason = (group.reason != group.verdict).then(|| group.reason.clone());
    let failure = group.last_failure.as_ref();
    let failure = failure.map(|last| format!("failed {}: {}", ago(last.at, now), last.message));
    reason.into_iter().chain(group.ignored_tags.clone()).chain(failure).collect()
}

fn row(group: &Group, now: Timestamp) -> [String; 7] {
    [
        group.id.to_string(),
        group.purchase.clone().unwrap_or("?".into()),
        format!("{}/{}", group.live, group.desired),
        group.price.map_or("?".into(), |price| format!("{price:.4}")),
        match (group.price_basis, group.price_read_at) {
            (Basis::Quoted, Some(at)) => ago(at, now),
            (Basis::Configured, _) => "by config".into(),
            _ => "no quote".into(),
        },
        group.verdict.clone(),
        group.backoff_until.map(|until| brief(until.after(now))).unwrap_or_default(),
    ]
}

fn prepaid(commitments: &[CommitmentUse]) -> Vec<String> {
    let rows = commitments.iter().map(|one| {
        let amounts = [one.amount, one.used, one.amount - one.used];
        let [amount, used, idle] =
            amounts.map(|amount| ((amount * 1000.0).round() / 1000.0).abs().to_string());
        let note = one.groups.is_empty().then(|| "it covers no on-demand group".into());
        ([one.name.clone(), one.unit.to_string(), amount, used, idle], Vec::from_iter(note))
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
    if plan.standby {
        lines.push("This process does not hold the lease, so it changes no node.".into());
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
