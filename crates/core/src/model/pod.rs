//! As much of a Pod as it takes to move it: nothing of its containers but their requests.

use std::sync::Arc;

use displaydoc::Display;
use jiff::Timestamp;

use super::{Affinity, LabelSelector, Labels, NodeName, PodKey, ResourceList, Taint, Toleration};

/// The label of our placeholders. Its value is the key of the pod that each stands for.
pub const PLACEHOLDER: &str = "spot-expander.io/placeholder";
/// Below any ordinary pod, and above the −10 under which cluster-autoscaler buys nothing.
pub const PLACEHOLDER_PRIORITY: i32 = -5;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: PodKey,
    pub uid: Box<str>,
    pub role: Role,
    pub node: Option<NodeName>,
    pub created: Timestamp,
    /// When its grace period ends, once it is on the way out.
    pub gone_by: Option<Timestamp>,
    /// Replicas share these two.
    pub labels: Arc<Labels>,
    pub spec: Arc<SchedulingSpec>,
    /// The names of its volume claims.
    pub claims: Vec<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Work,
    /// A daemon or a mirror pod, which ends with its node.
    Resident,
    /// Of so low a priority that cluster-autoscaler neither buys nor keeps a node for it.
    Expendable,
    Placeholder {
        of: PodKey,
        /// The one node that it may go to.
        host: Option<NodeName>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SchedulingSpec {
    pub requests: ResourceList,
    /// Its node selector too.
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub priority: i32,
    pub blocker: Option<EvictionBlocker>,
    /// The pods that it won't run beside, and whether only those of its own namespace.
    pub repels: Vec<(LabelSelector, bool)>,
    /// Its replacement is created as soon as it begins to stop.
    pub replaced_at_once: bool,
}

impl SchedulingSpec {
    pub fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        self.tolerations.iter().any(|one| one.covers(key, value, effect))
    }

    pub fn bears(&self, taint: &Taint) -> bool {
        taint.effect == "PreferNoSchedule"
            || self.tolerates(&taint.key, &taint.value, &taint.effect)
    }
}

/// What keeps a pod where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
pub enum EvictionBlocker {
    /// is marked as not safe to evict
    NotSafeToEvict,
    /// has no controller to replace it
    Bare,
    /// uses local storage
    LocalStorage,
    /// is a system pod with no disruption budget
    System,
    /// must be placed by where other pods are, which we can't prove
    OtherPods,
    /// uses a host port
    HostPort,
    /// needs its own scheduler, a claimed device or a named node
    OwnScheduling,
    /// tolerates our taint, and so could come straight back
    ToleratesDrain,
    /// has no higher a priority than our placeholders
    LowPriority,
    /// has a claim that is bound to no known volume
    UnknownVolume,
    /// is under several disruption budgets, and so can't be evicted
    SeveralBudgets,
}

impl EvictionBlocker {
    /// Whether the pod is better left to its last second, even on a node that is about to go.
    pub fn outlasts_notice(self) -> bool {
        matches!(self, Self::NotSafeToEvict | Self::Bare)
    }
}
