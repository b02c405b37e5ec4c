//! What a plan asks to be written.

use std::sync::Arc;

use super::{Peaks, PlanSummary};
use crate::model::{
    Affinity, DrainReason, NamespacedName, NodeMarks, NodeName, PodKey, SchedulingSpec,
};

/// To be carried out in the order of its fields.
#[derive(Debug, Default)]
pub struct Plan {
    pub peaks: Peaks,
    /// Placeholders to delete.
    pub release: Vec<NamespacedName>,
    /// The most urgent first.
    pub patch: Vec<NodePatch>,
    pub evict: Vec<Eviction>,
    /// Void for a node whose patch did not succeed.
    pub reserve: Vec<Reservation>,
    pub summary: PlanSummary,
}

#[derive(Debug)]
pub struct NodePatch {
    pub node: NodeName,
    pub from: NodeMarks,
    pub to: NodeMarks,
}

#[derive(Debug)]
pub struct Eviction {
    pub pod: NamespacedName,
    pub uid: Box<str>,
    pub reason: DrainReason,
    /// The placeholder to delete first, so that the replacement finds its room free.
    pub makes_way: Option<NamespacedName>,
}

/// A placeholder to create, for a pod of a node that is being drained.
#[derive(Debug)]
pub struct Reservation {
    pub node: NodeName,
    pub pod: PodKey,
    pub spec: Arc<SchedulingSpec>,
    /// Beside the pod's own affinity: spot, and where its volumes are.
    pub also: Arc<Affinity>,
    pub host: Option<NodeName>,
}

impl Plan {
    pub fn is_idle(&self) -> bool {
        self.release.is_empty()
            && self.patch.is_empty()
            && self.evict.is_empty()
            && self.reserve.is_empty()
    }

    /// What a process that is not the one to act must still write: only it may know of a fallback.
    pub fn for_standby(self) -> Self {
        let news = self.patch.into_iter().filter(|one| one.to.fallback && !one.from.fallback);
        let patch = news
            .map(|one| NodePatch { to: NodeMarks { fallback: true, ..one.from.clone() }, ..one });
        Self { patch: patch.collect(), ..Self::default() }
    }
}
