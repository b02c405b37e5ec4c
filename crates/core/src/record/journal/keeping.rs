//! Which steps are kept, in memory and in the cluster. Those of incidents outlast the others.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;

use super::{Entry, Journal};
use crate::model::TimestampExt;

const MAX_ENTRIES: usize = 4000;
/// In all entries together.
pub(super) const MAX_PODS: usize = 200_000;

const STORED_FOR: Duration = Duration::from_hours(7 * 24);
const STORED_BYTES: usize = 300_000;
/// Of those, for steps of no incident. A busy cluster has new ones for every write.
const ORDINARY_BYTES: usize = 50_000;
/// Of one step's pods, and of its nodes' names.
const STORED_NAMES: usize = 400;

impl Journal {
    /// For each entry, whether it is part of one.
    pub(super) fn incidents(&self) -> Vec<bool> {
        let is_trouble =
            |entry: &Entry| ["failed", "lost", "fell-back"].contains(&&*entry.line.step);
        let troubles = self.entries.iter().filter(|entry| is_trouble(entry));
        let pods: HashSet<_> = troubles.flat_map(|entry| &entry.pods).collect();
        let entries = self.entries.iter();
        entries.map(|it| is_trouble(it) || it.pods.iter().any(|pod| pods.contains(pod))).collect()
    }

    /// The newest entries that fit both budgets, oldest first. Incidents are served first.
    fn within(&self, all: usize, ordinary: usize, size: impl Fn(&Entry) -> usize) -> Vec<bool> {
        let (incidents, mut kept) = (self.incidents(), vec![false; self.entries.len()]);
        let mut left = all;
        for is_incident in [true, false] {
            left = if is_incident { left } else { left.min(ordinary) };
            for at in (0..kept.len()).rev().filter(|at| incidents[*at] == is_incident) {
                let Some(rest) = left.checked_sub(size(&self.entries[at])) else { break };
                (left, kept[at]) = (rest, true);
            }
        }
        kept
    }

    /// It cuts a quarter at once, so that this is rare.
    pub(super) fn trim(&mut self) {
        let size = |entry: &Entry| entry.pods.len().max(MAX_PODS / MAX_ENTRIES);
        if self.entries.iter().map(size).sum::<usize>() > MAX_PODS {
            let mut kept = self.within(MAX_PODS / 2, MAX_PODS, size);
            // What is under way may yet become an incident.
            let mut left = MAX_PODS / 4;
            for (entry, kept) in self.entries.iter().zip(&mut kept).rev() {
                let Some(rest) = left.checked_sub(size(entry)) else { break };
                (left, *kept) = (rest, true);
            }
            let mut kept = kept.into_iter();
            self.entries.retain(|_| kept.next() == Some(true));
        }
    }

    pub(in crate::record) fn to_store(&self, now: Timestamp) -> Vec<Entry> {
        let is_recent = |entry: &Entry| now.after(entry.line.last_at) < STORED_FOR;
        let size = |entry: &Entry| serde_json::to_vec(&entry.cut()).map_or(0, |json| json.len());
        let entries = self.entries.iter().zip(self.within(STORED_BYTES, ORDINARY_BYTES, size));
        entries.filter(|(entry, kept)| *kept && is_recent(entry)).map(|(it, _)| it.cut()).collect()
    }

    /// Takes in those of the `stored` entries that it lacks.
    pub(in crate::record) fn adopt(&mut self, stored: &[Entry]) {
        let own: HashSet<_> = self.entries.iter().map(Entry::identity).collect();
        let new: Vec<_> =
            stored.iter().filter(|it| !own.contains(&it.identity())).cloned().collect();
        self.entries.extend(new);
        self.entries.make_contiguous().sort_by_key(|entry| entry.line.at);
        self.trim();
    }

    pub(in crate::record) fn replace(&mut self, stored: &[Entry]) {
        self.entries = stored.iter().cloned().collect();
    }
}

impl Entry {
    fn identity(&self) -> (Timestamp, &str) {
        (self.line.at, &self.line.text)
    }

    fn cut(&self) -> Self {
        Self {
            line: self.line.clone(),
            pods: self.pods.iter().take(STORED_NAMES).copied().collect(),
            nodes: self.nodes.iter().take(STORED_NAMES).cloned().collect(),
            repeat: None,
        }
    }
}
