//! Takes each drain that has begun one step further.
//!
//! A voluntary drain is `Reserving` until the placeholder of every pod runs, `Evicting` until the
//! last pod has stopped, and then `Emptied` until CA removes the node. It is given up if a phase
//! takes too long, a blocker appears, spot fails to launch, or a pending pod needs the node.
//!
//! An interruption's drain is an [`Evacuation`]. It never pauses, and ends only if its notice is
//! withdrawn.
//!
//! An evicting node also has `scale-down-disabled`, so that CA neither evicts what is left nor cuts
//! a grace period short. A drain that buys waits twice `launchTimeout` for its room. `drainTimeout` counts
//! from the end of any grace period. A node that is emptied, or has only Jobs left, doesn't count
//! against `maxDrains`.

use jiff::Timestamp;

use super::blockers;
use super::evacuation::Evacuation;
use super::evictions::Evictions;
use super::pending::PendingPods;
use super::placeholders::{PlaceholderState, Placeholders, ReadyPod};
use super::replacing;
use super::summaries::Summaries;
use crate::model::{Drain, Phase, TimestampExt};
use crate::rebalance::reasons::{self, Notice, Placement};
use crate::rebalance::snapshot::{ClusterSnapshot, NodeIndex, NodeInfo};
use crate::rebalance::summary::{DrainBlocker, DrainPause, DrainState};
use crate::rebalance::timing::PACKED_RESERVE_TIMEOUT;

pub struct Progress<'p, 'a> {
    pending: &'p PendingPods<'a>,
    evacuation: Evacuation<'a>,
    paused: bool,
    /// When any voluntary drain last made progress. They take turns at PDBs and at the scheduler,
    /// so a drain that waits is not stalled while another moves.
    last_moved: Timestamp,
    ready: Vec<ReadyPod<'a>>,
}

impl<'p, 'a> Progress<'p, 'a> {
    pub fn new(
        cluster: &ClusterSnapshot<'a>,
        pending: &'p PendingPods<'a>,
        pause: Option<&DrainPause>,
    ) -> Self {
        let drains = cluster.nodes().filter_map(|node| node.marks.drain());
        let moving =
            drains.filter(|drain| drain.reason.is_chosen() && drain.phase != Phase::Reserving);
        let last_moved = moving.map(|drain| drain.since).max().unwrap_or(Timestamp::MIN);
        let paused = matches!(pause, Some(DrainPause::Pending(_)));
        Self { pending, evacuation: Evacuation::default(), paused, last_moved, ready: Vec::new() }
    }

