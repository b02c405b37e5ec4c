//! One step of each drain: room first, then evictions, then cluster-autoscaler.

use std::sync::Arc;
use std::time::Duration;

use super::planner::Planner;
use super::snapshot::NamedPod;
use super::summary::DrainPause;
use super::{DrainBlocker, DrainState, Eviction, NodeSummary, Reservation};
use crate::model::{
    Affinity, Drain, DrainBackoff, DrainReason, EvictionBlocker, Phase, TaintEffect, TimestampExt,
    Timing,
};

/// Consolidation buys nothing, so only the scheduler is waited for.
const BIND_TIMEOUT: Duration = Duration::from_mins(1);
const RETRY: Timing = Timing { initial: Duration::from_mins(15), max: Duration::from_hours(8) };

impl<'a> Planner<'a> {
    /// Nodes on notice come first, so that they get what the budgets allow.
    pub(super) fn advance_drains(&mut self) {
        let settings = &self.cluster.settings.rebalance;
        let mut drains = Vec::new();
        for (at, node) in self.cluster.nodes.iter_mut().enumerate() {
            let drain = node.marks.drain.take().filter(|drain| settings.serves(drain.reason));
            let struck = node.on_notice
                && settings.interruptions
                && self.cluster.groups.may_taint
                && drain.is_none_or(|drain| drain.reason != DrainReason::Interruption);
            let (reason, phase) = (DrainReason::Interruption, Phase::Evicting);
            let begun = struck.then_some(Drain { reason, phase, since: self.cluster.now, left: 0 });
            node.marks.drain = begun.or(drain);
            drains.extend(node.marks.drain.map(|drain| (drain, at)));
        }
        drains.sort_by_key(|(drain, _)| (drain.reason, drain.since));
        for (drain, at) in drains {
            let next = match drain.reason {
                DrainReason::Interruption => Ok(self.evacuate(at, drain)),
                DrainReason::Return | DrainReason::Consolidate => self.advance(at, drain).map(Some),
            };
            self.settle(at, drain.reason, next);
        }
    }

    fn settle(
        &mut self,
        at: usize,
        reason: DrainReason,
        next: Result<Option<Drain>, DrainBlocker>,
    ) {
        let node = &mut self.cluster.nodes[at];
        node.marks.drain = next.clone().unwrap_or_default();
        match next {
            Ok(None) => {}
            Ok(Some(drain)) => {
                self.pdbs.claim(node);
                self.tell(at, reason, DrainState::Draining(drain.phase), None);
            }
            Err(cause) => {
                let count =
                    node.marks.backoff.as_ref().map_or(1, |last| last.count.saturating_add(1));
                let until = self.cluster.now.plus(RETRY.delay(count));
                let backoff = DrainBackoff { count, until, cause: cause.to_string() };
                node.marks.backoff = Some(backoff.clone());
                self.tell(at, reason, DrainState::GivenUp(backoff), None);
            }
        }
    }

    /// There is no time to get room first. It ends only where the notice was withdrawn.
    fn evacuate(&mut self, at: usize, drain: Drain) -> Option<Drain> {
        let node = &self.cluster.nodes[at];
        let timeout = self.cluster.settings.rebalance.drain_timeout;
        if !node.on_notice && self.cluster.now.after(drain.since) >= timeout {
            return None;
        }
        let mut pods = node.work.clone();
        pods.retain(|(_, pod)| !pod.spec.blocker.is_some_and(EvictionBlocker::outlasts_notice));
        let phase = if pods.is_empty() { Phase::Emptied } else { Phase::Evicting };
        self.evict(at, drain.reason, &pods);
        Some(Drain { phase, ..drain })
    }

