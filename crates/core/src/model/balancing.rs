//! Which groups `--balance-similar-node-groups` may split a scale-up over.
//!
//! Cluster-autoscaler also wants like resources. We compare only labels, and leave out those that it
//! ignores on any cloud, so we may take groups for similar that it doesn't, and never the reverse.

use super::Labels;

/// On Azure, groups of one agent pool are similar whatever else differs.
const AGENT_POOL_LABELS: [&str; 2] = ["kubernetes.azure.com/agentpool", "agentpool"];
const IGNORED_LABELS: [&str; 22] = [
    "kubernetes.io/hostname",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "beta.kubernetes.io/fluentd-ds-ready",
    "kops.k8s.io/instancegroup",
    "alpha.eksctl.io/instance-id",
    "alpha.eksctl.io/nodegroup-name",
    "eks.amazonaws.com/nodegroup",
    "k8s.amazonaws.com/eniConfig",
    "lifecycle",
    "topology.ebs.csi.aws.com/zone",
    "topology.k8s.aws/zone-id",
    "topology.disk.csi.azure.com/zone",
    "aksEngineVersion",
    "creationSource",
    "poolName",
    "resourceNameSuffix",
    "kubernetes.azure.com/consolidated-additional-properties",
    "kubernetes.azure.com/node-image-version",
    "topology.gke.io/zone",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Balancing {
    /// From `--balancing-label`. If there are any, nothing else is compared.
    pub labels: Vec<String>,
    /// From `--balancing-ignore-label`.
    pub ignored_labels: Vec<String>,
}

impl Balancing {
    pub fn are_similar(&self, one: &Labels, other: &Labels) -> bool {
        let share = |key: &str| one.get(key).is_some_and(|value| other.get(key) == Some(value));
        if !self.labels.is_empty() {
            return self.labels.iter().all(|key| share(key));
        }
        let compared = |(key, _): &(&String, &String)| self.compares(key);
        AGENT_POOL_LABELS.into_iter().any(share)
            || one.iter().filter(compared).eq(other.iter().filter(compared))
    }

    /// Whether a difference in this label keeps two groups apart.
    pub fn compares(&self, label: &str) -> bool {
        if !self.labels.is_empty() {
            return self.labels.iter().any(|key| key == label);
        }
        let ignored = self.ignored_labels.iter().map(String::as_str);
        ignored.chain(IGNORED_LABELS).chain(AGENT_POOL_LABELS).all(|key| key != label)
    }
}

#[cfg(test)]
mod tests {
    use crate::model::{CommandLine, Labels};

    #[test]
    fn similar_means_the_same_labels_but_for_those_that_the_flags_leave_out() {
        let labels = |text: &str| -> Labels {
            let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.map(|(key, value)| (key.into(), value.into())).collect()
        };
        for (flag, one, other, similar) in [
            ("", "type=m5 lifecycle=spot topology.kubernetes.io/zone=a", "type=m5", true),
            ("", "type=m5 market=spot", "type=m5", false),
            ("", "type=m5 agentpool=a", "type=c5 agentpool=a", true),
            ("--balancing-ignore-label=type", "type=m5", "type=c5", true),
            ("--balancing-label=team", "team=a type=m5", "team=a type=c5", true),
            ("--balancing-label=team", "type=m5", "type=m5", false),
        ] {
            let line = CommandLine::new("", ["--balance-similar-node-groups", flag]);
            let found = line.balancing().unwrap().are_similar(&labels(one), &labels(other));
            assert_eq!(found, similar, "{flag}: {one} and {other}");
        }
    }
}
