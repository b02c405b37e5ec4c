//! Our own raises, for the hourly cap and for what cluster-autoscaler has yet to see.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{AutoscalerFlags, GroupId, TimestampExt};

const HOUR: Duration = Duration::from_hours(1);

/// Our raises of the last hour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Raises(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    at: Timestamp,
    group: GroupId,
    nodes: u32,
}

impl Raises {
    pub fn add(&mut self, group: GroupId, nodes: u32, at: Timestamp) {
        self.0.retain(|raise| at.after(raise.at) < HOUR);
        self.0.push(Entry { at, group, nodes });
    }

    pub fn retract(&mut self, group: &GroupId, at: Timestamp) {
        self.0.retain(|raise| (raise.at, &raise.group) != (at, group));
    }

    pub fn nodes_this_hour(&self, now: Timestamp) -> u32 {
        self.0.iter().filter(|raise| now.after(raise.at) < HOUR).map(|raise| raise.nodes).sum()
    }

    /// The nodes of ours that cluster-autoscaler's cached size may lack, and until when.
    pub fn unknown_to_autoscaler(
        &self,
        group: &GroupId,
        flags: &AutoscalerFlags,
        now: Timestamp,
    ) -> Option<(u32, Timestamp)> {
        let recent = self
            .0
            .iter()
            .filter(|raise| raise.group == *group && now.after(raise.at) < flags.stale_for());
        recent
            .map(|raise| (raise.nodes, raise.at.plus(flags.stale_for())))
            .reduce(|a, b| (a.0 + b.0, a.1.max(b.1)))
    }
}