    fn advance(&mut self, at: usize, drain: Drain) -> Result<Drain, DrainBlocker> {
        let (cluster, node) = (&self.cluster, &self.cluster.nodes[at]);
        let (now, left) = (cluster.now, node.work.len());
        let enter = |phase| {
            let progressed = phase != drain.phase || phase == Phase::Evicting && left < drain.left;
            if progressed { Drain { phase, since: now, left, ..drain } } else { drain }
        };
        let stopping = node.leaving.iter().filter_map(|(_, pod)| pod.gone_by);
        let settings = &cluster.settings.rebalance;
        let (limit, cause) = match drain.phase {
            Phase::Reserving if drain.reason == DrainReason::Return => {
                (cluster.settings.reserve_timeout(), DrainBlocker::Unreserved)
            }
            Phase::Reserving => (BIND_TIMEOUT, DrainBlocker::Unreserved),
            Phase::Evicting => (settings.drain_timeout, DrainBlocker::Stalled),
            Phase::Emptied => (settings.removal_timeout, DrainBlocker::NotRemoved),
        };
        let since = stopping.filter(|_| drain.phase == Phase::Evicting).fold(drain.since, Ord::max);
        let unless_late = |next: Drain| {
            if next == drain && now.after(since) >= limit { Err(cause) } else { Ok(next) }
        };
        if node.object.is_being_removed() || left == 0 && node.leaving.is_empty() {
            return unless_late(enter(Phase::Emptied));
        }

        self.pdbs.movable(node)?;
        let (roomed, waiting): (Vec<_>, Vec<_>) =
            node.work.iter().partition(|pod| self.has_room(pod));
        if drain.reason == DrainReason::Return
            && waiting.iter().any(|pod| cluster.spot_failed_since(drain.since, node, *pod))
        {
            return Err(DrainBlocker::SpotFailed);
        }
        let paused = matches!(self.plan.summary.pause, Some(DrainPause::Pending(_)));
        let reserving = drain.phase == Phase::Reserving && (paused || !waiting.is_empty());
        let next = unless_late(enter(if reserving { Phase::Reserving } else { Phase::Evicting }))?;

        // A pod that is replaced only once it has stopped needs its room until then.
        let slow = node.leaving.iter().filter(|(_, pod)| !pod.spec.replaced_at_once);
        let mut kept: Vec<_> = roomed.iter().chain(slow).map(|(_, pod)| pod.key).collect();
        if !paused {
            let placeholder = |pod: &NamedPod<'a>| cluster.placeholders.get(&pod.1.key);
            let unbound = waiting.iter().filter(|pod| matches!(placeholder(pod), Some((_, None))));
            kept.extend(unbound.map(|(_, pod)| pod.key));
            let missing: Vec<_> =
                waiting.iter().filter(|pod| placeholder(pod).is_none()).copied().collect();
            let reservations = self.find_room(at, drain.reason, &missing)?;
            self.plan.reserve.extend(reservations);
            self.evict(at, drain.reason, &roomed);
        }
        self.kept.extend(kept);
        Ok(next)
    }

    fn has_room(&self, (_, pod): &NamedPod<'a>) -> bool {
        let bound = self.cluster.placeholders.get(&pod.key).and_then(|(_, node)| *node);
        bound.is_some_and(|at| self.cluster.nodes[at].is_sound())
    }

    /// A return's placeholders may go to any spot node, even one that must be bought. Those of a
    /// consolidation name their node, so that nothing can be.
    pub(super) fn find_room(
        &mut self,
        at: usize,
        reason: DrainReason,
        pods: &[NamedPod<'a>],
    ) -> Result<Vec<Reservation>, DrainBlocker> {
        let (hosts, required): (Vec<_>, _) = if reason == DrainReason::Return {
            let spot = Affinity::any_of(&self.cluster.settings.rebalance.spot_labels);
            (pods.iter().map(|pod| (*pod, None)).collect(), spot)
        } else {
            let packed = self.bins.pack(&mut self.cluster, at, pods).ok_or(DrainBlocker::NoRoom)?;
            (packed.into_iter().map(|(pod, at)| (pod, Some(at))).collect(), Affinity::default())
        };
        let (cluster, required) = (&self.cluster, Arc::new(required));
        let reservation = |((name, pod), host): (NamedPod<'a>, Option<usize>)| {
            let volumes = cluster.inventory.volumes_of(name, pod).flatten();
            Reservation {
                node: cluster.nodes[at].name.clone(),
                pod: pod.key,
                spec: pod.spec.clone(),
                also: volumes.fold(Arc::clone(&required), |all, one| all.and(one).into()),
                host: host.map(|at| cluster.nodes[at].name.clone()),
            }
        };
        Ok(hosts.into_iter().map(reservation).collect())
    }

    /// Only once the taint has been seen on the node, or the pods could come straight back.
    fn evict(&mut self, at: usize, reason: DrainReason, pods: &[NamedPod<'a>]) {
        let marks = &self.cluster.nodes[at].object.marks;
        if marks.taint != Some(TaintEffect::NoSchedule) {
            return;
        }
        for &(name, pod) in pods.iter().filter(|pod| self.pdbs.spend(**pod)) {
            let placeholder =
                self.cluster.placeholders.get(&pod.key).map(|(name, _)| (*name).clone());
            self.plan.evict.push(Eviction {
                pod: name.clone(),
                uid: pod.uid.clone(),
                reason,
                makes_way: placeholder.filter(|_| pod.spec.replaced_at_once),
            });
        }
    }

    pub(super) fn tell(
        &mut self,
        at: usize,
        reason: DrainReason,
        state: DrainState,
        saving: Option<f64>,
    ) {
        let node = &self.cluster.nodes[at];
        let entry = NodeSummary { reason, state, pods: node.work.len(), saving };
        self.plan.summary.nodes.insert(node.name.clone(), entry);
    }
}
