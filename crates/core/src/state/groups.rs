//! The groups as last read, and what only shows by comparing reads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::History;
use crate::model::timing::READ_LAG;
use crate::model::{
    CapacityType, FailureClass, GroupId, LaunchFailure, NodeGroup, Size, TimestampExt, is_default,
};
use crate::settings::Settings;

pub type Groups = BTreeMap<GroupId, GroupState>;

/// Long enough for the cloud to have tried a group's other zones.
const STUCK_AFTER: Duration = Duration::from_mins(2);
/// Three times the longest gap between the cloud's own retries that has been reported.
const STUCK_FOR: Duration = Duration::from_mins(30);
/// Several times the gap between our reads of it.
const FORECAST_LASTS: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupState {
    pub group: Arc<NodeGroup>,
    /// When the read began: the group was at least this fresh.
    pub read_at: Timestamp,
    /// Whether the latest read of its failures succeeded.
    #[serde(skip)]
    failures_known: bool,
    /// `None` for a group that has only come from the state file so far.
    #[serde(skip)]
    first_read_at: Option<Timestamp>,
    #[serde(skip)]
    changes: Changes,
    pub last_failure: Option<LaunchFailure>,
    /// It has failed since its last raise that was filled.
    #[serde(skip)]
    failing: bool,
    /// The date of cluster-autoscaler's last backoff that has been weighed.
    #[serde(default, rename = "complained_at", skip_serializing_if = "Option::is_none")]
    ca_backoff_at: Option<Timestamp>,
    /// When a read last showed more machines than the one before.
    #[serde(skip)]
    grew_at: Option<Timestamp>,
    availability: Option<Forecast>,
    /// When it last lost machines that nobody had asked it to remove.
    #[serde(skip)]
    lost_at: Option<Timestamp>,
    /// When we last learnt of an interruption, be it by a notice or by such a loss.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    interrupted_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    history: History,
    /// From our last withdrawal to the end of the backoff that it had then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    withdrawn: Option<Range<Timestamp>>,
    shortage: Option<Shortage>,
}

/// The cloud's own chance of a spot launch, from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Forecast {
    chance: f64,
    read_at: Timestamp,
}

/// What a late read could seem to undo.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(clippy::struct_field_names, reason = "each is a moment")]
struct Changes {
    desired_rose_at: Option<Timestamp>,
    live_rose_at: Option<Timestamp>,
    /// With the size before.
    fell_at: Option<(Timestamp, Size)>,
}

/// An unbroken spell below the desired size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Shortage {
    /// The last time that the group was seen whole, if ever.
    whole_at: Option<Timestamp>,
    first_failure: Option<Timestamp>,
}

impl GroupState {
    pub fn new(group: NodeGroup, read_at: Timestamp) -> Self {
        let shortage = Shortage { whole_at: None, first_failure: None };
        Self {
            shortage: (group.size.shortfall() > 0).then_some(shortage),
            group: Arc::new(group),
            read_at,
            failures_known: false,
            first_read_at: Some(read_at),
            changes: Changes::default(),
            last_failure: None,
            failing: false,
            ca_backoff_at: None,
            grew_at: None,
            availability: None,
            lost_at: None,
            interrupted_at: None,
            history: History::default(),
            withdrawn: None,
        }
    }

    pub fn first_read_at(&self) -> Option<Timestamp> {
        self.first_read_at
    }

    pub fn grew_at(&self) -> Option<Timestamp> {
        self.grew_at
    }

    pub fn lost_at(&self) -> Option<Timestamp> {
        self.lost_at
    }

    pub fn interrupted_at(&self) -> Option<Timestamp> {
        self.interrupted_at
    }

    pub fn history(&self) -> History {
        self.history
    }

    /// As another process has kept it.
    pub fn recall(&mut self, history: History) {
        self.history = history;
    }

    pub fn failures_known(&self) -> bool {
        self.failures_known
    }

    pub fn failures_read(&mut self, succeeded: bool) {
        self.failures_known = succeeded;
    }

    /// The cloud's own chance of a spot launch, from 0 to 1, while that is recent.
    pub fn forecast(&self, now: Timestamp) -> Option<f64> {
        let recent = self.availability.filter(|read| now.after(read.read_at) < FORECAST_LASTS);
        recent.map(|forecast| forecast.chance)
    }

    pub fn forecast_read(&mut self, chance: Option<f64>, now: Timestamp) {
        let chance = chance.filter(|chance| (0.0..=1.0).contains(chance));
        self.availability = chance.map(|chance| Forecast { chance, read_at: now });
    }

    pub(super) fn lost_machines(&mut self, at: Timestamp) {
        self.lost_at = self.lost_at.max(Some(at));
    }

    pub fn count_loss(&mut self, now: Timestamp) {
        self.interrupted_at = Some(now);
        self.history.lost += 1.0;
    }

    /// A request for spot has failed, which counts against the pool if capacity was lacking.
    pub fn count_refusal(&mut self, class: Option<FailureClass>) {
        self.history.refused += f64::from(class == Some(FailureClass::Capacity));
    }

    /// A raise has brought all its nodes. Returns whether the group had been failing.
    pub fn filled(&mut self) -> bool {
        self.history.filled += f64::from(self.group.buys(CapacityType::Spot));
        std::mem::take(&mut self.failing)
    }

    pub fn withdrew(&mut self, backoff: Range<Timestamp>) {
        self.withdrawn = Some(backoff);
    }

