//! One raise of one group, by cluster-autoscaler or by us, and how far it has got. The cloud's
//! replacing of lost machines is followed as one too.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::As;

use super::GroupState;
use crate::model::{
    AutoscalerFlags, CapacityType, FailureClass, GroupId, Indices, InstanceId, NodeGroup, PodSet,
    TimestampExt, is_default,
};

/// A write of ours that a read begun this much later doesn't show has not happened, and won't:
/// it covers the call's time-out and the lag of the cloud's reads.
pub const WRITE_SETTLES: Duration = Duration::from_secs(20);
/// How long the cloud gets to try a failed group's other zones, or to retry a passing fault.
pub const GRACE: Duration = Duration::from_secs(20);

/// How long it gets to launch a replacement, with the lag of its reads.
pub const REPLACES_WITHIN: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are stored as such")]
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
    /// The machines that were there beyond its size, which a raise takes up before any launches.
    #[serde(default, skip_serializing_if = "is_default")]
    surplus: u32,
    pub ours: Option<Write>,
    /// Nobody raised the group: the cloud is replacing machines that it lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: bool,
    pub outcome: Outcome,
    /// Since it failed, its group has been seen whole. Any later shortfall is another raise's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reset: bool,
    /// The decision log has been told of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub announced: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are stored as such")]
pub struct Write {
    pub to: u32,
    /// Not saved: after a crash, any intent may have been sent.
    #[serde(skip)]
    pub unsent: bool,
    /// A read has shown it, or the cloud has said that it took it.
    pub seen: bool,
    /// It makes up for one that was lost or reset.
    pub redo: bool,
    /// A direct launch brought none of these nodes, and the cloud is not left asking for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub void: bool,
    /// We have put the size back up to the machines that it brought.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repaired: bool,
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

/// The cluster's Nodes, as far as they tell whether a raise has come.
#[derive(Clone, Copy)]
pub struct Nodes<'a> {
    pub ready: Option<&'a HashSet<InstanceId>>,
    pub starting: &'a HashSet<InstanceId>,
    pub flags: &'a AutoscalerFlags,
}

pub struct Progress {
    pub launched: u32,
    /// The same as `launched` where no cluster can be read.
    pub ready: u32,
    /// Whether the group has gained any node at all since, for this attempt or another.
    pub any_joined: bool,
}

impl Attempt {
    /// Its machines are known by name, so it is behind no other raise and takes up no surplus.
    pub fn launched_directly(&mut self, group: &NodeGroup, launched: &[InstanceId]) {
        self.before = group.instances.clone().unwrap_or_default();
        self.before.retain(|id| !launched.contains(id));
        (self.ahead, self.surplus) = (0, 0);
    }

    /// Of a direct launch that brought only some machines, splits off the part that it didn't.
    pub fn split_off_void(&mut self, launched: u32) -> Option<Self> {
        let void_nodes = self.nodes.checked_sub(launched).filter(|nodes| *nodes > 0)?;
        let served = (self.pods.len() * u64::from(launched)).div_ceil(self.nodes.into());
        let pods = self.pods.iter().skip(served as usize).collect();
        let work = self.work * f64::from(void_nodes) / f64::from(self.nodes);
        let ours = self.ours.map(|write| Write { void: true, ..write });
        let void = Self { nodes: void_nodes, pods, work, ours, ..self.clone() };
        (self.nodes, self.work) = (launched, self.work - work);
        self.pods -= &void.pods;
        Some(void)
    }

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
            surplus: before.size.surplus(),
            ours: None,
            replaces: false,
            outcome: Outcome::Pending,
            reset: false,
            announced: false,
        }
    }

    /// For no machine and no pod yet.
    pub fn replacing(before: &NodeGroup, at: Timestamp) -> Self {
        Self {
            replaces: true,
            announced: true,
            surplus: 0,
            ..Self::new(before, 0, PodSet::new(), 0.0, at)
        }
    }

    /// Whether it is cluster-autoscaler's own.
    pub fn is_theirs(&self) -> bool {
        self.ours.is_none() && !self.replaces
    }

    pub fn is_unsent(&self) -> bool {
        self.ours.is_some_and(|write| write.unsent)
    }

    pub fn is_void(&self) -> bool {
        self.ours.is_some_and(|write| write.void)
    }

    /// Ours, and neither shown by a read nor given up.
    pub fn is_in_doubt(&self) -> bool {
        self.outcome == Outcome::Pending && self.ours.is_some_and(|write| !write.seen)
    }

    /// Whether it is pending, and this machine of the group may be one of its own.
    pub fn awaits(&self, group: &GroupId, machine: &InstanceId) -> bool {
        self.outcome == Outcome::Pending && self.group == *group && !self.before.contains(machine)
    }

    /// The machines that have come since, for this attempt or another.
    pub fn arrivals<'a>(&'a self, group: &'a NodeGroup) -> impl Iterator<Item = &'a InstanceId> {
        group.instances.iter().flat_map(|all| all.difference(&self.before))
    }

    /// As cluster-autoscaler does, we wait longer for nodes that are Ready but still starting.
    pub fn deadline(
        &self,
        group: &NodeGroup,
        nodes: Nodes<'_>,
        launch_timeout: Duration,
    ) -> Timestamp {
        let starting = self.arrivals(group).any(|id| nodes.starting.contains(id));
        let longest = launch_timeout.max(nodes.flags.max_node_provision_time);
        self.at.plus(if starting { longest } else { launch_timeout })
    }

    pub fn progress(&self, group: &NodeGroup, ready: Option<&HashSet<InstanceId>>) -> Progress {
        let new = || self.arrivals(group).filter(|_| !self.is_void());
        let surplus = if self.is_void() { 0 } else { self.surplus };
        let arrived = new().count() as u32;
        let joined = new().filter(|id| ready.is_none_or(|ready| ready.contains(id))).count() as u32;
        let launched = if group.size.weighted && arrived > 0 {
            self.nodes.saturating_sub(group.size.shortfall()).max(1)
        } else {
            (arrived + surplus).saturating_sub(self.ahead).min(self.nodes)
        };
        let ready = if joined == arrived {
            launched
        } else {
            (joined + surplus).saturating_sub(self.ahead).min(launched)
        };
        Progress { launched, ready, any_joined: joined > 0 }
    }

    /// Whether the cloud has stopped being asked for nodes that this still lacks.
    pub fn was_withdrawn(&self, tracked: &GroupState, progress: &Progress) -> bool {
        let unasked =
            tracked.group.size.shortfall() == 0 && tracked.has_caught_up_at(tracked.read_at);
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
            Outcome::Failed { .. } if self.is_void() => self.nodes,
            Outcome::Failed { class, .. } => {
                let never_joined =
                    if class == FailureClass::Timeout { launched - ready } else { 0 };
                never_joined + if self.reset { 0 } else { absent.min(group.size.shortfall()) }
            }
            Outcome::Withdrawn { .. } if self.ours.is_some() => absent,
            Outcome::Pending | Outcome::Filled { .. } | Outcome::Withdrawn { .. } => 0,
        }
    }
}
