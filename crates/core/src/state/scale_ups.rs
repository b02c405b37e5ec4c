//! Follows each reply to its outcome.
//!
//! A reply only names groups. Cluster-autoscaler may then raise one of them by less than it
//! offered, or none, so an [`Attempt`] begins when a raise shows in the cloud. Hand-over adds
//! further attempts to the same [`ScaleUp`]. Each part of a raise that was balanced over several
//! groups is a scale-up of its own.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attempt, Groups, Nodes, Outcome, REPLACES_WITHIN, ScaleUp, WRITE_SETTLES};
use crate::model::{
    FailureClass, GroupId, InstanceId, LaunchFailure, NodeGroup, PodKey, ScaleUpRequest,
    TimestampExt, WRITE_WINDOW,
};
use crate::settings::Settings;

/// Allows for a cloud's clock, and its rounding to seconds.
pub(super) const CLOCK_SLACK: Duration = Duration::from_secs(3);

const MAX_SCALE_UPS: usize = 128;
/// In all of them together. These two bound memory, however many scale-ups fail.
const MAX_PODS: usize = 200_000;

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ScaleUps(pub(crate) Vec<ScaleUp>);

/// Something that the rest of the state must hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consequence {
    NeverTried(Vec<PodKey>),
    SpotFailed(GroupId, Vec<PodKey>),
    TimedOut(GroupId),
    /// Some of a raise's nodes joined, and this many never did.
    PartlyJoined(GroupId, u32),

    Filled {
        group: GroupId,
        pods: Vec<PodKey>,
        raised_at: Timestamp,
        machines: Vec<InstanceId>,
        fell_back: bool,
        /// Hand-over raised it, in this process or, if it is adopted, in another.
        ours: bool,
        adopted: bool,
    },
}

impl ScaleUps {
    pub fn iter(&self) -> impl Iterator<Item = &ScaleUp> {
        self.0.iter()
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.0.iter().flat_map(|scale_up| &scale_up.attempts)
    }

    pub fn add(&mut self, scale_up: ScaleUp) {
        let pods =
            |all: &[ScaleUp]| all.iter().map(|scale_up| scale_up.request.pods.len()).sum::<usize>();
        while self.0.len() >= MAX_SCALE_UPS || pods(&self.0) > MAX_PODS {
            self.0.remove(0);
        }
        self.insert(self.0.len(), scale_up);
    }

    fn insert(&mut self, index: usize, mut scale_up: ScaleUp) {
        while self.iter().any(|other| other.asked_at == scale_up.asked_at) {
            scale_up.asked_at = scale_up.asked_at.plus(Duration::from_nanos(1));
        }
        let is_coming = |other: &&mut ScaleUp| {
            !other.named.is_empty()
                || other.attempts.iter().any(|one| {
                    one.outcome == Outcome::Pending
                        || matches!(one.outcome, Outcome::Failed { .. }) && !one.reset
                })
        };
        for other in self.0.iter_mut().filter(is_coming) {
            // Cluster-autoscaler knows nothing of what we buy for held pods.
            other.crowded |= scale_up.held.is_empty();
            scale_up.crowded = true;
        }
        self.0.insert(index, scale_up);
    }

    /// How many nodes were last asked of the group at once, if it brought none of them.
    pub fn refused_whole(&self, group: &NodeGroup) -> Option<u32> {
        let latest = self.0.iter().rev().find_map(|scale_up| {
            let named = scale_up
                .request
                .candidate(&group.id)
                .filter(|_| scale_up.named.contains(&group.id));
            let attempts = || scale_up.attempts.iter().filter(|attempt| attempt.group == group.id);
            let attempted = attempts().next_back().map(|last| {
                let none = attempts().all(|attempt| attempt.progress(group, None).launched == 0);
                none.then_some(last.nodes)
            });
            attempted.or(named.map(|option| Some(option.nodes)))
        });
        latest.unwrap_or(Some(group.size.shortfall()))
    }

    /// Credits a rise in the desired size to our own write, and then to the replies that named the
    /// group, oldest first. Returns whether some of it is left unexplained.
    pub fn resized(&mut self, before: &NodeGroup, desired: u32, balances: bool) -> bool {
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
        let mut index = 0;
        while let Some(scale_up) = self.0.get_mut(index).filter(|_| rise > 0) {
            let (nodes, rest) = scale_up.begin(before, rise, ahead, balances);
            (rise, ahead, index) = (rise - nodes, ahead + nodes, index + 1);
            if let Some(rest) = rest {
                self.insert(index, rest);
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
                    // The answer to a direct launch says what it brought, and a size has yet to show.
&& !attempt.is_in_doubt()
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
        let theirs = attempts.filter(|attempt| attempt.is_theirs() && !attempt.announced);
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
                // Another process's write has not been put into our own picture of the group.
                let could_show =
                    !scale_up.adopted || tracked.read_at.after(attempt.at) >= WRITE_SETTLES;
                let unreplaced = attempt.replaces
                    && progress.launched < attempt.nodes
                    && now.after(attempt.at) >= REPLACES_WITHIN;
                match attempt.outcome {
                    Outcome::Filled { .. } | Outcome::Withdrawn { .. } => {}
                    _ if !attempt.is_in_doubt()
                        && progress.ready > 0
                        && progress.ready >= attempt.nodes =>
                    {
                        attempt.outcome = Outcome::Filled { at: now };

                        let came = attempt.arrivals(&tracked.group).skip(attempt.ahead as usize);
                        consequences.push(Consequence::Filled {
                            group: attempt.group.clone(),
                            pods: scale_up.request.keys(&attempt.pods),
                            raised_at: attempt.at,
                            machines: came.take(attempt.nodes as usize).cloned().collect(),
                            fell_back: scale_up.spot_failed && !attempt.spot,
                            ours: attempt.ours.is_some(),
                            adopted: scale_up.adopted,
                        });
                    }
                    Outcome::Pending if attempt.is_void() || unreplaced => {
                        attempt.outcome = Outcome::Failed {
                            at: now,
                            class: FailureClass::Unknown,
                            lingers: false,
                        };
                        consequences.extend(charge(attempt, &scale_up.request));
                    }
                    Outcome::Pending if could_show && attempt.was_withdrawn(tracked, &progress) => {
                        attempt.outcome = Outcome::Withdrawn { at: now };
                        // Cluster-autoscaler withdraws its own raise only for a failure.
                        consequences.extend(
                            charge(attempt, &scale_up.request).filter(|_| attempt.is_theirs()),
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
                    Outcome::Failed { .. } => attempt.reset |= tracked.group.size.shortfall() == 0,
                    Outcome::Pending => {}
                }
            }
        }
        self.0.retain(|scale_up| scale_up.still_matters(nodes.flags, settings, now));
        consequences
    }
}

/// What a failed attempt costs its pods' budget.
fn charge(attempt: &Attempt, request: &ScaleUpRequest) -> Option<Consequence> {
    attempt
        .spot
        .then(|| Consequence::SpotFailed(attempt.group.clone(), request.keys(&attempt.pods)))
}
