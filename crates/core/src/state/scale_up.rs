//! Follows each reply to its outcome.
//!
//! A reply only names groups. Cluster-autoscaler may then raise one of them by less than it
//! offered, or none, so an [`Attempt`] begins when a raise shows in the cloud. Hand-over adds
//! further attempts to the same [`ScaleUp`].

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::As;

use super::attempt::{Attempt, Outcome};
use super::{Groups, Nodes};
use crate::model::{
    AutoscalerFlags, CapacityType, FailureClass, GroupId, Indices, InstanceId, LaunchFailure,
    NodeGroup, PodKey, PodSet, ScaleUpRequest, TimestampExt, WRITE_WINDOW, is_default,
};
use crate::settings::Settings;

/// Allows for a cloud's clock, and its rounding to seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(3);

const MAX_SCALE_UPS: usize = 128;
/// In all of them together. These two bound memory, however many scale-ups fail.
const MAX_PODS: usize = 200_000;
/// The options of a request that hand-over may choose from.
pub const MAX_OPTIONS: usize = 32;
/// Cluster-autoscaler can't give up on a raise this soon after making it.
const SAME_LOOP: Duration = Duration::from_secs(3);

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ScaleUps(pub(crate) Vec<ScaleUp>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaleUp {
    pub asked_at: Timestamp,
    /// Its options, the most useful to hand-over first.
    #[serde(rename = "offer")]
    pub request: Arc<ScaleUpRequest>,
    /// Each candidate's desired size at the time.
    pub sizes: BTreeMap<GroupId, u32>,
    /// Our reply, until cluster-autoscaler's write shows or clearly won't come.
    pub named: Vec<GroupId>,
    /// Oldest first. A pod is the concern of the last that has it.
    pub attempts: Vec<Attempt>,
    /// Pods that have been asked about again and answered for, so are another scale-up's now.
    #[serde(with = "As::<Indices>")]
    pub superseded: PodSet,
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
    /// It is another process's, and only its holds are ours to keep.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
}

/// Something that the rest of the state must hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consequence {
    NeverTried(Vec<PodKey>),
    SpotFailed(GroupId, Vec<PodKey>),
    TimedOut(GroupId),
    /// Some of a raise's nodes joined, and this many never did.
    PartlyJoined(GroupId, u32),

    /// `fallbacks` is the machines that came, if they came as a fallback.
    Filled {
        group: GroupId,
        pods: Vec<PodKey>,
        raised_at: Timestamp,
        fallbacks: Vec<InstanceId>,
    },
}

impl ScaleUps {
    pub fn iter(&self) -> impl Iterator<Item = &ScaleUp> {
        self.0.iter()
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.0.iter().flat_map(|scale_up| &scale_up.attempts)
    }

    pub fn replied(
        &mut self,
        request: ScaleUpRequest,
        named: Vec<GroupId>,
        spot_failed: bool,
        groups: &Groups,
        flags: &AutoscalerFlags,
        now: Timestamp,
    ) {
        let answered: HashSet<_> = request.keys(&request.placed_by(&named)).into_iter().collect();
        let same_loop = SAME_LOOP.min(flags.scan_interval);
        for earlier in
            self.0.iter_mut().filter(|earlier| !earlier.is_upcoming(&request, same_loop, now))
        {
            earlier.superseded |= earlier.request.pods_where(|pod| answered.contains(&pod.key));
        }
        let pods =
            |all: &[ScaleUp]| all.iter().map(|scale_up| scale_up.request.pods.len()).sum::<usize>();
        while self.0.len() >= MAX_SCALE_UPS || pods(&self.0) > MAX_PODS {
            self.0.remove(0);
        }
        let tracked =
            request.candidates.iter().filter_map(|candidate| groups.get(&candidate.group));
        self.0.push(ScaleUp {
            asked_at: now,
            sizes: tracked
                .map(|tracked| (tracked.group.id.clone(), tracked.group.size.desired))
                .collect(),
            declined: request.pods_where(|pod| pod.placeholder),
            request: Arc::new(request),
            named,
            attempts: Vec::new(),
            superseded: PodSet::new(),
            refused: Vec::new(),
            spot_failed,
            overtaken: false,
            adopted: false,
        });
    }

