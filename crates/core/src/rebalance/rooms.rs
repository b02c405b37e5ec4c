//! Keeps a placeholder for each pod that is to move.

use std::time::Duration;

use super::planner::Planner;
use super::snapshot::{NamedPod, Placeholder};
use super::{DrainBlocker, Reservation};
use crate::model::{DrainReason, PLACEHOLDER_LIFETIME, Pod, TimestampExt};

/// A placeholder is made anew this long before it would end.
const RENEW_BEFORE: Duration = Duration::from_mins(2);
/// Room is left unguarded for this long at most, while a pod stops.
const UNGUARDED: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Missing,
    /// Its placeholder must be made anew.
    Useless,
    Unbound,
    /// A node that is Ready may still start no pod.
    Starting,
    Running(usize),
}

impl Placeholder<'_> {
    pub fn is_old(&self, now: jiff::Timestamp) -> bool {
        now.after(self.pod.created) + RENEW_BEFORE >= PLACEHOLDER_LIFETIME
    }
}

/// How long after its eviction a pod's replacement can be placed, if its placeholder goes with that
/// eviction. The scheduler would take any free room before it displaced a placeholder.
pub(super) fn gives_way(pod: &Pod) -> Option<Duration> {
    let terms = &pod.spec.eviction;
    if terms.replaced_at_once {
        Some(Duration::ZERO)
    } else {
        Some(terms.grace).filter(|grace| *grace <= UNGUARDED)
    }
}

impl<'a> Planner<'a> {
    pub(super) fn room_of(&self, pod: NamedPod<'a>) -> Room {
        let cluster = &self.cluster;
        let Some(placeholder) = cluster.placeholders.get(&pod.1.key) else { return Room::Missing };
        match placeholder.at {
            _ if placeholder.is_old(cluster.now) => Room::Useless,
            None => Room::Unbound,
            Some(at) if !cluster.nodes[at].is_sound() || !cluster.neighbours.admit(pod, at) => {
                Room::Useless
            }
            Some(at) if placeholder.pod.ready => Room::Running(at),
            Some(_) => Room::Starting,
        }
    }

    /// Keeps the placeholders that are of use, and asks for those that are missing. While `paused`,
    /// nothing is left that could make cluster-autoscaler buy.
    pub(super) fn keep_rooms(
        &mut self,
        at: usize,
        reason: DrainReason,
        pods: &[NamedPod<'a>],
        paused: bool,
    ) -> Result<(), DrainBlocker> {
        let slow =
            self.cluster.nodes[at].leaving.iter().filter(|(_, pod)| gives_way(pod).is_none());
        self.kept.extend(slow.map(|(_, pod)| pod.key));
        let mut missing = Vec::new();
        for &pod in pods {
            match self.room_of(pod) {
                Room::Missing if !paused && !self.owners.is_moving(pod.1) => missing.push(pod),
                Room::Unbound if paused => {}
                Room::Missing | Room::Useless => {}
                Room::Unbound | Room::Starting | Room::Running(_) => {
                    self.kept.insert(pod.1.key);
                }
            }
        }
        let reservations = self.find_room(at, reason, &missing)?;
        self.plan.reserve.extend(reservations);
        Ok(())
    }

    /// A consolidation's placeholders name their nodes, so that nothing is bought. The others may go
    /// to any node that suits, even one that must be.
    pub(super) fn find_room(
        &mut self,
        at: usize,
        reason: DrainReason,
        pods: &[NamedPod<'a>],
    ) -> Result<Vec<Reservation>, DrainBlocker> {
        let hosts: Vec<_> = if reason == DrainReason::Consolidate {
            let packed = self.bins.pack(&mut self.cluster, at, pods).ok_or(DrainBlocker::NoRoom)?;
            packed.into_iter().map(|(pod, at)| (pod, Some(at))).collect()
        } else {
            pods.iter().map(|pod| (*pod, None)).collect()
        };
        let cluster = &self.cluster;
        let mut destinations = cluster.destinations(at, reason);
        let reservation = |(named @ (_, pod), host): (NamedPod<'a>, Option<usize>)| {
            let (is, shuns) = cluster.neighbours.tokens(named);
            Reservation {
                node: cluster.nodes[at].name.clone(),
                pod: pod.key,
                spec: pod.spec.clone(),
                also: destinations.of(named),
                host: host.map(|at| cluster.nodes[at].name.clone()),
                owner: pod.owner.as_ref().map(|owner| owner.key),
                is,
                shuns,
                urgent: !reason.is_chosen(),
            }
        };
        Ok(hosts.into_iter().map(reservation).collect())
    }
}
