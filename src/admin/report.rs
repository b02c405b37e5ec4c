//! `/v1/report`: the ledger.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use spot_expander_core::model::GroupId;
use spot_expander_core::state::{Ledger, Period, Slice, Tally, Usage};

use super::mode::Mode;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub mode: Mode,
    /// Both are `None` until the groups have been read.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub covered_seconds: f64,
    pub total: Usage,
    /// Oldest first.
    pub months: Vec<Period>,
    /// The dearest first. They are kept only for the whole ledger, so a part of it has none.
    pub groups: Vec<Group>,
    pub scale_ups: Tally,
    pub slices: Vec<Slice>,
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub id: GroupId,
    #[serde(flatten)]
    pub usage: Usage,
}

pub fn view(ledger: &Ledger, since: Option<Date>, mode: Mode) -> Report {
    let whole = ledger.so_far();
    let months = whole.as_ref().map(|whole| ledger.calendar.months(whole, since));
    let months = months.unwrap_or_default();
    let start = months.first().map(|first| first.from);
    let is_whole = start == whole.as_ref().map(|whole| whole.from);
    let period =
        if is_whole { whole } else { months.iter().cloned().reduce(|all, later| all.and(&later)) };
    let groups = ledger.groups.iter().filter(|_| is_whole);
    let mut groups: Vec<_> =
        groups.map(|(id, usage)| Group { id: id.clone(), usage: usage.clone() }).collect();
    groups.sort_by(|a, b| b.usage.cost.total_cmp(&a.usage.cost));
    let slices =
        ledger.slices.iter().filter(|slice| start.is_some_and(|start| start <= slice.from));
    let to = period.as_ref().map(|period| period.to);
    let Period { covered_seconds, total, scale_ups, .. } = period.unwrap_or_default();
    Report {
        mode,
        from: start,
        to,
        covered_seconds,
        total: Usage { name: "total".into(), ..total },
        months,
        groups,
        scale_ups,
        slices: slices.copied().collect(),
    }
}
