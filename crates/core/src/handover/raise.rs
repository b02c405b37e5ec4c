//! A raise, and how it is written.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use displaydoc::Display;
use fnv::FnvHasher;
use strum::{IntoStaticStr, VariantNames};

use crate::model::{GroupId, NodeGroup, TimestampExt, Zone};
use crate::pick::Picker;
use crate::state::{GroupState, ScaleUp};

/// In one call.
const MAX_LAUNCH: u32 = 100;
/// Roles and groups are changed while we run.
const TRY_AGAIN_AFTER: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Raise {
    pub group: GroupId,
    pub from: u32,
    pub to: u32,
    pub(super) work: f64,
    pub redo: bool,
    pub kind: WriteKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteKind {
    /// Sets the size to `to`.
    Resize,
    /// Sets it back to the machines that we launched, which someone has lowered it under.
    Repair,
    /// Launches `to - from` machines, whatever the size. The same token launches nothing twice.
    Launch { zone: Zone, token: String },
}

/// Why pods are left to cluster-autoscaler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum DeclineReason {
    /// the request is older than handover.maxRequestAge
    OldRequest,
    /// its pods are no longer pending
    PodsGone,
    /// our raise was undone twice
    ResetTwice,
    /// handover.maxNodesPerHour is used up
    HourlyCap,
    /// no other option of the request may be raised
    NoTarget,
    /// cluster-autoscaler has asked again, and been answered for these pods
    AskedAgain,
    /// cluster-autoscaler has since chosen without this process
    Overtaken,
    /// cluster-autoscaler's limits on the whole cluster leave no room
    ClusterLimit,
    /// a machine pool can't be told which machine to remove
    MachinePool,
    /// it is rolling out, or paused
    Rollout,
    /// cluster-autoscaler removes these Machines itself
    AutoscalerRemoves,
    /// someone else has marked a Machine of it for deletion
    OtherMarks,
    /// cluster-autoscaler raised it again after a withdrawal, and must now time it out
    RaisedAgain,
    /// it is at its minimum size
    AtMinimum,
    /// its minimum size is not in cluster-autoscaler's status
    UnknownMinimum,
}

impl Raise {
    pub fn is_direct(&self) -> bool {
        matches!(self.kind, WriteKind::Launch { .. })
    }
}

impl Picker<'_> {
    /// Whether the group's machines would be launched directly, for all that we know.
    pub fn launches_directly(self, tracked: &GroupState) -> bool {
        let refusals = [self.state.launch_denied_at, tracked.launch_refused_at];
        self.settings.handover.launch_instances
            && tracked.group.launches_directly
            && !tracked.group.size.weighted
            && refusals.into_iter().flatten().all(|at| self.now.after(at) >= TRY_AGAIN_AFTER)
    }

    pub(super) fn write_kind(self, group: &GroupId, nodes: u32, of: &ScaleUp) -> WriteKind {
        let tracked = self
            .state
            .groups
            .get(group)
            .filter(|tracked| self.launches_directly(tracked) && nodes <= MAX_LAUNCH);
        let Some(zone) = tracked.and_then(|tracked| even_zone(&tracked.group, nodes)) else {
            return WriteKind::Resize;
        };
        // A call that got no answer leaves all of these as they were, so its redo has its token.
        let answered =
            of.attempts.iter().filter(|attempt| attempt.ours.is_some_and(|write| write.seen));
        let mut hasher = FnvHasher::default();
        (of.asked_at.as_nanosecond(), group, &zone, nodes, answered.count()).hash(&mut hasher);
        WriteKind::Launch { zone, token: format!("spot-expander-{:016x}", hasher.finish()) }
    }
}

/// The emptiest zone, if it can take these nodes and stay within one of the next. AWS would even
/// a wider gap out by terminating machines.
fn even_zone(group: &NodeGroup, nodes: u32) -> Option<Zone> {
    let count = |zone| group.instances.iter().flatten().filter(|id| id.is_in(zone)).count() as u32;
    let mut zones: Vec<_> = group.zones.iter().map(|zone| (count(zone), zone)).collect();
    zones.sort();
    let (&(fewest, zone), rest) = zones.split_first()?;
    rest.first().is_none_or(|(next, _)| fewest + nodes <= next + 1).then(|| zone.clone())
}
