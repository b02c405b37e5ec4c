//! Which nodes to drain next.

use super::going::Going;
use super::planner::Planner;
use super::snapshot::NodeInfo;
use super::{DrainBlocker, DrainState};
use crate::model::{Drain, DrainReason, EvictionBlocker, Phase, TaintEffect, TimestampExt};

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
        let mut candidates: Vec<_> =
            (0..self.cluster.nodes.len()).filter_map(|at| self.candidate(at)).collect();
        let queued = |one: &DrainCandidate| self.cluster.nodes[one.at].object.marks.taint.is_some();
        let is_urgent = |one: &DrainCandidate| one.reason == DrainReason::Recommendation;
        candidates.sort_by(|a, b| {
            (is_urgent(b), queued(b))
                .cmp(&(is_urgent(a), queued(a)))
                .then(b.worth.total_cmp(&a.worth))
        });
        candidates
    }

    /// For the first of its reasons that nothing stands against. If there is none, it says why.
    fn candidate(&mut self, at: usize) -> Option<DrainCandidate> {
        let node = Some(&self.cluster.nodes[at]).filter(|node| node.is_sound())?;
        let recommended = self.cluster.is_recommended(node);
        let wanted = [
            (DrainReason::Recommendation, recommended),
            (DrainReason::Return, !recommended && self.cluster.is_due_to_return(node)),
            (DrainReason::Consolidate, self.is_under_used(node)),
        ];
        let reasons = wanted.into_iter().filter_map(|(reason, wanted)| wanted.then_some(reason));
        let first = reasons.clone().next()?;
        if let Some(backoff) = node.marks.backoff.clone().filter(|one| self.cluster.now < one.until)
        {
            self.tell(at, first, DrainState::GivenUp(backoff), None);
            return None;
        }
        let movable = self.movable(at);
        let is_one_setting_away =
            matches!(movable, Err(DrainBlocker::Tied(_, EvictionBlocker::EmptyDir)));
        let weighed = reasons.map(|reason| {
            movable
                .clone()
                .or_else(|blocker| if is_one_setting_away { Ok(()) } else { Err(blocker) })?;
            self.weigh(at, reason)
        });
        let weighed =
            weighed.reduce(|first, second| first.or_else(|blocker| second.or(Err(blocker))))?;
        match (movable, weighed) {
            (Ok(()), Ok(candidate)) => return Some(candidate),
            (Err(blocker), Ok(one)) => {
                self.tell(at, one.reason, DrainState::Stays(blocker), Some(one.saving));
            }
            (_, Err(blocker)) => self.tell(at, first, DrainState::Stays(blocker), None),
        }
        None
    }

    fn weigh(&self, at: usize, reason: DrainReason) -> Result<DrainCandidate, DrainBlocker> {
        let node = &self.cluster.nodes[at];
        let saving = match reason {
            DrainReason::Return => self.cluster.return_saving(node)?,
            DrainReason::Recommendation => self.cluster.can_leave(node).map(|()| 0.0)?,
            _ => node.group.ok_or(DrainBlocker::UnknownGroup)?.1.price,
        };
        // A pod with a volume is down until that has moved.
        let disruption: usize = node.work.iter().map(|(_, pod)| 1 + pod.claims.len()).sum();
        Ok(DrainCandidate { at, reason, saving, worth: saving / disruption.max(1) as f64 })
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
        // A node whose last pods only have to finish disturbs nothing more.
        let is_busy = |node: &&NodeInfo<'_>| {
            node.marks.drain.is_some_and(|drain| drain.reason.is_chosen())
                && (node.movers().next().is_some() || !node.leaving.is_empty())
        };
        let mut active = nodes.iter().filter(is_busy).count();
        // Each purchase restarts cluster-autoscaler's delay after an add, in which it removes no node.
        let awaits_removal = nodes.iter().any(|node| {
            let is_emptied =
                |drain: Drain| (drain.reason, drain.phase) == (DrainReason::Return, Phase::Emptied);
            node.marks.drain.is_some_and(is_emptied) && !node.object.is_being_removed()
        });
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
            let (pods, is_empty): (Vec<_>, _) = (node.movers().collect(), node.work.is_empty());
            // Cluster-autoscaler removes an empty node by itself, so long as nothing lands on it.
            let begins = active < cap
                && self.plan.summary.pause.is_none()
                && !is_empty
                && !(awaits_removal && reason == DrainReason::Return);
            // One that waits is planned all the same, if it takes room from those after it.
            let to_place =
                if begins || reason == DrainReason::Consolidate { &pods[..] } else { &[] };
            let checked = going.may_lose(node).and_then(|()| self.may_begin(at));
            let reservations = match checked.and_then(|()| self.find_room(at, reason, to_place)) {
                Ok(reservations) => reservations,
                Err(blocker) => {
                    self.tell(at, reason, DrainState::Stays(blocker), None);
                    continue;
                }
            };
            let (node, saving) = (&mut self.cluster.nodes[at], (saving > 0.0).then_some(saving));
            going.add(node);
            if begins {
                active += usize::from(!pods.is_empty());
                let (phase, since) = (Phase::Reserving, self.cluster.now);
                node.marks.drain = Some(Drain { reason, phase, since, left: pods.len() });
                self.pdbs.claim(node);
                self.plan.reserve.extend(reservations);
                self.tell(at, reason, DrainState::Draining(phase), saving);
            } else {
                queued.push(at);
                if !is_empty {
                    self.tell(at, reason, DrainState::Queued, saving);
                }
            }
        }
        for at in queued.into_iter().filter(|_| active > 0) {
            self.cluster.nodes[at].marks.taint = Some(TaintEffect::PreferNoSchedule);
        }
    }
}
