//! The groups as last read, and what only shows by comparing reads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{GroupId, LaunchFailure, NodeGroup, TimestampExt};

pub type Groups = BTreeMap<GroupId, GroupState>;

/// Long enough for the cloud to have tried a group's other zones.
const STUCK_AFTER: Duration = Duration::from_mins(2);
/// Three times the longest gap between the cloud's own retries that has been reported.
const STUCK_FOR: Duration = Duration::from_mins(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupState {
    pub group: Arc<NodeGroup>,
    /// When the read began: the group was at least this fresh.
    pub read_at: Timestamp,
    /// Whether the latest read of its failures succeeded.
    #[serde(skip)]
    pub failures_known: bool,
    /// False for a group that has only come from the state file so far.
    #[serde(skip)]
    pub read_since_start: bool,
    pub last_failure: Option<LaunchFailure>,
    /// It has failed since its last raise that was filled.
    #[serde(skip)]
    pub failing: bool,
    /// The date of cluster-autoscaler's last backoff that has been weighed.
    #[serde(default, rename = "complained_at", skip_serializing_if = "Option::is_none")]
    pub ca_backoff_at: Option<Timestamp>,
    /// When a read last showed more machines than the one before.
    #[serde(skip)]
    pub grew_at: Option<Timestamp>,
    /// The cloud's own chance of a spot launch, from 0 to 1, and when it said so.
    pub availability: Option<(f64, Timestamp)>,
    shortage: Option<Shortage>,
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
            read_since_start: true,
            last_failure: None,
            failing: false,
            ca_backoff_at: None,
            grew_at: None,
            availability: None,
        }
    }

    /// Takes a newer read, and returns the group as it was.
    pub fn update(&mut self, mut group: NodeGroup, read_at: Timestamp) -> Arc<NodeGroup> {
        group.launch = group.launch.or_else(|| self.group.launch.clone());
        let begun = Shortage { whole_at: Some(self.read_at), first_failure: None };
        self.shortage = (group.size.shortfall() > 0).then(|| self.shortage.unwrap_or(begun));
        self.read_at = read_at;
        if group.size.live > self.group.size.live {
            self.grew_at = Some(read_at);
        }
        self.read_since_start = true;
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

    /// Failures so far no longer make it stuck.
    pub fn clear(&mut self, now: Timestamp) {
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
        first.or(self.last_failure.as_ref().map(|last| last.at))
    }

    /// A group that has long been short and failing stays out between the cloud's retries, even
    /// where those are further apart than its backoff.
    pub fn stuck_until(&self, now: Timestamp) -> Option<Timestamp> {
        let until = self.last_failure.as_ref()?.at.plus(STUCK_FOR);
        (self.failing_since_before(now.minus(STUCK_AFTER)) && now < until).then_some(until)
    }
}
