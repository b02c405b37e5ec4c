//! Keeps the [`Ledger`], and shares it with the other replica and with the next pod.
//!
//! Every replica sees the same fleet and the same pods, so of two ledgers of one period the later is
//! right about money, waits and lost nodes. A standby leaves those entries to the leader, and keeps
//! what it has lately seen in case it takes over. Only one replica is asked, so what each has tallied
//! of scale-ups is added.
//!
//! An outage is a spell in which a whole group was skipped for its failures, so a dry zone of a
//! group that has others is none. A scale-up that is under way when the leader's pod is replaced is
//! left out of the counts, though its machines are billed and its pods' waits count.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Decisions;
use super::format::Format;
use crate::model::{GroupId, TimestampExt};
use crate::pick::{Picker, hourly_usage};
use crate::settings::{Settings, WriteMode};
use crate::state::{Fallbacks, Ledger, Observation, State, Tally, Usage};

/// For this long, the fleet is taken to be as it was read. A longer gap is left out.
const LONGEST_GAP: Duration = Duration::from_mins(3);
/// A standby makes the entries itself when the leader's are older than this.
const LEADER_SILENT: Duration = Duration::from_secs(90);

/// As it is kept in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedLedger {
    version: Format<2>,
    pub ledger: Ledger,
    fallbacks: Fallbacks,
}

#[derive(Debug, Default)]
pub struct Accounts {
    /// What this process alone has entered. It only ever grows, as a counter must.
    own: Ledger,
    /// How much of its tally the cluster has, and has been given to store.
    stored: Tally,
    offered: Tally,
    /// Oldest first.
    recent: VecDeque<(Timestamp, Observation)>,
    /// The last reply whose failure was counted as avoidable.
    blamed: Option<Timestamp>,
    pub(crate) is_standby: bool,
}

impl Accounts {
    pub fn own_ledger(&self) -> &Ledger {
        &self.own
    }

    pub(super) fn observe(&mut self, observation: Observation, now: Timestamp) {
        // The counters of waits are summed over the replicas.
        if !self.is_standby || matches!(observation, Observation::Lost { .. }) {
            self.own.observe(&observation, now);
        }
        self.recent.push_back((now, observation));
    }

    pub(crate) fn forget(&mut self, now: Timestamp) {
        while self.recent.pop_front_if(|(at, _)| now.after(*at) > LONGEST_GAP).is_some() {}
    }

    /// Enters what has happened since the last entry, and its cost if the groups have lately been read.
    pub fn enter(&mut self, state: &mut State, settings: &Settings, now: Timestamp) {
        let ledger = &state.ledger;
        let last = ledger.observed_until.or(ledger.period.as_ref().map(|period| period.end));
        let is_ours = !self.is_standby || last.is_none_or(|at| now.after(at) >= LEADER_SILENT);
        state.ledger.credits.forget(&state.groups);
        if let Some(hourly) = hourly(Picker { state, settings, now }) {
            let awaits_prices = awaits_prices(state, now);
            for ledger in [&mut self.own].into_iter().chain(is_ours.then_some(&mut state.ledger)) {
                let last = ledger.period.as_ref().map(|period| period.end);
                let from = last.filter(|at| now.after(*at) < LONGEST_GAP).unwrap_or(now);
                if from == now || from < now && !awaits_prices {
                    ledger.enter(from..now, &hourly);
                }
            }
        }
        if is_ours {
            let ledger = &mut state.ledger;
            let until = ledger.observed_until.replace(now);
            let news = self.recent.iter().filter(|(at, _)| until <= Some(*at) && *at < now);
            news.for_each(|(at, observation)| ledger.observe(observation, *at));
        }
    }

    /// Takes in what the cluster has, and returns what it should have.
    pub fn share(&mut self, state: &mut State, stored: SharedLedger) -> SharedLedger {
        let SharedLedger { ledger: mut theirs, fallbacks, .. } = stored;
        let ours = &mut state.ledger;
        if let Some(their) = theirs.period.clone() {
            let tally = theirs.tally.plus(self.stored..self.own.tally);
            let mut credits = std::mem::take(&mut theirs.credits);
            credits.adopt(std::mem::take(&mut ours.credits));
            let is_later = |end| (end, ours.observed_until) >= (their.end, theirs.observed_until);
            match ours.period.clone() {
                Some(own) if own.start == their.start && is_later(own.end) => {}
                Some(own) if own.start >= their.end => {
                    theirs.append(ours);
                    theirs.tally = theirs.tally.plus(Tally::default()..ours.tally);
                    *ours = theirs;
                }
                _ => *ours = theirs,
            }
            (ours.tally, ours.credits) = (tally.with_waits_of(ours.tally), credits);
        }
        self.offered = self.own.tally;
        ours.credits.forget(&state.groups);
        let unread = state.fallbacks.adopt(fallbacks, &state.groups);
        let fallbacks = unread.and(&state.fallbacks);
        SharedLedger { version: Format, ledger: ours.clone(), fallbacks }
    }

    /// The cluster has what [`share`](Self::share) last returned.
    pub fn stored(&mut self) {
        self.stored = self.offered;
    }

    pub(super) fn tally(&mut self, ledger: &mut Ledger, count: impl Fn(&mut Tally)) {
        count(&mut ledger.tally);
        count(&mut self.own.tally);
    }

    /// A raise of the group has failed pods that have waited `since` then.
    pub(super) fn failed(
        &mut self,
        ledger: &mut Ledger,
        decisions: &Decisions,
        group: &GroupId,
        since: Timestamp,
        settings: &Settings,
    ) {
        let mut theirs = decisions.iter().take_while(|decision| decision.at >= since);
        let offered =
            theirs.find(|decision| decision.raised.as_ref().is_none_or(|raised| raised == group));
        let overruled = offered.filter(|decision| decision.is_overruled_by(group, settings));
        let overruled = overruled.map(|decision| decision.at);
        let avoidable =
            overruled.is_some() && std::mem::replace(&mut self.blamed, overruled) != overruled;
        self.tally(ledger, |tally| {
            tally.failed_scale_ups += 1.0;
            tally.avoidable_failures += f64::from(avoidable);
        });
    }
}

/// The first prices take a moment, and what is entered before them would stay an estimate.
fn awaits_prices(state: &State, now: Timestamp) -> bool {
    let since = Some(now.minus(LONGEST_GAP / 2));
    state.prices == <_>::default()
        && state.groups.values().all(|tracked| tracked.first_read_at() > since)
}

/// `None` unless the groups have lately been read.
fn hourly(
    picker @ Picker { state, settings, now }: Picker<'_>,
) -> Option<BTreeMap<GroupId, Usage>> {
    let read = state.groups.values().filter(|tracked| tracked.first_read_at().is_some());
    let patience = LONGEST_GAP.max(settings.polling.groups * 2);
    let read_at = read.map(|tracked| tracked.read_at).max()?;
    if now.after(read_at) >= patience || settings.writes == WriteMode::Unconfigured {
        return None;
    }
    let mut hourly = hourly_usage(picker);
    state.ledger.credits.add_to(&mut hourly);
    for group in state.fallbacks.groups().filter_map(|id| state.group(id)) {
        if let Some(usage) = hourly.get_mut(&group.id) {
            usage.fallback_extra_cost += picker.prices().premium(group);
        }
    }
    for id in picker.health().outages() {
        let unused = Usage { name: state.name_of(id).into(), ..Usage::default() };
        hourly.entry(id.clone()).or_insert(unused).outage_seconds = 3600.0;
    }
    Some(hourly)
}

#[cfg(test)]
mod tests;
