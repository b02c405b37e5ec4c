//! The sentences and rows that the terminal's report and the page share.

use std::time::Duration;

use spot_expander_core::model::{TimestampExt, brief, counted, sanitize};
use spot_expander_core::state::{Period, Tally, Usage, date_of};

use crate::admin::mode::Activity;
use crate::admin::report::Report;
use crate::cli::layout::{HOURS_A_MONTH, money};

pub const HEADER: [&str; 8] =
    ["GROUP", "NODE-HOURS", "SPOT", "COST", "ON DEMAND", "SAVED", "LOST", "OUTAGES"];
pub const MONTH_HEADER: [&str; 8] =
    ["MONTH", "COST", "SPOT SAVED", "OUR SHARE", "PICKS", "FAILOVERS", "RETURNS", "CONSOLIDATION"];
pub const LEGEND: &str = "ON DEMAND is what the same machines would have cost there. OUR SHARE is against the same \
    cluster without spot-expander. ~ marks a figure that rests on an estimated price. Amounts are in dollars at list \
    prices, after your overrides.";

fn seconds(seconds: f64) -> String {
    let seconds = if seconds < 3600.0 { seconds.round() } else { (seconds / 60.0).round() * 60.0 };
    brief(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.0}%", 100.0 * part / whole) } else { "-".into() }
}

pub fn marked(amount: f64, of: &Usage) -> String {
    format!("{}{}", if of.estimated { "~" } else { "" }, money(amount))
}

pub fn period(report: &Report) -> String {
    let [from, to] = [report.from, report.to].map(Option::unwrap_or_default);
    let missing = to.after(from).as_secs_f64() - report.covered_seconds;
    let gap = format!(
        " It leaves out {} in which we were not running, or could not read.",
        seconds(missing)
    );
    let [from, to] = [from, to].map(|at| at.strftime("%F %T"));
    format!(
        "This covers {}, from {from} to {to} UTC.{}",
        seconds(report.covered_seconds),
        if missing < 1.0 { "" } else { &gap }
    )
}

/// What a month would come to at the period's rate.
pub fn monthly(amount: f64, report: &Report) -> f64 {
    amount * HOURS_A_MONTH * 3600.0 / report.covered_seconds.max(1.0)
}

pub fn headline(report @ Report { total, .. }: &Report) -> Vec<String> {
    let (saved, ours) = (total.saved_by_spot(), total.saved_by.total());
    let fleet = format!(
        "The fleet cost {}, and would have cost {} on demand. Spot ran {} of its node-hours and saved {}, which is {} a month at this rate.",
        marked(total.cost, total),
        marked(total.on_demand_cost, total),
        percent(total.spot_node_hours, total.node_hours),
        percent(saved, total.on_demand_cost),
        marked(monthly(saved, report), total),
    );
    let idle = format!(
        "That saving leaves out {} of spot's work that idle commitments would have paid for.",
        marked(total.idle_commitments, total)
    );
    let own = format!(
        "Against the same cluster without it, spot-expander {} {}, which is {} a month.",
        if ours < 0.0 { "added" } else { "saved" },
        marked(ours.abs(), total),
        marked(monthly(ours.abs(), report), total),
    );
    [fleet].into_iter().chain((total.idle_commitments > 0.0).then_some(idle)).chain([own]).collect()
}

/// Such as `2026-11`, or `2026-09 to 2026-11` where the ledger can't tell those apart.
pub fn month_name(Period { from, to, .. }: &Period) -> String {
    // A month ends with the first entry of the next.
    let last = to.minus(Duration::from_hours(1)).max(*from);
    let [first, last] = [*from, last].map(|at| date_of(at).strftime("%Y-%m").to_string());
    if first == last { first } else { format!("{first} to {last}") }
}

pub fn month_rows(report: &Report) -> impl Iterator<Item = [String; 8]> {
    report.months.iter().map(|month @ Period { total, .. }| {
        let sums = [total.cost, total.saved_by_spot(), total.saved_by.total()].into_iter();
        let amounts = sums.chain(total.saved_by.each().map(|(_, amount)| amount));
        let mut cells = [month_name(month)].into_iter().chain(amounts.map(|it| marked(it, total)));
        std::array::from_fn(|_| cells.next().unwrap_or_default())
    })
}

pub fn rows(report: &Report) -> impl Iterator<Item = [String; 8]> {
    report.groups.iter().map(|group| &group.usage).chain([&report.total]).map(|usage| {
        let outages = format!("{:.0}, for {}", usage.outages, seconds(usage.outage_seconds));
        [
            sanitize(&usage.name),
            format!("{:.1}", usage.node_hours),
            percent(usage.spot_node_hours, usage.node_hours),
            marked(usage.cost, usage),
            marked(usage.on_demand_cost, usage),
            marked(usage.saved_by_spot(), usage),
            if usage.lost_nodes > 0.0 { format!("{:.0}", usage.lost_nodes) } else { String::new() },
            if usage.outage_seconds > 0.0 { outages } else { String::new() },
        ]
    })
}

pub fn reliability(Report { total, scale_ups, .. }: &Report) -> Vec<String> {
    let Tally {
        pods,
        pod_wait_seconds,
        longest_wait_seconds,
        failed_scale_ups,
        fallback_nodes,
        ..
    } = *scale_ups;
    let waits = format!(
        "{} waited for a node, for {} on average and {} at most.",
        counted(pods as usize, "pod"),
        seconds(pod_wait_seconds / pods.max(1.0)),
        seconds(longest_wait_seconds)
    );
    let failed = format!("{} of spot failed", counted(failed_scale_ups as usize, "scale-up"));
    let failures = if fallback_nodes > 0.0 {
        format!(
            "{failed}. Falling back took {}, at {} more than spot.",
            counted(fallback_nodes as usize, "on-demand node"),
            marked(total.fallback_extra_cost, total)
        )
    } else {
        format!("{failed}, and none fell back to on-demand.")
    };
    let has_failures = failed_scale_ups + fallback_nodes > 0.0;
    vec![
        if pods > 0.0 { waits } else { "No pod has waited for a node.".into() },
        match total.lost_nodes as usize {
            0 => "No spot node was lost.".into(),
            lost => format!("The cloud took {} back.", counted(lost, "spot node")),
        },
        if has_failures { failures } else { "No scale-up of spot failed.".into() },
    ]
}

/// Nothing, if we have never observed.
pub fn shadow(report @ Report { total, scale_ups, .. }: &Report) -> Vec<String> {
    let Tally { agreed, disagreed, avoidable_failures, .. } = *scale_ups;
    if agreed + disagreed == 0.0 {
        let is_observing = report.mode.activity == Activity::Observing;
        return Vec::from_iter(
            is_observing.then(|| "We are observing, and have yet to see a scale-up.".into()),
        );
    }
    let saving = total.shadow_saving - total.shadow_extra_cost;
    vec![
        format!(
            "While we observed, cluster-autoscaler raised our choice for its pods in {agreed:.0} of {} ({}).",
            counted((agreed + disagreed) as usize, "scale-up"),
            percent(agreed, agreed + disagreed)
        ),
        format!(
            "Had they launched, our picks would have cost {} {} so far, which is {} a month at this rate. They would have avoided {}.",
            marked(saving.abs(), total),
            if saving < 0.0 { "more" } else { "less" },
            marked(monthly(saving.abs(), report), total),
            counted(avoidable_failures as usize, "failed scale-up")
        ),
    ]
}
