//! Pods, all of one size.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{PodKey, TimestampExt};

/// What every pod asks for, in thousandths of a vCPU.
pub const POD_WORK: u32 = 1500;

#[derive(Clone, Copy, Debug)]
pub struct Pod {
    pub key: PodKey,
    pub part: Part,
    /// When it was placed, or began to wait.
    pub since: Timestamp,
    /// What it had left to do then.
    pub(super) work: Duration,
    /// When it is deleted, done or not.
    pub(super) deadline: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Work,
    /// Evicted, and already replaced.
    Leaving,
    PlaceholderFor(PodKey),
}

impl Pod {
    pub fn ends(&self) -> Timestamp {
        self.since.plus(self.work).min(self.deadline)
    }

    /// What waits for a node in its stead, once it has lost its own.
    pub fn displaced(self, now: Timestamp) -> Option<Self> {
        let work = self.work.saturating_sub(now.after(self.since));
        (self.part == Part::Work).then_some(Self { since: now, work, ..self })
    }
}
