//! Follows each reply to its outcome.
//!
//! A reply only names groups. Cluster-autoscaler may then raise one of them by less than it
//! offered, or none, so an [`Attempt`] begins when a raise shows in the cloud.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::As;

use super::{Fleet, Settings};
use crate::model::{
    GroupId, Indices, InstanceId, LaunchFailure, Market, Moment, NodeGroup, Offer, PodKey, PodSet,
};

/// Cluster-autoscaler writes right after our reply, with retries. After this, no write is coming.
const WRITE_WINDOW: Duration = Duration::from_secs(20);
/// Allows for a cloud's clock, and its rounding to seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(3);
/// How long an attempt is kept after it has ended.
const KEEP_ENDED: Duration = Duration::from_mins(2);
/// How long anything is followed past the launch timeout.
const KEEP_OPEN: Duration = Duration::from_mins(25);
const MOST_SCALE_UPS: usize = 128;

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ScaleUps(Vec<ScaleUp>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaleUp {
    pub asked_at: Timestamp,
    pub offer: Arc<Offer>,
    /// Our reply, until cluster-autoscaler's write shows or clearly won't come.
    pub named: Vec<GroupId>,
    pub attempts: Vec<Attempt>,
}

/// One raise of one group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub group: GroupId,
    pub at: Timestamp,
    pub nodes: u32,
    pub spot: bool,
    #[serde(with = "As::<Indices>")]
    pub pods: PodSet,
    /// The machines that were there before.
    before: BTreeSet<InstanceId>,
    /// The machines that earlier raises were still owed.
    ahead: u32,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pending,
    Failed {
        at: Timestamp,
        lingers: bool,
    },
    Filled {
        at: Timestamp,
    },
    /// The size was put back before anything came, and we saw no failure.
    Withdrawn {
        at: Timestamp,
    },
}

/// Something that the rest of the facts must hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Development {
    NeverTried(Vec<PodKey>),
    SpotFailed(GroupId, Vec<PodKey>),
    TimedOut(GroupId),
    Filled(GroupId, Vec<PodKey>),
}

impl ScaleUps {
    pub fn iter(&self) -> impl Iterator<Item = &ScaleUp> {
        self.0.iter()
    }

    /// Asking again for the same pods shows that an earlier reply, if still unused, never will be.
    pub fn asked(&mut self, offer: &Offer, fleet: &Fleet) -> Vec<Development> {
        let asked: HashSet<_> = offer.pods.iter().map(|pod| pod.key).collect();
        let mut developments = Vec::new();
        for earlier in self.0.iter_mut().filter(|earlier| !earlier.named.is_empty()) {
            if earlier.offer.pods.iter().any(|pod| asked.contains(&pod.key)) {
                if earlier.named_were_read_after(earlier.asked_at.plus(CLOCK_SLACK), fleet) {
                    developments.push(earlier.never_tried());
                }
                earlier.named.clear();
            }
        }
        self.0.retain(ScaleUp::is_open);
        developments
    }

    pub fn replied(&mut self, offer: Arc<Offer>, named: Vec<GroupId>, now: Timestamp) {
        if self.0.len() >= MOST_SCALE_UPS {
            self.0.remove(0);
        }
        self.0.push(ScaleUp { asked_at: now, offer, named, attempts: Vec::new() });
    }

    /// Credits a rise in the desired size to the replies that named the group, oldest first.
    pub fn resized(&mut self, before: &NodeGroup, desired: u32) {
        let mut rise = desired.saturating_sub(before.size.desired);
        let mut ahead = before.size.shortfall();
        for scale_up in &mut self.0 {
            if rise > 0 {
                let nodes = scale_up.begin(before, rise, ahead);
                rise -= nodes;
                ahead += nodes;
            }
        }
    }

    pub fn failed(
        &mut self,
        group: &NodeGroup,
        failure: &LaunchFailure,
        now: Timestamp,
    ) -> Vec<Development> {
        let follows = |moment| failure.at.plus(CLOCK_SLACK) >= moment;
        let mut developments = Vec::new();
        for scale_up in &mut self.0 {
            // A quick failure can show before the raise does, or after it has been undone. A group
            // that was already short explains its failure without one.
            if group.size.shortfall() == 0 && follows(scale_up.asked_at) {
                scale_up.begin(group, 0, 0);
            }
            for attempt in &mut scale_up.attempts {
                if attempt.group == group.id
                    && attempt.outcome == Outcome::Pending
                    && follows(attempt.at)
                {
                    attempt.outcome = Outcome::Failed { at: now, lingers: failure.lingers };
                    developments.extend(attempt.charge(&scale_up.offer));
                }
            }
        }
        developments
    }