    /// Whether this moment lies in the backoff that our last withdrawal began.
    pub fn follows_withdrawal(&self, moment: Timestamp) -> bool {
        self.withdrawn.as_ref().is_some_and(|backoff| backoff.contains(&moment))
    }

    pub(super) fn ca_backoff_at(&self) -> Option<Timestamp> {
        self.ca_backoff_at
    }

    /// Returns the date of the one that was weighed before.
    pub(super) fn weigh_ca_backoff(&mut self, at: Timestamp) -> Option<Timestamp> {
        self.ca_backoff_at.replace(at)
    }

    /// Whether a read contradicts a change so recent that the cloud may not show it yet.
    pub fn is_late(&self, read: Size, began: Timestamp, now: Timestamp) -> bool {
        // A date in the future is a clock that has jumped back.
        let recent = |at: Timestamp| at <= now && began < at.plus(READ_LAG);
        let (size, Changes { desired_rose_at, live_rose_at, fell_at }) =
            (self.group.size, self.changes);
        let undoes_fall = |(at, before): (Timestamp, Size)| {
            let between = |of: fn(Size) -> u32| of(size) < of(read) && of(read) <= of(before);
            recent(at) && (between(|size| size.desired) || between(|size| size.live))
        };
        began < self.read_at && self.read_at <= now
            || read.desired < size.desired && desired_rose_at.is_some_and(recent)
            || read.live < size.live && live_rose_at.is_some_and(recent)
            || fell_at.is_some_and(undoes_fall)
    }

    /// Whether its last read shows all that happened before this process began to read it. A first
    /// read far in the future is a clock that has jumped.
    pub fn has_caught_up(&self) -> bool {
        self.first_read_at.is_some_and(|at| {
            at.plus(READ_LAG) <= self.read_at || self.read_at.plus(READ_LAG * 2) < at
        })
    }

    /// Takes a newer read, and returns the group as it was.
    pub fn update(
        &mut self,
        mut group: NodeGroup,
        read_at: Timestamp,
        now: Timestamp,
    ) -> Arc<NodeGroup> {
        group.launch = group.launch.or_else(|| self.group.launch.clone());
        let begun = Shortage { whole_at: Some(self.read_at), first_failure: None };
        self.shortage = (group.size.shortfall() > 0).then(|| self.shortage.unwrap_or(begun));
        // We don't know what ran, or was lost, while no process was reading.
        let ran = self
            .first_read_at
            .map_or(0.0, |_| self.group.nodes_in(CapacityType::Spot, self.group.size.live));
        self.history.pass(ran, read_at.after(self.read_at));
        self.read_at = read_at;
        let (old, new) = (self.group.size, group.size);
        if new.live > old.live {
            (self.grew_at, self.changes.live_rose_at) = (Some(read_at), Some(now));
        }
        if new.desired > old.desired {
            self.changes.desired_rose_at = Some(now);
        }
        if new.desired < old.desired || new.live < old.live {
            let earlier = self.changes.fell_at.filter(|(at, _)| now.after(*at) < READ_LAG);
            let highest = earlier.map_or(old, |(_, size)| Size {
                desired: size.desired.max(old.desired),
                live: size.live.max(old.live),
                ..old
            });
            self.changes.fell_at = Some((now, highest));
        }
        self.first_read_at.get_or_insert(read_at);
        std::mem::replace(&mut self.group, Arc::new(group))
    }

    /// Returns whether this is the group's newest failure so far.
    pub fn note(&mut self, failure: &LaunchFailure) -> bool {
        if let Some(shortage) = &mut self.shortage
            && shortage.whole_at.is_none_or(|whole_at| whole_at <= failure.at)
        {
            shortage.first_failure.get_or_insert(failure.at);
        }
        let newest = self.last_failure.as_ref().is_none_or(|last| last.at < failure.at);
        if newest {
            self.last_failure = Some(failure.clone());
            self.failing = true;
        }
        newest
    }

    /// Whether it runs machines or has just launched some, and has lost none since.
    pub fn is_undisturbed(&self, settings: &Settings, now: Timestamp) -> bool {
        let recently = now.minus(settings.half_life);
        let since = self.grew_at.map_or(recently, |at| at.max(recently));
        (self.group.size.live > 0 || since > recently) && self.lost_at < Some(since)
    }

    /// Failures so far no longer make it stuck, or count in its history.
    pub fn clear(&mut self, now: Timestamp) {
        (self.history, self.withdrawn, self.interrupted_at) = (History::default(), None, None);
        self.shortage =
            self.shortage.and(Some(Shortage { whole_at: Some(now), first_failure: None }));
    }

    /// Whether it has been failing without a break since before `moment`. If so, a further
    /// failure is the cloud retrying an old request.
    pub fn failing_since_before(&self, moment: Timestamp) -> bool {
        self.shortage.and_then(|shortage| shortage.first_failure).is_some_and(|at| at < moment)
    }

    /// When a request for capacity last failed. The cloud's retries of it don't move this.
    pub fn refused_at(&self) -> Option<Timestamp> {
        let first = self.shortage.and_then(|shortage| shortage.first_failure);
        let last = self.last_failure.as_ref().filter(|last| !last.diagnosis.direct);
        first.or(last.map(|last| last.at))
    }

    /// A group that has long been short and failing stays out between the cloud's retries, even
    /// where those are further apart than its backoff.
    pub fn stuck_until(&self, now: Timestamp) -> Option<Timestamp> {
        let until = self.last_failure.as_ref()?.at.plus(STUCK_FOR);
        (self.failing_since_before(now.minus(STUCK_AFTER)) && now < until).then_some(until)
    }
}
