//! Pods' preferred node affinity, scored against the template nodes that come after them in a
//! request. Cluster-autoscaler itself heeds only required affinity.

use std::collections::{BTreeMap, HashMap};

use prost::Message;

use super::proto::kubernetes::{
    NodeAffinity, NodeSelectorRequirement, Pod, PreferredSchedulingTerm,
};
use crate::model::{Candidate, PodSet};

/// Replicas share their affinity, so real requests have few. Further ones don't break ties.
const MOST_DISTINCT: usize = 256;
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
        } else if !key.is_empty() && self.0.len() < MOST_DISTINCT {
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

fn meets(labels: &BTreeMap<String, String>, term: &PreferredSchedulingTerm) -> bool {
    let holds = |NodeSelectorRequirement { key, operator, values }: &NodeSelectorRequirement| {
        let label = labels.get(key);
        let numbers = || Some((label?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
        match operator.as_str() {
            "In" => label.is_some_and(|label| values.contains(label)),
            "NotIn" => label.is_none_or(|label| !values.contains(label)),
            "Exists" => label.is_some(),
            "DoesNotExist" => label.is_none(),
            "Gt" => numbers().is_some_and(|(label, bound)| label > bound),
            "Lt" => numbers().is_some_and(|(label, bound)| label < bound),
            _ => false,
        }
    };
    term.preference.as_ref().is_some_and(|term| {
        !term.match_expressions.is_empty() && term.match_expressions.iter().all(holds)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expander::proto::kubernetes::NodeSelectorTerm;

    #[test]
    fn every_operator_means_what_it_does_to_the_scheduler() {
        let labels = [("cores".to_owned(), "8".to_owned())].into();
        for (key, operator, value, expected) in [
            ("cores", "In", "8", true),
            ("cores", "NotIn", "8", false),
            ("absent", "NotIn", "8", true),
            ("cores", "Exists", "", true),
            ("cores", "DoesNotExist", "", false),
            ("cores", "Gt", "4", true),
            ("cores", "Lt", "10", true),
            ("absent", "Lt", "10", false),
        ] {
            let requirement = NodeSelectorRequirement {
                key: key.into(),
                operator: operator.into(),
                values: vec![value.into()],
            };
            let preference = Some(NodeSelectorTerm { match_expressions: vec![requirement] });
            assert_eq!(
                meets(&labels, &PreferredSchedulingTerm { weight: 1, preference }),
                expected,
                "{key} {operator}"
            );
        }
    }
}
