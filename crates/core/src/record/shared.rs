//! The journal and the pools' records as they are kept in the cluster, so that they outlast our pod.
//! The leader writes them, and a standby takes them as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Journal;
use super::format::Format;
use super::journal::Entry;
use crate::inference::Makeup;
use crate::model::{TimestampExt, digest};
use crate::state::{Groups, History};

/// With the journal's part, this keeps it under half of a config map's megabyte.
const MAX_POOLS: usize = 2000;
/// The pools' records change all the time, and only slowly.
const REWRITE_AFTER: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedRecord {
    version: Format<1>,
    written_at: Timestamp,
    /// Oldest first.
    steps: Vec<Entry>,
    /// By a digest of each group's id: machine-hours, lost, filled and refused.
    pools: BTreeMap<u64, [f32; 4]>,
    /// Of groups that only their Nodes describe, and that may have none when the next pod starts.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) makeups: BTreeMap<u64, Makeup>,
}

#[derive(Debug, Default)]
pub struct Archivist {
    /// The groups whose stored record has been weighed against ours. From then on ours is the newer.
    adopted: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Regular,
    /// We are stopping, so no change can wait.
    Last,
}

impl Archivist {
    pub fn follow(
        &mut self,
        stored: &SharedRecord,
        groups: &mut Groups,
        journal: &mut Journal,
        now: Timestamp,
    ) {
        journal.replace(&stored.steps);
        self.adopted.clear();
        for (id, tracked) in groups {
            stored.history_of(digest(id.as_ref()), now).inspect(|it| tracked.recall(*it));
        }
    }

    /// Takes in what the cluster has, and returns what it should have instead.
    pub fn lead(
        &mut self,
        stored: &SharedRecord,
        groups: &mut Groups,
        journal: &mut Journal,
        makeups: &BTreeMap<u64, Makeup>,
        occasion: Occasion,
        now: Timestamp,
    ) -> Option<SharedRecord> {
        journal.adopt(&stored.steps);
        let mut pools = BTreeMap::new();
        for (id, tracked) in groups {
            let key = digest(id.as_ref());
            let theirs = stored.history_of(key, now).filter(|_| self.adopted.insert(key));
            let fuller = theirs.filter(|theirs| theirs.weight() > tracked.history().weight());
            fuller.inspect(|history| tracked.recall(*history));
            self.adopted.insert(key);
            pools.insert(key, tracked.history());
        }
        // A group may be yet to be read.
        let unread = stored.pools.keys().filter(|key| !self.adopted.contains(key));
        pools.extend(unread.filter_map(|key| Some((*key, stored.history_of(*key, now)?))));
        let pools = pools.into_iter().filter(|(_, history)| history.weight() > 0.001);
        let pools =
            pools.take(MAX_POOLS).map(|(key, History { machine_hours, lost, filled, refused })| {
                (key, [machine_hours, lost, filled, refused].map(|count| count as f32))
            });
        let (steps, pools) = (journal.to_store(now), pools.collect());
        let is_due = occasion == Occasion::Last || now.after(stored.written_at) >= REWRITE_AFTER;
        (steps != stored.steps || *makeups != stored.makeups || is_due && pools != stored.pools)
            .then_some(SharedRecord {
                version: Format,
                written_at: now,
                steps,
                pools,
                makeups: makeups.clone(),
            })
    }
}

impl SharedRecord {
    fn history_of(&self, key: u64, now: Timestamp) -> Option<History> {
        let [machine_hours, lost, filled, refused] = self.pools.get(&key)?.map(f64::from);
        let mut history = History { machine_hours, lost, filled, refused };
        history.pass(0.0, now.after(self.written_at));
        Some(history)
    }
}

#[cfg(test)]
mod tests;
