//! A plan as an operator is told of it.

use std::collections::BTreeMap;
use std::fmt;

use displaydoc::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::model::{
    DrainBackoff, DrainReason, EvictionBlocker, InstanceId, NamespacedName, NodeName, Phase,
    counted, sanitize,
};
use crate::settings::Dimension;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlanSummary {
    /// The drains are only what would happen.
    pub dry_run: bool,
    pub pause: Option<DrainPause>,
    /// Every node that there is a reason to drain.
    pub nodes: BTreeMap<NodeName, NodeSummary>,
    pub floors: Vec<Floor>,
}

impl PlanSummary {
    /// What it would save an hour to drain the nodes that stay only for their pods' `emptyDir` volumes.
    pub fn empty_dir_saving(&self) -> f64 {
        let stays = |node: &&NodeSummary| {
            matches!(
                node.state,
                DrainState::Stays(DrainBlocker::Tied(_, EvictionBlocker::EmptyDir))
            )
        };
        self.nodes
            .values()
            .filter(stays)
            .filter_map(|node| node.saving)
            .fold(0.0, |sum, saving| sum + saving)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum DrainPause {
    /// {0} has newly gone pending
    Pending(NamespacedName),
    /// the cluster is being listed again, so only notices are acted on
    Stale,
    /// cluster-autoscaler is older than 1.32; upgrade it
    Release,
    /// our own pod's image could not be read; set rebalance.placeholderImage
    NoImage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeSummary {
    pub reason: DrainReason,
    pub state: DrainState,
    /// Those that are yet to be evicted.
    pub pods: usize,
    /// Those that are left to finish.
    pub finishing: usize,
    /// An hour, for a drain that is yet to begin, or that only a setting rules out.
    pub saving: Option<f64>,
    /// The nodes that a consolidation which is yet to begin would buy.
    pub replacement: Option<String>,
    /// The machines that hold room for its pods.
    pub destinations: Vec<InstanceId>,
}

#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum DrainState {
    Queued,
    #[strum(transparent)]
    Draining(Phase),
    GivenUp(DrainBackoff),
    Stays(DrainBlocker),
}

/// Why a node is not drained, or not drained any further.
#[derive(Clone, Debug, PartialEq, Display)]
pub enum DrainBlocker {
    /// someone else has set scale-down-disabled
    Pinned,
    /// it is marked do-not-disrupt
    DoNotDisrupt,
    /// {0} {1}
    Tied(NamespacedName, EvictionBlocker),
    /// the disruption budget {0} allows no eviction
    Pdb(NamespacedName),
    /// it is in no known group, so cluster-autoscaler may not remove it
    UnknownGroup,
    /// its group would go below its minimum
    GroupMinimum,
    /// that would leave some of {0} idle, which is paid for already
    Prepaid(String),
    /// no spot group suits {0}
    NeedsOnDemand(NamespacedName),
    /// {0} has a volume in a zone without spot
    VolumeZone(NamespacedName),
    /// no spot group that suits its pods is healthy and has room
    NoSpot,
    /// no spot group in its zone suits its pods
    NoSpotInZone,
    /// the grace period runs until {0:.0}
    Grace(Timestamp),
    /// it is outside the hours for drains
    Hours,
    /// a price is missing, so the saving is unknown
    Unpriced,
    /// the spot nodes that its pods need would not save enough
    NoSaving,
    /// its pods don't fit on the nodes that remain, or on cheaper ones
    NoRoom,
    /// the nodes that came for its pods cost as much, or are of the other purchase type
    DearReplacement,
    /// its replacement failed to launch
    ReplacementFailed,
    /// spot failed to launch
    SpotFailed,
    /// no room came for its pods; see its placeholders' Events
    Unreserved,
    /// {0} is pending, and can use its room
    Needed(NamespacedName),
    /// its evictions made no progress
    Stalled,
    /// cluster-autoscaler did not remove it
    NotRemoved,
}

impl DrainState {
    pub const NAMES: [&str; 6] =
        ["queued", "reserving", "evicting", "emptied", "given-up", "stays"];
}

impl NodeSummary {
    /// Whether there is nothing new to tell, after `earlier`.
    pub fn repeats(&self, earlier: &Self) -> bool {
        match (&self.state, &earlier.state) {
            (DrainState::Stays(now), DrainState::Stays(then)) => {
                std::mem::discriminant(now) == std::mem::discriminant(then)
            }
            (now, then) => now == then && self.reason == earlier.reason,
        }
    }
}

impl fmt::Display for NodeSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pods = counted(self.pods, "pod");
        match &self.state {
            DrainState::Queued => f.write_str("waits for its turn"),
            DrainState::Draining(Phase::Reserving) => write!(f, "gets room for {pods} first"),
            DrainState::Draining(Phase::Evicting) if self.pods == 0 && self.finishing > 0 => {
                write!(f, "waits for {} to finish", counted(self.finishing, "pod"))
            }
            DrainState::Draining(Phase::Evicting) if self.pods == 0 => {
                f.write_str("its pods are stopping")
            }
            DrainState::Draining(Phase::Evicting) => write!(f, "evicts {pods}"),
            DrainState::Draining(Phase::Emptied) => {
                f.write_str("is cluster-autoscaler's to remove")
            }
            DrainState::GivenUp(DrainBackoff { until, cause, .. }) => {
                write!(f, "{}; no new try before {until:.0}", sanitize(cause))
            }
            DrainState::Stays(blocker) => blocker.fmt(f),
        }?;
        self.replacement.iter().try_for_each(|new| write!(f, ", and gives way to {new}"))
    }
}

/// How one set stands, in its dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub name: String,
    pub dimension: Dimension,
    pub dry_run: bool,
    pub demand: f64,
    pub floor: f64,
    pub held: Vec<NodeName>,
    pub held_cost_per_hour: f64,
    /// A held node that is giving way to smaller ones, and those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swap: Option<String>,
}
