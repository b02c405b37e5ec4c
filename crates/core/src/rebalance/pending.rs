//! What real pods that have no node mean for the drains. They come first, where they could use what
//! a drain has or wants.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use super::DrainPause;
use super::choice::DrainCandidate;
use super::fit::fit;
use super::planner::Planner;
use super::snapshot::NamedPod;
use crate::model::{Phase, ResourceList, TimestampExt};

/// Any pod is without a node for a moment, and one that has been for long is not waiting for us.
const NEWLY_PENDING: Range<Duration> = Duration::from_secs(3)..Duration::from_mins(5);
/// Each is tried on every node. The rest get their turn as these are placed.
const MAX_EXAMINED: usize = 200;

impl<'a> Planner<'a> {
    /// Marks the drained nodes whose room they need, and returns whether the other drains must wait.
    pub(super) fn serve_pending(&mut self, candidates: &[DrainCandidate]) -> Option<DrainPause> {
        let cluster = &self.cluster;
        let is_waiting = |(_, pod): &&NamedPod<'a>| {
            let awaits_the_old = !pod.spec.eviction.replaced_at_once
                && self.owners.of(pod).is_some_and(|all| all.moving > 0 && all.stopping > 0);
            NEWLY_PENDING.contains(&cluster.now.after(pod.created)) && !awaits_the_old
        };
        let suits = |pod: NamedPod<'a>, at: usize, room: &ResourceList| {
            let node = cluster.nodes[at].object;
            fit(pod, cluster.inventory, room, &node.taints, |key| node.label(key)).is_ok()
        };
        let nodes = || {
            cluster.nodes.iter().enumerate().filter(|(_, node)| node.object.open && !node.on_notice)
        };
        let closed = nodes().filter(|(_, node)| {
            !node.object.is_being_removed()
                && node.marks.drain.is_some_and(|drain| drain.phase != Phase::Reserving)
        });
        let mut closed: Vec<_> = closed.map(|(at, node)| (at, node.free.clone())).collect();
        let involved = nodes()
            .filter(|(_, node)| node.receives || node.marks.drain.is_some())
            .map(|(at, _)| at);
        let involved: Vec<_> = involved.chain(candidates.iter().map(|one| one.at)).collect();

        let (mut pause, mut needed) = (None, HashMap::new());
        for &pod in cluster.pending.iter().filter(is_waiting).take(MAX_EXAMINED) {
            let has_room =
                |at, free: &ResourceList| suits(pod, at, free) && cluster.neighbours.admit(pod, at);
            // With room that it doesn't take, it waits for something that no node would give it.
            let is_choosy = !cluster.neighbours.topology_keys(pod).is_empty();
            if !is_choosy && nodes().any(|(at, node)| node.is_sound() && has_room(at, &node.free)) {
                continue;
            }
            if let Some((at, free)) = closed.iter_mut().find(|(at, free)| has_room(*at, free)) {
                *free -= &pod.1.spec.requests;
                needed.entry(*at).or_insert(pod.0);
            }
            if pause.is_none()
                && involved.iter().any(|at| suits(pod, *at, &cluster.nodes[*at].usable))
            {
                pause = Some(DrainPause::Pending(pod.0.clone()));
            }
        }
        self.needed = needed;
        pause
    }
}
