//! What the operator can ask of drains, and the defaults: nothing.

use std::time::Duration;

use serde::Deserialize;

use super::{Hours, Pattern};
use crate::model::{CAPACITY_TYPE, DrainReason, Labels, SingleReplica};

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "they are switches")]
pub struct Rebalance {
    pub returns: Returns,
    /// The share of a node below which it is under-used.
    pub consolidate_below: f64,
    /// A younger node is under-used only because its pods are still arriving.
    pub consolidate_after: Duration,
    pub interruptions: bool,
    pub recommendations: bool,
    pub empty_dirs: EmptyDirs,
    /// For a workload with no annotation.
    pub single_replica: SingleReplica,
    pub hours: Hours,
    pub max_drains: Cap,
    /// How long evictions may make no progress.
    pub drain_timeout: Duration,
    /// How long cluster-autoscaler has to remove an emptied node.
    pub removal_timeout: Duration,
    pub label_nodes: bool,
    pub taint_spot_nodes: bool,
    /// A node with any of these is spot.
    pub spot_labels: Labels,
    /// Empty while there is none, be it set or our own.
    pub placeholder_image: String,
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Returns {
    pub mode: ReturnMode,
    pub after: Duration,
    /// A fraction of the node's price.
    pub min_saving: f64,
    /// Their on-demand nodes return even if they were no fallback.
    pub groups: Option<Pattern>,
    /// Spot nodes return too, to spot that is cheaper.
    pub from_spot: bool,
}

/// The volumes of that kind whose content a pod may lose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EmptyDirs {
    All,
    Named(Vec<String>),
}

impl EmptyDirs {
    pub fn include(&self, volume: &String) -> bool {
        match self {
            Self::All => true,
            Self::Named(names) => names.contains(volume),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReturnMode {
    Never,
    Always,
    Grace,
    Gap,
    GraceAndGap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cap {
    Nodes(u32),
    /// Of the cluster's nodes, rounded up.
    Share(f64),
}

impl Default for Rebalance {
    fn default() -> Self {
        let spot_labels = [
            (CAPACITY_TYPE, "spot"),
            ("eks.amazonaws.com/capacityType", "SPOT"),
            ("kubernetes.azure.com/scalesetpriority", "spot"),
            ("cloud.google.com/gke-spot", "true"),
            ("cluster.x-k8s.io/interruptible", ""),
            ("node-role.kubernetes.io/spot-worker", "true"),
            ("node.kubernetes.io/lifecycle", "spot"),
        ];
        Self {
            returns: Returns {
                mode: ReturnMode::Never,
                after: Duration::from_hours(1),
                min_saving: 0.2,
                groups: None,
                from_spot: false,
            },
            consolidate_below: 0.0,
            consolidate_after: Duration::from_mins(10),
            interruptions: false,
            recommendations: false,
            empty_dirs: EmptyDirs::Named(Vec::new()),
            single_replica: SingleReplica::Stay,
            hours: Hours::default(),
            max_drains: Cap::Share(0.1),
            drain_timeout: Duration::from_mins(15),
            removal_timeout: Duration::from_mins(30),
            label_nodes: false,
            taint_spot_nodes: false,
            spot_labels: spot_labels.map(|(key, value)| (key.into(), value.into())).into(),
            placeholder_image: String::new(),
            dry_run: false,
        }
    }
}

impl Rebalance {
    pub fn serves(&self, reason: DrainReason) -> bool {
        match reason {
            DrainReason::Interruption | DrainReason::Maintenance => self.interruptions,
            DrainReason::Recommendation => self.recommendations,
            DrainReason::Return => self.returns.mode != ReturnMode::Never,
            DrainReason::Consolidate => self.consolidate_below > 0.0,
        }
    }

    pub fn drains(&self) -> bool {
        DrainReason::ALL.into_iter().any(|reason| self.serves(reason))
    }

    pub fn is_on(&self) -> bool {
        self.drains() || self.label_nodes || self.taint_spot_nodes
    }
}

impl Returns {
    pub fn grace(&self) -> Duration {
        let waits = matches!(self.mode, ReturnMode::Grace | ReturnMode::GraceAndGap);
        if waits { self.after } else { Duration::ZERO }
    }

    pub fn gap(&self) -> f64 {
        let weighs = matches!(self.mode, ReturnMode::Gap | ReturnMode::GraceAndGap);
        if weighs { self.min_saving } else { 0.0 }
    }
}

impl Cap {
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(most) => most as usize,
            // Less a hair, or 10% of 30 would round up to 4.
            Self::Share(share) => (share * nodes as f64 - 1e-9).ceil() as usize,
        }
    }
}
