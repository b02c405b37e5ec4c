//! Whether anything is wrong, in the few words that `status` opens with.

use std::time::Duration;

use jiff::Timestamp;
use spot_expander_core::engine::Engine;
use spot_expander_core::model::{TimestampExt, brief, counted};

use super::groups::Status;

/// Longer than a node usually takes to come. The alert has the same.
const LONG_WAIT: Duration = Duration::from_mins(3);
const LATELY: Duration = Duration::from_hours(1);

/// The gravest first.
pub fn troubles(status: &Status, engine: &Engine, now: Timestamp) -> Vec<String> {
    let (state, problems) = (engine.state(), &status.problems);
    // A pod that no group could ever host is no trouble of ours.
    let waiting = status.waiting.iter();
    let waiting = waiting.filter(|it| it.group.is_some() || state.autoscaler().never_asks);
    let longest = waiting.clone().map(|it| now.after(it.since)).max().unwrap_or_default();
    let waiting = if longest >= LONG_WAIT { waiting.map(|it| it.pods).sum() } else { 0 };
    let invalid = problems.iter().filter(|problem| problem.outcome == "invalid").count();
    let drains = status.plan.iter().flat_map(|plan| &plan.nodes);
    let blank =
        state.groups().iter().filter(|(id, it)| engine.infers(id) && it.group.launch.is_none());
    let counts = [
        (waiting, "pod", &*format!("waiting up to {}", brief(longest))),
        (invalid, "setting", "unusable"),
        (problems.len() - invalid, "call", "failing"),
        (blank.count(), "group", "to describe in nodeGroups"),
        (state.ledger().lost_since(now.minus(LATELY)), "node", "lost in the last hour"),
        (engine.picker(now).health().outages().count(), "group", "backed off"),
        (state.fallbacks().groups().len(), "fallback node", "on demand"),
        (drains.filter(|node| node.state == "given-up").count(), "drain", "given up"),
    ];
    let counts = counts.iter().filter(|(count, ..)| *count > 0);
    let counts = counts.map(|(count, noun, what)| format!("{} {what}", counted(*count, noun)));
    status.groups.is_empty().then(|| "no group read".into()).into_iter().chain(counts).collect()
}
