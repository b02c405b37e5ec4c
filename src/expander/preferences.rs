//! Pods' preferred node affinity, scored against the template nodes that come after them in a
//! request. Cluster-autoscaler itself heeds only required affinity.

use std::collections::HashMap;

use prost::Message;
use spot_expander_core::model::{Candidate, Labels, PodSet, satisfies};

use super::proto::kubernetes::{
    NodeAffinity, NodeSelectorRequirement, Pod, PreferredSchedulingTerm,
};

/// Replicas share their affinity, so real requests have few. Further ones don't break ties.
const MAX_DISTINCT: usize = 256;
/// Decoded, a list of short strings is many times its size on the wire.
const EXPANSION: usize = 32;

/// Each distinct affinity, by its bytes, with the pods that have it.
#[derive(Default)]
pub struct Preferences(HashMap<Vec<u8>, (NodeAffinity, PodSet)>);

impl Preferences {
    /// Returns about how many bytes this keeps.
    pub fn add(&mut self, index: u32, pod: Pod) -> usize {
        let affinity = pod.spec.and_then(|spec| spec.affinity?.node_affinity).unwrap_or_default();
        let key = affinity.encode_to_vec();
        if let Some((_, pods)) = self.0.get_mut(&key) {
            pods.insert(index);
        } else if !key.is_empty() && self.0.len() < MAX_DISTINCT {
            let bytes = key.len() * EXPANSION;
            self.0.insert(key, (affinity, PodSet::from([index])));
            return bytes;
        }
        0
    }

    pub fn score(&self, candidate: &Candidate) -> u32 {
        let scores = self.0.values().map(|(affinity, pods)| {
            let terms = affinity.preferred_during_scheduling_ignored_during_execution.iter();
            let met = terms.filter(|term| meets(&candidate.template.labels, term));
            met.map(|term| term.weight.clamp(0, 100) as u64).sum::<u64>()
                * pods.intersection_len(&candidate.pods)
        });
        scores.sum::<u64>().div_ceil(candidate.pods.len().max(1)) as u32
    }
}

fn meets(labels: &Labels, term: &PreferredSchedulingTerm) -> bool {
    let holds = |NodeSelectorRequirement { key, operator, values }: &NodeSelectorRequirement| {
        satisfies(labels.get(key).map(String::as_str), operator, values)
    };
    term.preference.as_ref().is_some_and(|term| {
        !term.match_expressions.is_empty() && term.match_expressions.iter().all(holds)
    })
}