    /// Draws conclusions only from reads, never from silence: a cloud that can't be read fails no
    /// group.
    pub fn review(
        &mut self,
        fleet: &Fleet,
        ready: Option<&HashSet<InstanceId>>,
        settings: &Settings,
        now: Timestamp,
    ) -> Vec<Development> {
        let mut developments = Vec::new();
        for scale_up in &mut self.0 {
            let window_end = scale_up.asked_at.plus(WRITE_WINDOW);
            if !scale_up.named.is_empty() && scale_up.named_were_read_after(window_end, fleet) {
                developments.push(scale_up.never_tried());
                scale_up.named.clear();
            }
            for attempt in &mut scale_up.attempts {
                let Some(known) = fleet.get(&attempt.group) else { continue };
                let progress = attempt.progress(&known.group, ready);
                let overdue = known.read_at.after(attempt.at) >= settings.launch_timeout;
                match attempt.outcome {
                    Outcome::Filled { .. } | Outcome::Withdrawn { .. } => {}
                    _ if progress.ready > 0 && progress.ready >= attempt.nodes => {
                        attempt.outcome = Outcome::Filled { at: now };
                        let pods = attempt.pod_keys(&scale_up.offer);
                        developments.push(Development::Filled(attempt.group.clone(), pods));
                    }
                    Outcome::Pending
                        if progress.launched == 0 && known.group.size.shortfall() == 0 =>
                    {
                        attempt.outcome = Outcome::Withdrawn { at: now };
                        developments.extend(attempt.charge(&scale_up.offer));
                    }
                    Outcome::Pending if overdue && progress.ready == 0 => {
                        developments.push(Development::TimedOut(attempt.group.clone()));
                    }
                    Outcome::Pending | Outcome::Failed { .. } => {}
                }
            }
            scale_up.attempts.retain(|attempt| match attempt.outcome {
                Outcome::Filled { at } | Outcome::Withdrawn { at } => now.after(at) < KEEP_ENDED,
                Outcome::Pending | Outcome::Failed { .. } => true,
            });
        }
        let keep = settings.launch_timeout + KEEP_OPEN;
        self.0.retain(|scale_up| scale_up.is_open() && now.after(scale_up.asked_at) < keep);
        developments
    }
}

impl ScaleUp {
    fn is_open(&self) -> bool {
        !self.named.is_empty() || !self.attempts.is_empty()
    }

    fn named_were_read_after(&self, moment: Timestamp, fleet: &Fleet) -> bool {
        self.named.iter().filter_map(|id| fleet.get(id)).all(|known| known.read_at >= moment)
    }

    fn never_tried(&self) -> Development {
        let named = self.named.iter().filter_map(|id| self.offer.candidate(id));
        let pods = named.fold(PodSet::new(), |all, candidate| all | &candidate.pods);
        Development::NeverTried(self.offer.pods_in(&pods).map(|pod| pod.key).collect())
    }

    /// If this reply named the group, takes what it offered of a `rise`, and returns how much.
    fn begin(&mut self, before: &NodeGroup, rise: u32, ahead: u32) -> u32 {
        let named = self.offer.candidate(&before.id).filter(|_| self.named.contains(&before.id));
        let Some(candidate) = named else { return 0 };
        let nodes = rise.min(candidate.nodes);
        let mut markets = before.split(before.size.desired, nodes.max(1));
        self.attempts.push(Attempt {
            group: before.id.clone(),
            at: self.asked_at,
            nodes,
            spot: markets.any(|(market, _)| market == Market::Spot),
            pods: candidate.pods.clone(),
            before: before.instances.clone(),
            ahead,
            outcome: Outcome::Pending,
        });
        self.named.clear();
        nodes
    }
}

pub struct Progress {
    pub launched: u32,
    /// The same as `launched` where no cluster can be read.
    pub ready: u32,
}

impl Attempt {
    pub fn progress(&self, group: &NodeGroup, ready: Option<&HashSet<InstanceId>>) -> Progress {
        let count = |machines: usize| u32::try_from(machines).unwrap_or(u32::MAX);
        let new = || group.instances.difference(&self.before);
        let arrived = count(new().count());
        let joined = count(new().filter(|id| ready.is_none_or(|ready| ready.contains(id))).count());
        let launched = if group.size.weighted && arrived > 0 {
            self.nodes.saturating_sub(group.size.shortfall()).max(1)
        } else {
            arrived.saturating_sub(self.ahead).min(self.nodes)
        };
        Progress {
            launched,
            ready: if joined == arrived { launched } else { joined.min(launched) },
        }
    }

    fn pod_keys(&self, offer: &Offer) -> Vec<PodKey> {
        offer.pods_in(&self.pods).map(|pod| pod.key).collect()
    }

    /// What this attempt's failure costs its pods' budget.
    fn charge(&self, offer: &Offer) -> Option<Development> {
        self.spot.then(|| Development::SpotFailed(self.group.clone(), self.pod_keys(offer)))
    }
}
