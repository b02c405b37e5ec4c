//! One step of each drain of our choice: room first, then evictions, then cluster-autoscaler.

use std::time::Duration;

use jiff::Timestamp;

use super::departures::Departure;
use super::planner::Planner;
use super::rooms::Room;
use super::summary::DrainPause;
use super::{DrainBlocker, DrainState, NodeSummary};
use crate::model::{Drain, DrainBackoff, DrainReason, Phase, TimestampExt, Timing};

/// Consolidation buys nothing, so only the scheduler and the placeholder's image are waited for.
const START_TIMEOUT: Duration = Duration::from_mins(3);
const RETRY: Timing = Timing { initial: Duration::from_mins(15), max: Duration::from_hours(8) };

impl Planner<'_> {
    /// Ends the drains whose reason is turned off, and begins those of the nodes on notice.
    pub(super) fn update_reasons(&mut self) {
        let settings = &self.cluster.settings.rebalance;
        for node in &mut self.cluster.nodes {
            let drain = node.marks.drain.filter(|drain| settings.serves(drain.reason));
            let struck = node.on_notice
                && settings.interruptions
                && self.cluster.groups.may_taint
                && drain.is_none_or(|drain| drain.reason.is_chosen());
            let (reason, phase) = (DrainReason::Interruption, Phase::Evicting);
            let begun = struck.then_some(Drain { reason, phase, since: self.cluster.now, left: 0 });
            node.marks.drain = begun.or(drain);
        }
    }

    /// Nodes on notice come first, so that they get what the budgets allow.
    pub(super) fn advance_drains(&mut self) {
        let nodes = self.cluster.nodes.iter().enumerate();
        let mut drains: Vec<_> =
            nodes.filter_map(|(at, node)| Some((node.marks.drain?, at))).collect();
        drains.sort_by_key(|(drain, _)| (drain.reason, drain.since));
        // Drains take turns at budgets and at the scheduler, so one that waits is not stalled while another moves.
        let evicting = drains
            .iter()
            .filter(|(drain, _)| drain.reason.is_chosen() && drain.phase != Phase::Reserving);
        let last_progress = evicting.map(|(drain, _)| drain.since).max().unwrap_or(Timestamp::MIN);
        for (drain, at) in drains {
            let next = match self.needed.get(&at) {
                _ if !drain.reason.is_chosen() => Ok(self.evacuate(at, drain)),
                Some(pod) => Err(DrainBlocker::Needed((*pod).clone())),
                None => self.advance(at, drain, last_progress).map(Some),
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
                for (_, pod) in node.work.iter().chain(&node.leaving) {
                    self.kept.remove(&pod.key);
                }
                self.tell(at, reason, DrainState::GivenUp(backoff), None);
            }
        }
    }

    fn advance(
        &mut self,
        at: usize,
        drain: Drain,
        last_progress: Timestamp,
    ) -> Result<Drain, DrainBlocker> {
        let node = &self.cluster.nodes[at];
        if node.object.is_being_removed() || node.work.is_empty() && node.leaving.is_empty() {
            return self.enter(Phase::Emptied, at, drain, last_progress);
        }
        self.movable(at)?;
        let node = &self.cluster.nodes[at];
        let pods: Vec<_> = node.movers().collect();
        let rooms = pods.iter().map(|pod| (*pod, self.room_of(*pod)));
        let rooms: Vec<_> = rooms.filter(|((_, pod), _)| !self.owners.is_moving(pod)).collect();
        let mut unbought =
            rooms.iter().filter(|(_, room)| matches!(room, Room::Missing | Room::Unbound));
        if drain.reason != DrainReason::Consolidate
            && unbought.any(|(pod, _)| self.cluster.spot_failed_since(drain.since, node, *pod))
        {
            return Err(DrainBlocker::SpotFailed);
        }
        let departures = rooms.iter().filter_map(|&(pod, room)| {
            let Room::Running(room) = room else { return None };
            Some(Departure { from: at, reason: drain.reason, pod, room })
        });
        let departures: Vec<_> = departures.collect();
        let paused = matches!(self.plan.summary.pause, Some(DrainPause::Pending(_)));
        let reserving =
            drain.phase == Phase::Reserving && (paused || departures.len() < rooms.len());
        let next = self.enter(
            if reserving { Phase::Reserving } else { Phase::Evicting },
            at,
            drain,
            last_progress,
        )?;
        self.keep_rooms(at, drain.reason, &pods, paused)?;
        self.departures.extend(departures.into_iter().filter(|_| !paused));
        Ok(next)
    }

    /// The drain in that phase, unless it has been there too long.
    fn enter(
        &self,
        phase: Phase,
        at: usize,
        drain: Drain,
        last_progress: Timestamp,
    ) -> Result<Drain, DrainBlocker> {
        let (settings, now, node) =
            (self.cluster.settings, self.cluster.now, &self.cluster.nodes[at]);
        let left = node.movers().count();
        if phase != drain.phase || phase == Phase::Evicting && left < drain.left {
            return Ok(Drain { phase, since: now, left, ..drain });
        }
        let (since, limit, cause) = match phase {
            Phase::Reserving if drain.reason == DrainReason::Consolidate => {
                (drain.since, START_TIMEOUT, DrainBlocker::Unreserved)
            }
            Phase::Reserving => (drain.since, settings.reserve_timeout(), DrainBlocker::Unreserved),
            // Were it released, cluster-autoscaler would find the node under-used, and evict the rest.
            Phase::Evicting if left == 0 && !node.work.is_empty() => return Ok(drain),
            Phase::Evicting => {
                let stopping = node.leaving.iter().filter_map(|(_, pod)| pod.gone_by);
                (
                    stopping.fold(last_progress, Ord::max),
                    settings.rebalance.drain_timeout,
                    DrainBlocker::Stalled,
                )
            }
            Phase::Emptied => {
                (drain.since, settings.rebalance.removal_timeout, DrainBlocker::NotRemoved)
            }
        };
        if now.after(since) < limit { Ok(drain) } else { Err(cause) }
    }

    pub(super) fn tell(
        &mut self,
        at: usize,
        reason: DrainReason,
        state: DrainState,
        saving: Option<f64>,
    ) {
        let node = &self.cluster.nodes[at];
        let pods = if reason.is_chosen() { node.movers().count() } else { node.work.len() };
        let entry = NodeSummary { reason, state, pods, finishing: node.work.len() - pods, saving };
        self.plan.summary.nodes.insert(node.name.clone(), entry);
    }
}
