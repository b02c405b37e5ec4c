//! How each workload stands, and how its pods' moves are going.

use std::collections::HashMap;
use std::time::Duration;

use super::snapshot::{ClusterSnapshot, NodeInfo};
use crate::model::{Move, Pod, PodKey, Role, TimestampExt};

/// Within this time the watch shows an eviction, or the new pod of a rollout.
const SHOWS_WITHIN: Duration = Duration::from_secs(3);
/// A pod whose eviction was refused lets the others go first for this long.
const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Owners {
    replicas: HashMap<PodKey, Replicas>,
    /// By the pod that was sent off.
    moves: HashMap<PodKey, Progress>,
    /// A replacement is about to be placed.
    pub placing: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Replicas {
    /// Not stopping.
    pub live: u32,
    pub bound: u32,
    pub ready: u32,
    pub stopping: u32,
    /// Sent off, and not yet replaced.
    pub moving: u32,
    /// A drain has some of them to move, or has just moved one.
    pub draining: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// Its replacement has no node yet, or doesn't exist.
    Placing,
    /// Its replacement has a node, and it stays until that is Ready.
    Surging,
    /// It has stopped or is stopping, and its replacement is not Ready yet.
    Starting,
    Refused,
}

impl Replicas {
    /// How many there are meant to be, as far as pods can tell.
    pub fn count(self) -> u32 {
        self.live + self.stopping.max(self.moving)
    }
}

impl Owners {
    /// Also takes the moves that have ended off their nodes.
    pub fn new(cluster: &mut ClusterSnapshot<'_>) -> Self {
        let mut owners = Self::default();
        for pod in cluster.inventory.pods.values().filter(|pod| pod.role == Role::Work) {
            let Some(replicas) = owners.of_mut(pod) else { continue };
            let live = pod.gone_by.is_none();
            replicas.live += u32::from(live);
            replicas.bound += u32::from(live && pod.node.is_some());
            replicas.ready += u32::from(live && pod.ready);
            replicas.stopping += u32::from(!live);
        }
        for node in cluster.nodes.iter_mut().filter(|node| node.marks.drain.is_some()) {
            owners.drain(node);
            let mut moves = std::mem::take(&mut node.marks.moves);
            moves.retain(|one| {
                let Some(progress) = owners.progress(one, node, cluster.now.after(one.at)) else {
                    return false;
                };
                owners.placing |= progress == Progress::Placing && cluster.now < one.until;
                owners.note(one, progress);
                true
            });
            node.marks.moves = moves;
        }
        owners
    }

    pub fn of(&self, pod: &Pod) -> Option<Replicas> {
        self.replicas.get(&pod.owner.as_ref()?.key).copied()
    }

    pub fn move_of(&self, pod: &Pod) -> Option<Progress> {
        self.moves.get(&pod.key).copied()
    }

    pub fn is_moving(&self, pod: &Pod) -> bool {
        self.move_of(pod).is_some_and(|progress| progress != Progress::Refused)
    }

    pub fn drain(&mut self, node: &NodeInfo<'_>) {
        for (_, pod) in node.work.iter().chain(&node.leaving) {
            self.of_mut(pod).into_iter().for_each(|replicas| replicas.draining = true);
        }
    }

    pub fn note(&mut self, one: &Move, progress: Progress) {
        self.moves.insert(one.pod, progress);
        let replicas = self.replicas.entry(one.owner).or_default();
        replicas.moving += u32::from(matches!(progress, Progress::Placing | Progress::Surging));
        replicas.draining = true;
    }

    fn of_mut(&mut self, pod: &Pod) -> Option<&mut Replicas> {
        Some(self.replicas.entry(pod.owner.as_ref()?.key).or_default())
    }

    /// `None` once it has ended.
    fn progress(&self, one: &Move, node: &NodeInfo<'_>, age: Duration) -> Option<Progress> {
        let Replicas { live, bound, ready, .. } =
            self.replicas.get(&one.owner).copied().unwrap_or_default();
        match node.work.iter().find(|(_, pod)| pod.key == one.pod) {
            None if bound < one.replicas => Some(Progress::Placing),
            None => (ready < one.replicas).then_some(Progress::Starting),
            Some((_, pod)) if pod.surges() && one.replicas == 1 && live > 1 => {
                Some(if bound > 1 { Progress::Surging } else { Progress::Placing })
            }
            Some(_) if age < SHOWS_WITHIN => Some(Progress::Placing),
            Some(_) => (age < RETRY_AFTER).then_some(Progress::Refused),
        }
    }
}
