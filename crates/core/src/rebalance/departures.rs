//! Which of the pods that have room are sent off now.
//!
//! The scheduler doesn't know whose room is whose. So only pods that are alike go together, and the
//! next go once their replacements have nodes.

use std::time::Duration;

use super::Eviction;
use super::planner::Planner;
use super::replicas::Progress;
use super::rooms::gives_way;
use super::snapshot::NamedPod;
use super::steering::Heading;
use crate::model::{DrainReason, Move, TaintEffect, TimestampExt};

/// Few enough to be written in one round.
const MAX_AT_ONCE: usize = 50;
/// How long a replacement may take to be created and placed.
const PLACED_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(super) struct Departure<'a> {
    pub from: usize,
    pub reason: DrainReason,
    pub pod: NamedPod<'a>,
    /// The node where its placeholder runs.
    pub room: usize,
}

impl<'a> Planner<'a> {
    pub(super) fn dispatch(&mut self) {
        let mut waiting = std::mem::take(&mut self.departures);
        waiting.retain(|one| self.is_closed(one.from) && self.workload_allows(one.pod));
        if self.owners.placing || waiting.is_empty() {
            return self.keep_steering();
        }
        let Some((heading, steered)) = self.steer(&waiting) else { return };
        waiting.retain(|one| steered && Heading::of(one, &self.cluster) == heading);
        let Some(first) =
            waiting.iter().rev().max_by_key(|one| one.pod.1.spec.requests.work()).copied()
        else {
            return;
        };
        for one in waiting.iter().filter(|one| one.pod.1.spec == first.pod.1.spec) {
            if self.plan.evict.len() < MAX_AT_ONCE && self.workload_allows(one.pod) {
                self.send_off(one.from, one.reason, one.pod, true);
            }
        }
    }

    /// Whether our taint has been seen on the node. Until then its pods could come straight back.
    pub(super) fn is_closed(&self, at: usize) -> bool {
        self.cluster.nodes[at].object.marks.taint == Some(TaintEffect::NoSchedule)
    }

    /// Whether the API server would let the pod be evicted, and has not just been asked.
    pub(super) fn may_try(&mut self, pod: NamedPod<'a>) -> bool {
        matches!(self.owners.move_of(pod.1), None | Some(Progress::Surging)) && self.pdbs.allow(pod)
    }

    /// Whether its workload can do without it now: by its budget, or else as all its other pods are Ready.
    pub(super) fn workload_allows(&mut self, named @ (_, pod): NamedPod<'a>) -> bool {
        let Some(all) = self.owners.of(pod) else { return self.may_try(named) };
        let is_whole = all.moving == 0 && all.ready - u32::from(pod.ready) + 1 == all.live;
        if self.owners.move_of(pod).is_some() {
            false
        } else if all.count() == 1 || all.live == 1 && pod.spec.eviction.single_replica.is_some() {
            is_whole && (pod.surges() || self.pdbs.allow(named))
        } else {
            all.live > 1 && self.pdbs.allow(named) && (is_whole || self.pdbs.count(named) > 0)
        }
    }

    pub(super) fn send_off(
        &mut self,
        from: usize,
        reason: DrainReason,
        named @ (name, pod): NamedPod<'a>,
        may_surge: bool,
    ) {
        let (now, replicas) = (self.cluster.now, self.owners.of(pod));
        let surges = may_surge && pod.surges() && replicas.is_some_and(|all| all.live == 1);
        let (delay, placeholder) = (gives_way(pod), self.cluster.placeholders.get(&pod.key));
        self.pdbs.spend(named);
        self.plan.evict.push(Eviction {
            node: self.cluster.nodes[from].name.clone(),
            pod: name.clone(),
            uid: pod.uid.clone(),
            reason,
            makes_way: delay.and(placeholder).map(|placeholder| placeholder.name.clone()),
            surge: pod.owner.as_ref().filter(|_| surges).and_then(|owner| owner.deployment.clone()),
        });
        if let Some((owner, all)) = pod.owner.as_ref().zip(replicas) {
            let until = now.plus(delay.map_or(Duration::ZERO, |delay| delay + PLACED_WITHIN));
            let sent = Move { pod: pod.key, owner: owner.key, replicas: all.bound, at: now, until };
            self.owners.note(&sent, Progress::Placing);
            let moves = &mut self.cluster.nodes[from].marks.moves;
            moves.retain(|earlier| earlier.pod != pod.key);
            moves.push(sent);
        }
    }
}
