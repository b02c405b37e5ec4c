//! Which nodes to drain next.

use super::going::Going;
use super::planner::Planner;
use super::snapshot::NodeInfo;
use super::{DrainBlocker, DrainState};
use crate::model::{Drain, DrainReason, Phase, TaintEffect, TimestampExt};

pub(super) struct DrainCandidate {
    pub at: usize,
    pub reason: DrainReason,
    /// An hour.
    saving: f64,
    /// Saving against disruption.
    worth: f64,
}

impl<'a> Planner<'a> {
    /// Best first, but those that are already queued keep their place.
    pub(super) fn candidates(&mut self) -> Vec<DrainCandidate> {
        let mut candidates = Vec::new();
        for at in 0..self.cluster.nodes.len() {
            let node = &self.cluster.nodes[at];
            let wanted = [
                (DrainReason::Return, self.cluster.is_due_to_return(node)),
                (DrainReason::Consolidate, self.is_under_used(node)),
            ];
            let reasons =
                wanted.into_iter().filter_map(|(reason, wanted)| wanted.then_some(reason));
            let Some(first) = reasons.clone().next().filter(|_| node.is_sound()) else { continue };
            if let Some(backoff) =
                node.marks.backoff.clone().filter(|one| self.cluster.now < one.until)
            {
                self.tell(at, first, DrainState::GivenUp(backoff), None);
                continue;
            }
            let movable = self.pdbs.movable(node);
            let weighed = reasons.map(|reason| {
                movable.clone()?;
                let saving = match reason {
                    DrainReason::Return => self.cluster.return_saving(node)?,
                    _ => node.group.ok_or(DrainBlocker::UnknownGroup)?.1.price,
                };
                // A pod with a volume is down until that has moved.
                let disruption: usize = node.work.iter().map(|(_, pod)| 1 + pod.claims.len()).sum();
                Ok(DrainCandidate { at, reason, saving, worth: saving / disruption.max(1) as f64 })
            });
            match weighed.reduce(|first, second| first.or_else(|blocker| second.or(Err(blocker)))) {
                Some(Ok(candidate)) => candidates.push(candidate),
                Some(Err(blocker)) => self.tell(at, first, DrainState::Stays(blocker), None),
                None => {}
            }
        }
        let queued = |one: &DrainCandidate| self.cluster.nodes[one.at].object.marks.taint.is_some();
        candidates.sort_by(|a, b| queued(b).cmp(&queued(a)).then(b.worth.total_cmp(&a.worth)));
        candidates
    }

    fn is_under_used(&self, node: &NodeInfo<'a>) -> bool {
        let settings = &self.cluster.settings.rebalance;
        settings.serves(DrainReason::Consolidate)
            && !node.work.is_empty()
            && self.cluster.now.after(node.object.created) >= settings.consolidate_after
            && node.load() < settings.consolidate_below
    }

    /// Plans every candidate, begins as many as the cap allows, and queues the rest.
    pub(super) fn begin_drains(&mut self, candidates: Vec<DrainCandidate>, under_floor: &[bool]) {
        let nodes = &self.cluster.nodes;
        let busy = |drain: Drain| {
            drain.reason != DrainReason::Interruption && drain.phase != Phase::Emptied
        };
        let mut active = nodes.iter().filter(|node| node.marks.drain.is_some_and(busy)).count();
        let cap = self.cluster.settings.rebalance.max_drains.of(nodes.len());
        let mut going = Going::new(&self.cluster);
        let mut queued = Vec::new();
        for DrainCandidate { at, reason, saving, .. } in candidates {
            let node = &self.cluster.nodes[at];
            if !node.is_sound()
                || reason == DrainReason::Consolidate && (node.receives || under_floor[at])
            {
                continue;
            }
            let pods = node.work.clone();
            let checked = going.may_lose(node).and_then(|()| self.pdbs.free_for(node));
            let planned = checked.and_then(|free| Ok((free, self.find_room(at, reason, &pods)?)));
            let (free, reservations) = match planned {
                Ok(planned) => planned,
                Err(blocker) => {
                    self.tell(at, reason, DrainState::Stays(blocker), None);
                    continue;
                }
            };
            going.add(&self.cluster.nodes[at]);
            // Cluster-autoscaler removes an empty node by itself, so long as nothing lands on it.
            if free && active < cap && self.plan.summary.pause.is_none() && !pods.is_empty() {
                active += 1;
                let (phase, since) = (Phase::Reserving, self.cluster.now);
                let node = &mut self.cluster.nodes[at];
                node.marks.drain = Some(Drain { reason, phase, since, left: pods.len() });
                self.pdbs.claim(node);
                self.plan.reserve.extend(reservations);
                self.tell(at, reason, DrainState::Draining(phase), Some(saving));
            } else {
                queued.push(at);
                if !pods.is_empty() {
                    self.tell(at, reason, DrainState::Queued, Some(saving));
                }
            }
        }
        for at in queued.into_iter().filter(|_| active > 0) {
            self.cluster.nodes[at].marks.taint = Some(TaintEffect::PreferNoSchedule);
        }
    }
}
