//! `spot-expander explain`.

use jiff::Timestamp;
use spot_expander_core::pick::Basis;

use super::inspect::{ago, table, wrapped};
use crate::admin::decisions::{Decision, Decisions, RankedOption};

pub const ROUTE: &str = "/v1/decisions";
/// The rest are in `--json`.
const SHOWN: usize = 5;
const LEGEND: &str = "* picked. COST is the NODES that aren't prepaid × PRICE/H ÷ WORK, the vCPU equivalents \
    placed. RISK is that the launch fails. EXPECTED adds what that and lost machines cost. ~ marks an estimate.";

pub fn render(page: Decisions, now: Timestamp) -> Vec<String> {
    let Decisions { decisions } = page;
    if decisions.is_empty() {
        return wrapped(
            "",
            "Cluster-autoscaler has not asked since this process started. If it has scaled up since, \
             check its --expander, --grpc-expander-url and --grpc-expander-cert.",
        );
    }
    // Oldest first, so that the latest is next to the prompt.
    let shown = decisions.iter().take(SHOWN).rev().flat_map(|decision| explained(decision, now));
    shown.chain(wrapped("", LEGEND)).collect()
}

fn explained(decision: &Decision, now: Timestamp) -> Vec<String> {
    let headline = decision.summary.split("; skipped").next().unwrap_or_default();
    let mut lines = wrapped("", &format!("{}: {headline}", ago(decision.at, now)));
    if let Some(raised) = &decision.raised {
        let verdict = if decision.picks.contains(raised) { "" } else { ", which was not our pick" };
        lines.extend(wrapped("", &format!("cluster-autoscaler then raised {raised}{verdict}")));
    }
    let header = ["GROUP", "", "TIER", "NODES", "PRICE/H", "WORK", "COST", "RISK", "EXPECTED"];
    let rows = decision.options.iter().map(|option| {
        let note = (option.reason != option.verdict).then(|| option.reason.clone());
        (
            row(option, decision.picks.contains(&option.id)),
            note.into_iter().chain(option.terms.notes.clone()).collect(),
        )
    });
    lines.extend(table(header, rows));
    lines.push(String::new());
    lines
}

fn row(option: &RankedOption, picked: bool) -> [String; 9] {
    let about = if option.price_basis == Basis::Estimated { "~" } else { "" };
    [
        option.id.to_string(),
        if picked { "*" } else { "" }.into(),
        option.tier.to_string(),
        option.nodes.to_string(),
        format!("{about}{:.4}", option.price),
        format!("{:.2}", option.work),
        format!(
            "{:.5}",
            option.terms.cost.unwrap_or(f64::from(option.nodes) * option.price / option.work)
        ),
        format!("{:.0}%", option.risk * 100.0),
        format!("{:.5}", option.expected_cost),
    ]
}
