//! Our own raises, for the hourly cap and for what cluster-autoscaler has yet to see.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CaGroupStatus, Groups, WRITE_SETTLES};
use crate::model::{AutoscalerFlags, GroupId, TimestampExt, is_default};

const HOUR: Duration = Duration::from_hours(1);

/// Our raises of the last hour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Raises(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    at: Timestamp,
    group: GroupId,
    /// Those that it has launched, or still may.
    nodes: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    to: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    cache: Cache,
}

/// What cluster-autoscaler's status has shown of its cached size. A status can be old too, so a
/// size that would do counts only after one that would not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Cache {
    #[default]
    Unknown,
    Stale,
    Current,
}

impl Raises {
    pub fn add(&mut self, group: GroupId, nodes: u32, to: u32, at: Timestamp) {
        self.0.retain(|raise| at.after(raise.at) < HOUR);
        self.0.push(Entry { at, group, nodes, to, cache: Cache::Unknown });
    }

    /// Takes in those of another process.
    pub fn adopt(&mut self, mut theirs: Self) {
        theirs.0.retain(|raise| self.find(&raise.group, raise.at).is_none());
        self.0.append(&mut theirs.0);
    }

    pub fn retract(&mut self, group: &GroupId, at: Timestamp) {
        self.0.retain(|raise| (raise.at, &raise.group) != (at, group));
    }

    /// It launched only so many, and perhaps left the group at a lower size than was planned.
    pub fn settle(&mut self, group: &GroupId, at: Timestamp, nodes: u32, to: u32) {
        if let Some(raise) = self.find(group, at) {
            (raise.nodes, raise.to) = (nodes, to);
        }
    }

    pub fn compare(&mut self, status: &BTreeMap<GroupId, CaGroupStatus>, groups: &Groups) {
        for raise in self.0.iter_mut().filter(|raise| raise.to > 0 && raise.cache != Cache::Current)
        {
            let Some(cached) = status.get(&raise.group).map(|status| status.size.desired) else {
                continue;
            };
            // Our write may have been lost or undone, and then there is less for it to see.
            let settled = groups
                .get(&raise.group)
                .filter(|group| group.read_at.after(raise.at) >= WRITE_SETTLES);
            let size = settled.map_or(raise.to, |group| group.group.size.desired.min(raise.to));
            if cached < size {
                raise.cache = Cache::Stale;
            } else if raise.cache == Cache::Stale {
                raise.cache = Cache::Current;
            }
        }
    }

    pub fn nodes_this_hour(&self, now: Timestamp) -> u32 {
        self.0.iter().filter(|raise| now.after(raise.at) < HOUR).map(|raise| raise.nodes).sum()
    }

    /// The nodes of ours that cluster-autoscaler's cached size may lack, and until when at most.
    pub fn unknown_to_autoscaler(
        &self,
        group: &GroupId,
        flags: &AutoscalerFlags,
        now: Timestamp,
    ) -> Option<(u32, Timestamp)> {
        let guarded = |raise: &Entry| match raise.cache {
            Cache::Unknown => (raise.nodes, raise.at.plus(flags.stale_for())),
            Cache::Stale => (raise.nodes, raise.at.plus(flags.stale_for() * 4)),
            Cache::Current => (0, Timestamp::MIN),
        };
        let guards = self.0.iter().filter(|raise| raise.group == *group).map(guarded);
        guards.filter(|(_, until)| now < *until).reduce(|a, b| (a.0 + b.0, a.1.max(b.1)))
    }

    fn find(&mut self, group: &GroupId, at: Timestamp) -> Option<&mut Entry> {
        self.0.iter_mut().find(|raise| (raise.at, &raise.group) == (at, group))
    }
}