    /// Returns the pods of voluntary drains whose room is ready.
    pub fn advance_all(
        mut self,
        cluster: &mut ClusterSnapshot<'a>,
        evictions: &mut Evictions<'a>,
        placeholders: &mut Placeholders,
        summaries: &mut Summaries,
    ) -> Vec<ReadyPod<'a>> {
        let mut drains: Vec<_> =
            cluster.nodes().filter_map(|node| Some((node.index, node.marks.drain()?))).collect();
        // Interruptions come first, so that they get what the PDBs allow.
        drains.sort_by_key(|(_, drain)| (drain.reason, drain.since));
        let now = cluster.now();
        for (index, drain) in drains {
            let next = if drain.reason.is_chosen() {
                self.advance(cluster, index, drain, evictions, placeholders)
            } else if let Some(notice) = Notice::of(cluster, &cluster[index], drain) {
                let phase =
                    self.evacuation.advance(cluster, index, &notice, evictions, placeholders);
                Ok(Drain { phase, ..drain })
            } else {
                cluster.marks_mut(index).set_drain(None);
                continue;
            };
            let state = match next {
                Ok(next) => {
                    cluster.marks_mut(index).set_drain(Some(next));
                    evictions.expect(&cluster[index]);
                    DrainState::Draining(next.phase)
                }
                Err(cause) => {
                    placeholders.release(&cluster[index]);
                    DrainState::GivenUp(cluster.marks_mut(index).give_up(cause.to_string(), now))
                }
            };
            summaries.record(&cluster[index], drain.reason, state, None);
            summaries.name_destinations(&cluster[index], cluster);
        }
        self.ready
    }

    fn advance(
        &mut self,
        cluster: &mut ClusterSnapshot<'a>,
        from: NodeIndex,
        drain: Drain,
        evictions: &Evictions<'a>,
        placeholders: &mut Placeholders,
    ) -> Result<Drain, DrainBlocker> {
        let (node, reason) = (&cluster[from], drain.reason);
        if let Some(pod) = self.pending.needing(from).or(self.evacuation.needing(from)) {
            return Err(DrainBlocker::Needed(pod.clone()));
        } else if node.object.is_being_removed() || node.work_and_stopping().next().is_none() {
            return self.enter(Phase::Emptied, cluster, node, drain);
        }
        blockers::check(cluster, evictions, node)?;
        let pods: Vec<_> = node.pods_to_move().collect();
        let buys_spot = reasons::of(reason).placement() == Placement::BetterSpot;
        let (mut ready, mut lacks_room) = (Vec::new(), false);
        for &pod in pods.iter().filter(|pod| !evictions.workloads().is_moving(pod)) {
            match PlaceholderState::of(pod, cluster) {
                PlaceholderState::Running => ready.push(ReadyPod { pod, from, reason }),
                PlaceholderState::Missing | PlaceholderState::Unbound
                    if buys_spot && cluster.spot().refused_since(node, pod, drain.since) =>
                {
                    return Err(DrainBlocker::SpotFailed);
                }
                _ => lacks_room = true,
            }
        }
        if reasons::of(reason).packs() && drain.phase == Phase::Reserving {
            replacing::check_purchase(cluster, node, drain.since)?;
        }
        let reserving = drain.phase == Phase::Reserving
            && (self.paused || lacks_room || node.unfinished().is_some());
        let phase = if reserving { Phase::Reserving } else { Phase::Evicting };
        let next = self.enter(phase, cluster, node, drain)?;
        placeholders.maintain(cluster, evictions.workloads(), from, reason, &pods, self.paused)?;
        if !self.paused {
            self.ready.extend(ready);
        }
        Ok(next)
    }

    /// The drain in that phase, unless it has been there too long.
    fn enter(
        &self,
        phase: Phase,
        cluster: &ClusterSnapshot<'a>,
        node: &NodeInfo<'a>,
        drain: Drain,
    ) -> Result<Drain, DrainBlocker> {
        let (settings, now, left) =
            (cluster.settings(), cluster.now(), node.pods_to_move().count());
        if phase != drain.phase || phase == Phase::Evicting && left < drain.left {
            return Ok(Drain { phase, since: now, left, ..drain });
        }
        let within =
            |since, timeout, cause| (now.after(since) < timeout).then_some(drain).ok_or(cause);
        match phase {
            Phase::Reserving
                if reasons::of(drain.reason).packs()
                    && !node.pods_to_move().any(|pod| cluster.may_buy_for(pod)) =>
            {
                within(drain.since, PACKED_RESERVE_TIMEOUT, DrainBlocker::Unreserved)
            }
            Phase::Reserving => {
                within(drain.since, settings.reserve_timeout(), DrainBlocker::Unreserved)
            }
            // A Job has no limit, because CA would find its node under-used, and evict it.
            Phase::Evicting if left == 0 && !node.work.is_empty() => Ok(drain),
            Phase::Evicting => {
                let grace_ends = node.stopping.iter().filter_map(|pod| pod.gone_by);
                let since = grace_ends.fold(self.last_moved, Ord::max);
                within(since, settings.rebalance.drain_timeout, DrainBlocker::Stalled)
            }
            Phase::Emptied => {
                within(drain.since, settings.rebalance.removal_timeout, DrainBlocker::NotRemoved)
            }
        }
    }
}