    /// Credits a rise in the desired size to our own write, and then to the replies that named the
    /// group, oldest first. Returns whether some of it is left unexplained.
    pub fn resized(&mut self, before: &NodeGroup, desired: u32) -> bool {
        let mut rise = desired.saturating_sub(before.size.desired);
        let mut ahead = before.size.owed();
        for attempt in self.0.iter_mut().flat_map(|scale_up| &mut scale_up.attempts) {
            let awaited = attempt.group == before.id && attempt.is_in_doubt();
            if let Some(write) = &mut attempt.ours
                && awaited
                && !write.unsent
                && desired >= write.to
            {
                write.seen = true;
                rise = rise.saturating_sub(attempt.nodes);
                ahead += attempt.nodes;
            }
        }
        for scale_up in &mut self.0 {
            if rise > 0 {
                let nodes = scale_up.begin(before, rise, ahead);
                rise -= nodes;
                ahead += nodes;
            }
        }
        rise > 0
    }

    /// The group rose while we were away, so cluster-autoscaler chose without us, perhaps for the
    /// pods of any scale-up that had it on offer.
    pub fn overtaken(&mut self, group: &GroupId) {
        for scale_up in &mut self.0 {
            scale_up.overtaken |= scale_up.request.candidate(group).is_some();
        }
    }

    pub fn failed(
        &mut self,
        group: &NodeGroup,
        failure: &LaunchFailure,
        now: Timestamp,
    ) -> Vec<Consequence> {
        // Short of a time-out, a failure is not that of a raise whose machines have all launched.
        let timed_out = failure.diagnosis.class == FailureClass::Timeout;
        let follows = |moment| failure.at.plus(CLOCK_SLACK) >= moment;
        let failed =
            Outcome::Failed { at: now, class: failure.diagnosis.class, lingers: failure.lingers };
        let mut consequences = Vec::new();
        for scale_up in &mut self.0 {
            for attempt in scale_up.attempts.iter_mut().filter(|attempt| attempt.group == group.id)
            {
                if attempt.outcome == Outcome::Pending
                    && !attempt.is_unsent()
                    && (timed_out || attempt.progress(group, None).launched < attempt.nodes)
                    && follows(attempt.at)
                {
                    attempt.outcome = failed;
                    consequences.extend(charge(attempt, &scale_up.request));
                }
            }
        }
        consequences
    }

    /// The groups that cluster-autoscaler has newly raised, each with the time of our reply.
    pub fn take_raised(&mut self) -> Vec<(Timestamp, GroupId)> {
        let attempts = self.0.iter_mut().flat_map(|scale_up| &mut scale_up.attempts);
        let theirs = attempts.filter(|attempt| attempt.ours.is_none() && !attempt.announced);
        let announce = |attempt: &mut Attempt| {
            attempt.announced = true;
            (attempt.at, attempt.group.clone())
        };
        theirs.map(announce).collect()
    }

    /// Draws conclusions only from reads, never from silence: a cloud that can't be read fails no
    /// group.
    pub fn review(
        &mut self,
        groups: &Groups,
        nodes: Nodes<'_>,
        settings: &Settings,
        now: Timestamp,
    ) -> Vec<Consequence> {
        let mut consequences = Vec::new();
        for scale_up in &mut self.0 {
            let window_end = scale_up.asked_at.plus(WRITE_WINDOW);
            if !scale_up.named.is_empty() && scale_up.named_were_read_after(window_end, groups) {
                consequences.push(scale_up.never_shown(groups));
                scale_up.close_reply();
            }
            for attempt in &mut scale_up.attempts {
                scale_up.spot_failed |=
                    attempt.spot && matches!(attempt.outcome, Outcome::Failed { .. });
                let listed =
                    groups.get(&attempt.group).filter(|tracked| tracked.group.instances.is_some());
                let Some(tracked) = listed else { continue };
                let progress = attempt.progress(&tracked.group, nodes.ready);
                let overdue = tracked.read_at
                    >= attempt.deadline(&tracked.group, nodes, settings.launch_timeout);
                match attempt.outcome {
                    Outcome::Filled { .. } | Outcome::Withdrawn { .. } => {}
                    _ if progress.ready > 0 && progress.ready >= attempt.nodes => {
                        attempt.outcome = Outcome::Filled { at: now };
                        let fell_back =
                            if scale_up.spot_failed && !attempt.spot { attempt.nodes } else { 0 };
                        let came = attempt.arrivals(&tracked.group).skip(attempt.ahead as usize);
                        consequences.push(Consequence::Filled {
                            group: attempt.group.clone(),
                            pods: scale_up.request.keys(&attempt.pods),
                            raised_at: attempt.at,
                            fallbacks: came.take(fell_back as usize).cloned().collect(),
                        });
                    }
                    Outcome::Pending if attempt.is_void() => {
                        attempt.outcome = Outcome::Failed {
                            at: now,
                            class: FailureClass::Unknown,
                            lingers: false,
                        };
                        consequences.extend(charge(attempt, &scale_up.request));
                    }
                    Outcome::Pending if attempt.was_withdrawn(tracked, &progress) => {
                        attempt.outcome = Outcome::Withdrawn { at: now };
                        // Cluster-autoscaler withdraws its own raise only for a failure.
                        consequences.extend(
                            charge(attempt, &scale_up.request).filter(|_| attempt.ours.is_none()),
                        );
                    }
                    Outcome::Pending if overdue && progress.any_joined => {
                        attempt.outcome = Outcome::Failed {
                            at: now,
                            class: FailureClass::Timeout,
                            lingers: true,
                        };
                        let absent = attempt.nodes - progress.ready;
                        consequences.push(Consequence::PartlyJoined(attempt.group.clone(), absent));
                    }
                    Outcome::Pending if overdue => {
                        consequences.push(Consequence::TimedOut(attempt.group.clone()));
                    }
                    Outcome::Pending | Outcome::Failed { .. } => {}
                }
            }
        }
        self.0.retain(|scale_up| scale_up.still_matters(nodes.flags, settings, now));
        consequences
    }
}

