//! One request of cluster-autoscaler's, and the raises that have been made for it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::As;

use super::{Attempt, CLOCK_SLACK, Consequence, Groups, Outcome};
use crate::model::{
    AutoscalerFlags, CapacityType, GroupId, Indices, NodeGroup, PodKey, PodSet, ScaleUpRequest,
    TimestampExt, is_default,
};
use crate::settings::Settings;

/// The options of a request that hand-over may choose from.
pub const MAX_OPTIONS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are stored as such")]
pub struct ScaleUp {
    /// No two have the same, so it also tells them apart.
    pub asked_at: Timestamp,
    /// Its options, the most useful to hand-over first.
    #[serde(rename = "offer")]
    pub request: Arc<ScaleUpRequest>,
    /// Each candidate's desired size at the time.
    pub sizes: BTreeMap<GroupId, u32>,
    /// The groups that our reply lets cluster-autoscaler raise, until its write shows or clearly won't come.
    pub named: Vec<GroupId>,
    /// It balanced the raise, and other groups have had this many of its nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub split_off: u32,
    /// Pods that we held though no node is coming for them, and so must buy for ourselves.
    #[serde(default, with = "As::<Indices>", skip_serializing_if = "PodSet::is_empty")]
    pub held: PodSet,
    /// Oldest first. A pod is the concern of the last that has it.
    pub attempts: Vec<Attempt>,
    /// Pods that have been asked about again and answered for, so are another scale-up's now.
    #[serde(with = "As::<Indices>")]
    pub superseded: PodSet,
    /// When a later request left it open whether cluster-autoscaler had given this raise up. Only a
    /// read that must be newer than that can tell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubted_at: Option<Timestamp>,
    /// Pods that we have decided not to hand over.
    #[serde(with = "As::<Indices>")]
    pub declined: PodSet,
    /// Groups that the cloud would not let us raise.
    pub refused: Vec<GroupId>,
    /// On-demand nodes for it are a fallback.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spot_failed: bool,
    /// Cluster-autoscaler has since chosen without this process, perhaps for the same pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overtaken: bool,
    /// Other nodes have been coming at the same time, so which pods a request names tells nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crowded: bool,
    /// It is another process's, and only its holds are ours to keep.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
}

impl ScaleUp {
    pub fn new(request: Arc<ScaleUpRequest>, groups: &Groups, now: Timestamp) -> Self {
        let tracked = request.candidates.iter().filter_map(|option| groups.get(&option.group));
        Self {
            asked_at: now,
            sizes: tracked
                .map(|tracked| (tracked.group.id.clone(), tracked.group.size.desired))
                .collect(),
            declined: request.pods_where(|pod| pod.placeholder),
            request,
            named: Vec::new(),
            split_off: 0,
            held: PodSet::new(),
            attempts: Vec::new(),
            superseded: PodSet::new(),
            doubted_at: None,
            refused: Vec::new(),
            spot_failed: false,
            overtaken: false,
            crowded: false,
            adopted: false,
        }
    }

    /// Whether its pods wait for us, so that a further request for them is held and not answered.
    pub fn is_in_our_hands(&self) -> bool {
        !self.held.is_empty()
            || self.attempts.iter().any(|one| !one.is_theirs() && !one.is_unsent())
    }
    pub(super) fn still_matters(
        &self,
        flags: &AutoscalerFlags,
        settings: &Settings,
        now: Timestamp,
    ) -> bool {
        let age = now.after(self.asked_at);
        let open = |attempt: &Attempt| match attempt.outcome {
            Outcome::Pending | Outcome::Failed { .. } => true,
            _ if !attempt.is_theirs() => true,
            Outcome::Filled { at } => {
                now.after(at) < flags.sees_nodes_within()
                    && self.request.pods.iter().any(|pod| pod.placeholder)
            }
            Outcome::Withdrawn { .. } => false,
        };
        age < settings.launch_timeout + flags.times_out_within()
            && (!self.named.is_empty()
                || !self.held.is_subset(&self.declined)
                || self.attempts.iter().any(open))
    }

    pub(super) fn named_were_read_after(&self, moment: Timestamp, groups: &Groups) -> bool {
        self.named.iter().filter_map(|id| groups.get(id)).all(|tracked| tracked.read_at >= moment)
    }

    /// A raise can fail and be undone between two reads, and then only its failure shows.
    pub(super) fn never_shown(&self, groups: &Groups) -> Consequence {
        let failed = self.named.iter().filter_map(|id| groups.get(id)).find(|tracked| {
            let refused =
                tracked.refused_at().is_some_and(|at| at.plus(CLOCK_SLACK) >= self.asked_at);
            refused && tracked.group.buys(CapacityType::Spot)
        });
        let pods = self.request.keys(&self.request.placed_by(&self.named));
        match failed {
            Some(tracked) => Consequence::SpotFailed(tracked.group.id.clone(), pods),
            None => Consequence::NeverTried(pods),
        }
    }

    /// Whether cluster-autoscaler, making a later request, still counted its own raise as coming. It
    /// then asks only for the rest, though it may name the same pods, as replicas are alike to it.
    pub fn is_counted_in(&self, later: &ScaleUpRequest, groups: &Groups) -> bool {
        // It backs a group off when it gives a raise up, and then doesn't offer it.
        let offered = |group| later.candidate(group).is_some();

        let Some(raise) = self.attempts.first().filter(|attempt| attempt.is_theirs()) else {
            return !self.named.is_empty() && self.named.iter().all(offered);
        };
        match raise.outcome {
            Outcome::Pending => offered(&raise.group),
            Outcome::Failed { .. } => {
                let short = groups
                    .get(&raise.group)
                    .is_some_and(|tracked| raise.missing(&tracked.group, None) > 0);
                // A restart makes it forget both the raise and the backoff, and ask about every pod.
                let asked: HashSet<PodKey> = later.pods.iter().map(|pod| pod.key).collect();
                short
                    && offered(&raise.group)
                    && self.request.pods_in(&raise.pods).any(|pod| !asked.contains(&pod.key))
            }
            Outcome::Filled { .. } | Outcome::Withdrawn { .. } => false,
        }
    }

    pub(super) fn close_reply(&mut self) {
        self.named = Vec::new();
        if self.request.candidates.len() > MAX_OPTIONS {
            let request = Arc::make_mut(&mut self.request);
            request.candidates.truncate(MAX_OPTIONS);
            request.candidates.shrink_to_fit();
            self.sizes.retain(|group, _| request.candidate(group).is_some());
        }
    }

    /// If this reply named the group, takes what it offered of a `rise`. Returns how much, and the
    /// scale-up that is to follow the rest, where cluster-autoscaler `balances`.
    pub(super) fn begin(
        &mut self,
        before: &NodeGroup,
        rise: u32,
        ahead: u32,
        balances: bool,
    ) -> (u32, Option<Self>) {
        let named = self.request.candidate(&before.id).filter(|_| self.named.contains(&before.id));
        let Some(candidate) = named else { return (0, None) };
        let expected = candidate.nodes.saturating_sub(self.split_off).max(1);
        let nodes = rise.min(expected);
        let work =
            self.request.work(&candidate.pods) * f64::from(nodes) / f64::from(candidate.nodes);
        let mut attempt = Attempt::new(before, nodes, candidate.pods.clone(), work, self.asked_at);
        attempt.ahead = ahead;
        self.named.retain(|group| *group != before.id);
        let rest = (balances && nodes < expected && !self.named.is_empty())
            .then(|| Self { split_off: self.split_off + nodes, ..self.clone() });
        self.attempts.push(attempt);
        self.close_reply();
        (nodes, rest)
    }
}
