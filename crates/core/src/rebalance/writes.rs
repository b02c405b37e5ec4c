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
    /// These two are void for a node whose patch did not succeed.
    pub evict: Vec<Eviction>,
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
    pub node: NodeName,
    pub pod: NamespacedName,
    pub uid: Box<str>,
    pub reason: DrainReason,
    /// The placeholder to delete first, so that the replacement finds its room free.
    pub makes_way: Option<NamespacedName>,
    /// The Deployment to roll out instead, so that the pod stops only once another is Ready.
    pub surge: Option<String>,
}

/// A placeholder to create, for a pod of a node that is being drained, or for a node that decay wants.
#[derive(Debug)]
pub struct Reservation {
    pub node: NodeName,
    pub pod: PodKey,
    pub spec: Arc<SchedulingSpec>,
    /// Beside the pod's own affinity.
    pub also: Arc<Affinity>,
    pub host: Option<NodeName>,
    /// Placeholders of one owner would rather be on different nodes.
    pub owner: Option<PodKey>,
    /// No placeholder shares a node with one that is what it shuns.
    pub is: Vec<u64>,
    pub shuns: Vec<u64>,
    /// It is to be bought for as a real pod is.
    pub urgent: bool,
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