impl ScaleUp {
    fn still_matters(&self, flags: &AutoscalerFlags, settings: &Settings, now: Timestamp) -> bool {
        let age = now.after(self.asked_at);
        let open = |attempt: &Attempt| match attempt.outcome {
            Outcome::Pending | Outcome::Failed { .. } => true,
            _ if attempt.ours.is_some() => true,
            Outcome::Filled { at } => {
                now.after(at) < flags.sees_nodes_within()
                    && self.request.pods.iter().any(|pod| pod.placeholder)
            }
            Outcome::Withdrawn { .. } => false,
        };
        age < settings.launch_timeout + flags.times_out_within()
            && (!self.named.is_empty() || self.attempts.iter().any(open))
    }

    fn named_were_read_after(&self, moment: Timestamp, groups: &Groups) -> bool {
        self.named.iter().filter_map(|id| groups.get(id)).all(|tracked| tracked.read_at >= moment)
    }

    /// A raise can fail and be undone between two reads, and then only its failure shows.
    fn never_shown(&self, groups: &Groups) -> Consequence {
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

    /// Whether cluster-autoscaler, making a later request, still counted this raise as coming. It
    /// then asks only for the rest, though it may name the same pods, as replicas are alike to it.
    fn is_upcoming(&self, later: &ScaleUpRequest, same_loop: Duration, now: Timestamp) -> bool {
        let in_force =
            |attempt: &Attempt| attempt.ours.is_none() && attempt.outcome == Outcome::Pending;
        let mut groups =
            self.named.iter().chain(self.attempts.iter().map(|attempt| &attempt.group));
        self.attempts.iter().all(in_force)
            && (now.after(self.asked_at) < same_loop
                || groups.all(|group| later.candidate(group).is_some()))
    }

    fn close_reply(&mut self) {
        self.named = Vec::new();
        if self.request.candidates.len() > MAX_OPTIONS {
            let request = Arc::make_mut(&mut self.request);
            request.candidates.truncate(MAX_OPTIONS);
            request.candidates.shrink_to_fit();
            self.sizes.retain(|group, _| request.candidate(group).is_some());
        }
    }

    /// If this reply named the group, takes what it offered of a `rise`, and returns how much.
    fn begin(&mut self, before: &NodeGroup, rise: u32, ahead: u32) -> u32 {
        let named = self.request.candidate(&before.id).filter(|_| self.named.contains(&before.id));
        let Some(candidate) = named else { return 0 };
        let nodes = rise.min(candidate.nodes);
        let work =
            self.request.work(&candidate.pods) * f64::from(nodes) / f64::from(candidate.nodes);
        let mut attempt = Attempt::new(before, nodes, candidate.pods.clone(), work, self.asked_at);
        attempt.ahead = ahead;
        self.attempts.push(attempt);
        self.close_reply();
        nodes
    }
}

/// What a failed attempt costs its pods' budget.
fn charge(attempt: &Attempt, request: &ScaleUpRequest) -> Option<Consequence> {
    attempt
        .spot
        .then(|| Consequence::SpotFailed(attempt.group.clone(), request.keys(&attempt.pods)))
}
