//! A Kubernetes Node, and what we write on it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::{CapacityType, InstanceId, Labels, PodKey, ResourceList, Taint};

/// Cluster-autoscaler leaves taints with this prefix out of its group templates.
pub const DRAIN_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/spot-expander";
pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// The key of a label, and of the taint for spot nodes.
pub const CAPACITY_TYPE: &str = "spot-expander.io/capacity-type";

/// Whether it is the key under which EKS, eksctl, AKS, GKE, kops or Gardener gives a node's group.
pub fn is_pool_label(key: &str) -> bool {
    let endings =
        ["/nodegroup", "/nodegroup-name", "agentpool", "nodepool", "/instancegroup", "/pool"];
    endings.iter().any(|ending| key.ends_with(ending))
}

#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Node {
    pub uid: String,
    pub instance: Option<InstanceId>,
    pub created: Timestamp,
    pub labels: Arc<Labels>,
    /// All but that of a drain.
    pub taints: Vec<Taint>,
    pub capacity: ResourceList,
    pub allocatable: ResourceList,
    /// Ready, and not cordoned.
    pub open: bool,
    /// It carries notice that the cloud is about to take it.
    pub on_notice: bool,
    /// No earlier than that notice came, if the Node shows when.
    pub noticed_at: Option<Timestamp>,
    /// It carries the cloud's recommendation to move its work.
    pub recommended: bool,
    pub do_not_disrupt: bool,
    /// What someone else has set `scale-down-disabled` to.
    pub pinned: Option<bool>,
    pub marks: NodeMarks,
}

impl Node {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// The first of these labels that it has.
    pub fn label_among<'a>(&self, labels: &'a Labels) -> Option<(&'a String, &'a String)> {
        labels.iter().find(|(key, value)| self.label(key) == Some(value))
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn is_cordoned(&self) -> bool {
        self.has_taint("node.kubernetes.io/unschedulable")
    }

    /// Cluster-autoscaler has found it unneeded.
    pub fn is_unneeded(&self) -> bool {
        self.has_taint("DeletionCandidateOfClusterAutoscaler")
    }

    pub fn is_being_removed(&self) -> bool {
        self.has_taint("ToBeDeletedByClusterAutoscaler")
    }

    /// Someone is taking it away on purpose.
    pub fn is_retired(&self) -> bool {
        self.is_being_removed() || self.is_cordoned() && !self.on_notice
    }
}

/// All that we keep on a Node. It is the only record of a drain, so any process can go on with one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "independent marks")]
pub struct NodeMarks {
    /// It was bought because spot had failed.
    pub fallback: bool,
    /// The cloud has scheduled its machine for maintenance or retirement.
    pub maintenance: bool,
    pub drain: Option<Drain>,
    pub moves: Vec<Move>,
    pub backoff: Option<DrainBackoff>,
    pub taint: Option<TaintEffect>,
    /// We set its `scale-down-disabled`.
    pub held: bool,
    pub label: Option<CapacityType>,
    /// We tainted it as spot.
    pub spot_taint: bool,
}

impl NodeMarks {
    /// Only those that neither the scheduler nor cluster-autoscaler is held back by.
    pub fn inert(&self) -> Self {
        Self {
            drain: None,
            moves: Vec::new(),
            taint: None,
            held: false,
            spot_taint: false,
            ..self.clone()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
pub enum TaintEffect {
    /// A pod with nowhere else to go still gets the room.
    PreferNoSchedule,
    NoSchedule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub reason: DrainReason,
    pub phase: Phase,
    /// When it last made progress.
    pub since: Timestamp,
    /// The pods that were still to be evicted then.
    pub left: usize,
}

/// A pod that its drain has sent off, and whose replacement has not been seen Ready. It is stored
/// before the eviction, as nothing else would show that a replica is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub pod: PodKey,
    pub owner: PodKey,
    /// How many of the owner's pods had a node, this one included.
    pub replicas: u32,
    pub at: Timestamp,
    /// Until then no other pod is sent off, as it might take this one's room.
    pub until: Timestamp,
}

/// Why a node is drained, the most urgent first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum DrainReason {
    Interruption,
    Maintenance,
    /// AWS's rebalance recommendation.
    Recommendation,
    Return,
    Consolidate,
}

impl DrainReason {
    pub const ALL: [Self; 5] = [
        Self::Interruption,
        Self::Maintenance,
        Self::Recommendation,
        Self::Return,
        Self::Consolidate,
    ];

    /// Whether it was our choice, so that it can wait, and can be given up.
    pub fn is_chosen(self) -> bool {
        self != Self::Interruption
    }

    /// Whether it only saves money, and so keeps to the operator's hours.
    pub fn only_saves(self) -> bool {
        self >= Self::Return
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Phase {
    /// Placeholders are getting room for its pods.
    Reserving,
    Evicting,
    /// It is cluster-autoscaler's to remove.
    Emptied,
}

/// Drains of this node that were given up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainBackoff {
    pub count: u32,
    pub until: Timestamp,
    pub cause: String,
}
