//! `spot-expander report`.

pub mod page;
mod since;
mod wording;

use std::io::stdout;
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use jiff::civil::Date;
use spot_expander_core::model::sanitize;
use spot_expander_core::state::{Cause, Usage};

use self::wording::{
    HEADER, LEGEND, MONTH_HEADER, headline, month_name, month_rows, period, reliability, rows,
    shadow,
};
use super::inspect::Inspect;
use super::layout::{paragraphs, print, table, wrapped};
use crate::admin::report::Report;
use crate::clock;

#[derive(Debug, Args)]
pub struct ReportFlags {
    #[command(flatten)]
    server: Inspect,

    /// Begin with this month or day in UTC, such as 2026-11 or 2026-11-15, or so many days ago, such as 30d
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| since::parse(text, clock::now()))]
    since: Option<Date>,

    /// Print one row for each group, or with --since for each month, and the total, as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    /// Also write one page with plots, which needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl ReportFlags {
    pub async fn run(self) -> anyhow::Result<()> {
        let route = self.since.map_or("/v1/report".into(), |since| format!("/v1/report/{since}"));
        let report: Report = self.server.page(&route).await?;
        if report.from.is_none() && (!self.server.json || self.html.is_some()) {
            match self.since {
                Some(since) => bail!("the ledger has nothing since {since}"),
                None => bail!(
                    "there is nothing to report until the groups have been read: see `status`"
                ),
            }
        }
        if let Some(path) = &self.html {
            std::fs::write(path, page::draw(&report)?)
                .with_context(|| format!("can't write {}", path.display()))?;
        }
        if self.server.json {
            return Ok(());
        }
        if self.csv {
            return csv(&report, self.since.is_some());
        }
        let sentences = |all: Vec<String>| all.iter().flat_map(|text| wrapped("", text)).collect();
        let rows = rows(&report).map(|row| (row, Vec::new()));
        Ok(print(&paragraphs([
            sentences([vec![period(&report)], headline(&report)].concat()),
            table(MONTH_HEADER, month_rows(&report).map(|row| (row, Vec::new()))),
            table(HEADER, rows),
            sentences(reliability(&report)),
            sentences(shadow(&report)),
            wrapped("", LEGEND),
        ]))?)
    }
}

fn csv(report: &Report, by_month: bool) -> anyhow::Result<()> {
    struct Column {
        name: &'static str,
        of: fn(&Usage) -> f64,
    }
    const FIGURES: [Column; 15] = [
        Column { name: "node_hours", of: |usage| usage.node_hours },
        Column { name: "spot_node_hours", of: |usage| usage.spot_node_hours },
        Column { name: "cost", of: |usage| usage.cost },
        Column { name: "on_demand_cost", of: |usage| usage.on_demand_cost },
        Column { name: "fallback_extra_cost", of: |usage| usage.fallback_extra_cost },
        Column { name: "shadow_saving", of: |usage| usage.shadow_saving },
        Column { name: "shadow_extra_cost", of: |usage| usage.shadow_extra_cost },
        Column { name: "outages", of: |usage| usage.outages },
        Column { name: "outage_seconds", of: |usage| usage.outage_seconds },
        Column { name: "lost_nodes", of: |usage| usage.lost_nodes },
        Column { name: "idle_commitments", of: |usage| usage.idle_commitments },
        Column { name: "saved_by_picks", of: |usage| usage.saved_by.of(Cause::Picks) },
        Column { name: "saved_by_failovers", of: |usage| usage.saved_by.of(Cause::Failovers) },
        Column { name: "saved_by_returns", of: |usage| usage.saved_by.of(Cause::Returns) },
        Column {
            name: "saved_by_consolidation",
            of: |usage| usage.saved_by.of(Cause::Consolidation),
        },
    ];
    // A spreadsheet would run it as a formula.
    let as_text = |text: &str| match sanitize(text) {
        text if text.starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        text => text,
    };
    let whole = [report.from, report.to].map(Option::unwrap_or_default);
    let months = report.months.iter().filter(|_| by_month);
    let months = months.map(|it| (month_name(it), "", [it.from, it.to], &it.total));
    let groups = report.groups.iter().filter(|_| !by_month);
    let groups = groups.map(|it| (it.usage.name.clone(), it.id.as_ref(), whole, &it.usage));
    let total = (report.total.name.clone(), "", whole, &report.total);
    let mut sheet = csv::Writer::from_writer(stdout());
    sheet.write_record(
        ["group", "id", "from", "to", "estimated"]
            .into_iter()
            .chain(FIGURES.map(|column| column.name)),
    )?;
    for (name, id, period, usage) in months.chain(groups).chain([total]) {
        let [from, to] = period.map(|at| format!("{at:.0}"));
        let cells = [as_text(&name), as_text(id), from, to, usage.estimated.to_string()];
        sheet.write_record(
            cells.into_iter().chain(FIGURES.map(|Column { of, .. }| format!("{:.6}", of(usage)))),
        )?;
    }
    Ok(sheet.flush()?)
}
