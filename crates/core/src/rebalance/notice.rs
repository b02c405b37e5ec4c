//! The drain of a node that the cloud is about to take. Each pod runs until it has somewhere to go, or
//! until it must stop to have its grace period.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::Timestamp;

use super::planner::Planner;
use super::rooms::Room;
use crate::model::{Drain, EvictionBlocker, PLACEHOLDER_PRIORITY, Phase, Pod, TimestampExt};

/// What a notice may take to reach us, and an eviction to reach the node.
const LAG: Duration = Duration::from_secs(5);

impl Planner<'_> {
    /// It ends only where the notice was withdrawn.
    pub(super) fn evacuate(&mut self, at: usize, drain: Drain) -> Option<Drain> {
        let (node, now) = (&self.cluster.nodes[at], self.cluster.now);
        let settings = &self.cluster.settings.rebalance;
        if !node.on_notice && now.after(drain.since) >= settings.drain_timeout {
            return None;
        }
        // A pod that tolerates our taint can be replaced on this very node.
        let came_back = |pod: &Pod| {
            pod.spec.tolerates_drain() && pod.created.plus(Duration::from_secs(1)) > drain.since
        };
        let mut pods = node.work.clone();
        pods.retain(|(_, pod)| {
            pod.spec.eviction.blocker != Some(EvictionBlocker::Bare) && !came_back(pod)
        });
        pods.sort_by_key(|(_, pod)| Reverse(pod.spec.requests.work()));
        let (deadline, can_reserve) =
            (self.deadline(at, drain), !settings.placeholder_image.is_empty());
        let is_reserved_for = |pod: &Pod| can_reserve && pod.spec.priority > PLACEHOLDER_PRIORITY;

        let mut phase = Phase::Emptied;
        for &named @ (_, pod) in &pods {
            let terms = &pod.spec.eviction;
            if terms.blocker.is_some_and(EvictionBlocker::outlasts_notice) {
                continue;
            }
            phase = Phase::Evicting;
            let is_due = now.plus(terms.grace) >= deadline || !is_reserved_for(pod);
            let gains = !terms.finishes && !pod.spec.tolerates_drain();
            let is_ready = gains
                && matches!(self.room_of(named), Room::Running(_))
                && self.workload_allows(named);
            if self.is_closed(at) && (is_ready || is_due && self.may_try(named)) {
                self.send_off(at, drain.reason, named, !is_due);
            }
        }
        pods.retain(|(_, pod)| is_reserved_for(pod) && now < deadline);
        self.keep_rooms(at, drain.reason, &pods, false).ok();
        Some(Drain { phase, ..drain })
    }

    fn deadline(&self, at: usize, drain: Drain) -> Timestamp {
        let Some(machine) = &self.cluster.nodes[at].object.instance else { return drain.since };
        let noticed = self.cluster.groups.interruptions.notice_of(machine).unwrap_or(drain.since);
        noticed.min(drain.since).plus(machine.notice_period()).minus(LAG)
    }
}
