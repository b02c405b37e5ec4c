//! The ledger's totals as they stood when each day began, in UTC. The figures of any period are the
//! difference of two of those.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Tally, Usage};

/// Before these, only the first day of each month is kept.
const DAYS: usize = 62;
const MONTHS: usize = 60;

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Calendar(Vec<Day>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Day {
    /// All that had been entered when it began, which is this period's end.
    before: Period,
    /// Until the next day that is kept.
    longest_wait_seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub from: Timestamp,
    pub to: Timestamp,
    /// The part in which a process of ours could read the groups.
    pub covered_seconds: f64,
    pub total: Usage,
    pub scale_ups: Tally,
}

impl Calendar {
    pub(super) fn lacks(&self, at: Timestamp) -> bool {
        self.0.last().is_none_or(|day| day.date() < date_of(at))
    }

    pub(super) fn begin_day(&mut self, at: Timestamp, so_far: Period) {
        self.0.push(Day { before: Period { to: at, ..so_far }, longest_wait_seconds: 0.0 });
        let recent = self.0.split_off(self.0.len().saturating_sub(DAYS));
        self.0.dedup_by(|later, earlier| earlier.absorbs(later));
        self.0.drain(..self.0.len().saturating_sub(MONTHS));
        self.0.extend(recent);
    }

    pub(super) fn waited(&mut self, wait: Duration) {
        if let Some(today) = self.0.last_mut() {
            today.longest_wait_seconds = today.longest_wait_seconds.max(wait.as_secs_f64());
        }
    }

    /// The months of the `whole` ledger, from the first day that is kept on or after `since`. What
    /// came before the first of all is one period, however long.
    pub fn months(&self, whole: &Period, since: Option<Date>) -> Vec<Period> {
        let mut days = self.0.clone();
        match since.filter(|since| date_of(whole.from) < *since) {
            Some(since) => days.retain(|day| since <= day.date()),
            None => days.insert(0, Day::first(whole.from, days.first())),
        }
        days.dedup_by(|later, earlier| earlier.absorbs(later));
        let ends = days.iter().skip(1).map(|next| &next.before).chain([whole]);
        days.iter().zip(ends).map(|(day, end)| day.until(end)).collect()
    }
}

impl Day {
    fn first(at: Timestamp, next: Option<&Self>) -> Self {
        let longest = next.map_or(0.0, |next| next.before.scale_ups.longest_wait_seconds);
        Self { before: Period { to: at, ..Period::default() }, longest_wait_seconds: longest }
    }

    fn date(&self) -> Date {
        date_of(self.before.to)
    }

    /// Stands for a later day too, if that is of the same month.
    fn absorbs(&mut self, later: &Self) -> bool {
        let is_same = self.date().first_of_month() == later.date().first_of_month();
        if is_same {
            self.longest_wait_seconds = self.longest_wait_seconds.max(later.longest_wait_seconds);
        }
        is_same
    }

    fn until(&self, end: &Period) -> Period {
        let (start, mut total) = (&self.before, end.total.clone());
        total.add_times(&start.total, -1.0);
        let scale_ups = Tally::default().plus(start.scale_ups..end.scale_ups);
        Period {
            from: start.to,
            to: end.to,
            covered_seconds: end.covered_seconds - start.covered_seconds,
            total,
            scale_ups: Tally { longest_wait_seconds: self.longest_wait_seconds, ..scale_ups },
        }
    }
}

impl Period {
    /// This one and a later one.
    #[must_use]
    pub fn and(mut self, later: &Self) -> Self {
        self.total.add(&later.total);
        self.scale_ups = self.scale_ups.plus(Tally::default()..later.scale_ups);
        Self { to: later.to, covered_seconds: self.covered_seconds + later.covered_seconds, ..self }
    }
}

pub fn date_of(at: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(at).date()
}
