//! One raise of one group, by cluster-autoscaler or by us, and how far it has got.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::As;

use super::GroupState;
use crate::model::{
    CapacityType, FailureClass, GroupId, Indices, InstanceId, NodeGroup, PodSet, TimestampExt,
    is_default,
};

/// A write of ours that a read begun this much later doesn't show has not happened, and won't:
/// it covers the call's time-out and the lag of the cloud's reads.
const WRITE_SETTLES: Duration = Duration::from_secs(20);
/// How long the cloud gets to try a failed group's other zones, or to retry a passing fault.
pub const GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub group: GroupId,
    pub at: Timestamp,
    pub nodes: u32,
    pub spot: bool,
    /// The pods that it may be for. It was sized for only `work` of theirs, and nobody knows which.
    #[serde(with = "As::<Indices>")]
    pub pods: PodSet,
    pub work: f64,
    /// The machines that were there before.
    before: BTreeSet<InstanceId>,
    /// The machines that earlier raises were still owed.
    pub ahead: u32,
    pub ours: Option<Write>,
    pub outcome: Outcome,
    /// The decision log has been told of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub announced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Write {
    pub to: u32,
    /// Not saved: after a crash, any intent may have been sent.
    #[serde(skip)]
    pub unsent: bool,
    /// A read has shown it.
    pub seen: bool,
    /// It makes up for one that was lost or reset.
    pub redo: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pending,
    Failed {
        at: Timestamp,
        class: FailureClass,
        lingers: bool,
    },
    Filled {
        at: Timestamp,
    },
    /// The size was put back, or never rose, and we saw no failure.
    Withdrawn {
        at: Timestamp,
    },
}

pub struct Progress {
    pub launched: u32,
    /// The same as `launched` where no cluster can be read.
    pub ready: u32,
    /// Whether the group has gained any node at all since, for this attempt or another.
    pub any_joined: bool,
}

impl Attempt {
    pub fn new(before: &NodeGroup, nodes: u32, pods: PodSet, work: f64, at: Timestamp) -> Self {
        let mut markets = before.split(before.size.desired, nodes.max(1));
        Self {
            group: before.id.clone(),
            at,
            nodes,
            spot: markets.any(|(market, _)| market == CapacityType::Spot),
            pods,
            work,
            before: before.instances.clone().unwrap_or_default(),
            ahead: before.size.owed(),
            ours: None,
            outcome: Outcome::Pending,
            announced: false,
        }
    }

    pub fn is_unsent(&self) -> bool {
        self.ours.is_some_and(|write| write.unsent)
    }

    /// Ours, and neither shown by a read nor given up.
    pub fn is_in_doubt(&self) -> bool {
        self.outcome == Outcome::Pending && self.ours.is_some_and(|write| !write.seen)
    }

    /// The machines that have come since, for this attempt or another.
    pub fn arrivals<'a>(&'a self, group: &'a NodeGroup) -> impl Iterator<Item = &'a InstanceId> {
        group.instances.iter().flat_map(|all| all.difference(&self.before))
    }

    pub fn progress(&self, group: &NodeGroup, ready: Option<&HashSet<InstanceId>>) -> Progress {
        let new = || self.arrivals(group);
        let arrived = new().count() as u32;
        let joined = new().filter(|id| ready.is_none_or(|ready| ready.contains(id))).count() as u32;
        let launched = if group.size.weighted && arrived > 0 {
            self.nodes.saturating_sub(group.size.shortfall()).max(1)
        } else {
            arrived.saturating_sub(self.ahead).min(self.nodes)
        };
        let ready = if joined == arrived { launched } else { joined.min(launched) };
        Progress { launched, ready, any_joined: joined > 0 }
    }

    /// Whether the cloud has stopped being asked for nodes that this still lacks.
    pub fn was_withdrawn(&self, tracked: &GroupState, progress: &Progress) -> bool {
        let unasked = tracked.group.size.shortfall() == 0;
        match self.ours {
            None => unasked && progress.launched == 0,
            Some(write) if write.seen => unasked && progress.launched < self.nodes,
            Some(write) => !write.unsent && tracked.read_at.after(self.at) >= WRITE_SETTLES,
        }
    }

    /// The nodes that it has failed to bring. Once cluster-autoscaler has put a failed group's
    /// size back there are none, because it then asks again by itself.
    pub fn missing(&self, group: &NodeGroup, ready: Option<&HashSet<InstanceId>>) -> u32 {
        let Progress { launched, ready, .. } = self.progress(group, ready);
        let absent = self.nodes.saturating_sub(launched);
        match self.outcome {
            Outcome::Failed { class, .. } => {
                let never_joined =
                    if class == FailureClass::Timeout { launched - ready } else { 0 };
                absent.min(group.size.shortfall()) + never_joined
            }
            Outcome::Withdrawn { .. } if self.ours.is_some() => absent,
            Outcome::Pending | Outcome::Filled { .. } | Outcome::Withdrawn { .. } => 0,
        }
    }
}
