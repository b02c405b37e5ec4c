//! A raise between its plan and its write.
//!
//! An intent is an attempt like any other, so it is saved and watched as one. Taking it out again
//! gives its pods back to the attempt that failed.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;

use super::plan::PlannedRaise;
use super::{Raise, WriteKind};
use crate::model::{GroupId, InstanceId, NodeGroup, PodKey, TimestampExt};
use crate::state::{Attempt, Outcome, ScaleUp, State, Write};

/// The oldest read that an absolute size is written from.
const FRESH: Duration = Duration::from_secs(4);

/// A write that is known not to have happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    TryAgain,
    TryAnotherGroup,
    GiveUp,
}

impl State {
    /// Leaves the move's pods to cluster-autoscaler.
    pub(super) fn decline(&mut self, planned: &PlannedRaise) {
        if let Some(scale_up) = self.scale_ups.0.get_mut(planned.scale_up) {
            scale_up.declined |= &planned.pods;
        }
    }

    /// Returns false, and records nothing, unless both groups have just been read.
    pub(super) fn intend(&mut self, planned: &PlannedRaise, raise: &Raise, now: Timestamp) -> bool {
        let fresh = |id| self.groups.get(id).filter(|tracked| now.after(tracked.read_at) <= FRESH);
        let failed_is_fresh = planned.failed.as_ref().is_none_or(|id| fresh(id).is_some());
        let Some(target) = fresh(&raise.group).filter(|_| failed_is_fresh) else { return false };
        if raise.kind == WriteKind::Repair {
            // It buys nothing, but cluster-autoscaler could overwrite it like any other size.
            self.raises.add(raise.group.clone(), 0, raise.to, now);
            self.raises.compare(&self.ca_status, &self.groups);
            return true;
        } else if !target.is_settled_at(target.read_at) {
            return false;
        }
        let uncovered = self.size_to_cover(&target.group).saturating_sub(raise.from);
        let Some(scale_up) = self.scale_ups.0.get_mut(planned.scale_up) else { return false };
        let nodes = raise.to - raise.from;
        let mut attempt = Attempt::new(&target.group, nodes, planned.pods.clone(), raise.work, now);
        let to = raise.to + if raise.is_direct() { uncovered } else { 0 };
        attempt.ours = Some(Write { to, unsent: true, redo: raise.redo, ..Write::default() });
        scale_up.attempts.push(attempt);
        self.raises.add(raise.group.clone(), nodes / target.group.weight(), to, now);
        self.raises.compare(&self.ca_status, &self.groups);
        true
    }

    /// The size that keeps the machines which we have launched into the group, and not yet repaired for.
    pub(super) fn size_to_cover(&self, group: &NodeGroup) -> u32 {
        let writes = self
            .scale_ups
            .attempts()
            .filter(|attempt| attempt.group == group.id)
            .filter_map(|attempt| attempt.ours);
        let standing = writes.filter(|write| !write.unsent && !write.repaired && !write.void);
        standing.map(|write| write.to).max().unwrap_or(0).min(group.size.live)
    }

    /// Not while cluster-autoscaler may be writing a size of its own to the group.
    pub(super) fn may_send(&self, raise: &Raise) -> bool {
        self.scale_ups.iter().all(|scale_up| !scale_up.named.contains(&raise.group))
    }

    /// The last moment at which a reply can stop the write. Returns whether to send it.
    pub(super) fn commit(&mut self, raise: &Raise, now: Timestamp) -> bool {
        let unchanged = self.groups.get(&raise.group).is_some_and(|tracked| {
            tracked.group.size.desired == raise.from
                && now.after(tracked.read_at) <= FRESH
                && (raise.kind == WriteKind::Repair || tracked.is_settled_at(tracked.read_at))
        }) && self.may_send(raise);
        if raise.kind == WriteKind::Repair {
            return unchanged;
        } else if !unchanged {
            self.retract(|_, attempt| attempt.is_unsent(), Rejection::TryAgain);
        }
        let attempts = self.scale_ups.0.iter_mut().flat_map(|scale_up| &mut scale_up.attempts);
        let intent =
            attempts.filter_map(|attempt| attempt.ours.as_mut()).find(|write| write.unsent);
        intent.map(|write| write.unsent = false).is_some()
    }

    /// Leaves an unsent raise's pods to a request for any of them, and returns whether it did. Until
    /// they are `answered`, those of a later raise of ours are not left: they would only be held.
    pub(crate) fn cancel_unsent(&mut self, asked: &HashSet<PodKey>, answered: bool) -> bool {
        let overlaps = |scale_up: &ScaleUp, attempt: &Attempt| {
            attempt.is_unsent()
                && (answered || !scale_up.is_in_our_hands())
                && scale_up.request.pods_in(&attempt.pods).any(|pod| asked.contains(&pod.key))
        };
        self.retract(overlaps, Rejection::TryAgain)
    }

    /// The cloud has taken the write. Returns the raise as far as it went.
    pub(super) fn accepted(
        &mut self,
        mut raise: Raise,
        launched: &[InstanceId],
        now: Timestamp,
    ) -> Raise {
        if raise.kind == WriteKind::Repair {
            self.end_repair(&raise.group, raise.to);
        }
        let Some(tracked) = self.groups.get_mut(&raise.group) else { return raise };
        if !raise.is_direct() {
            let before = tracked.assume(raise.to, &[], now);
            self.scale_ups.resized(&before, tracked.group.size.desired, false);
            return raise;
        }
        tracked.assume(0, launched, now);
        raise.to = raise.from + launched.len() as u32;
        let is_it = |attempt: &Attempt| attempt.group == raise.group && attempt.ours.is_some();
        let sent = self.scale_ups.0.iter_mut().filter_map(|scale_up| {
            let index = scale_up.attempts.iter().rposition(is_it)?;
            Some((scale_up.attempts[index].at, index, &mut scale_up.attempts))
        });
        let Some((at, index, attempts)) = sent.max_by_key(|(at, ..)| *at) else { return raise };
        let mut attempt = attempts.remove(index);
        let unlaunched = attempt.nodes.saturating_sub(launched.len() as u32);
        let to = attempt.ours.map_or(raise.to, |write| write.to - unlaunched);
        attempt.ours = attempt.ours.map(|write| Write { to, seen: true, ..write });
        attempt.launched_directly(&tracked.group, launched);
        let void = attempt.split_off_void(launched.len() as u32);
        self.raises.settle(&raise.group, at, attempt.nodes, to);
        if launched.is_empty() {
            self.raises.retract(&raise.group, at);
        }
        attempts.extend([Some(attempt), void].into_iter().flatten().filter(|part| part.nodes > 0));
        raise
    }

    /// The hourly cap is on nodes, so a raise that has ended counts for those that it launched.
    pub(crate) fn settle_raises(&mut self) {
        for attempt in
            self.scale_ups.attempts().filter(|attempt| attempt.outcome != Outcome::Pending)
        {
            if let Some((write, tracked)) =
                attempt.ours.filter(|write| !write.void).zip(self.groups.get(&attempt.group))
            {
                let launched = attempt.progress(&tracked.group, None).launched;
                let nodes = if matches!(attempt.outcome, Outcome::Filled { .. }) {
                    attempt.nodes
                } else {
                    launched
                };
                self.raises.settle(
                    &attempt.group,
                    attempt.at,
                    nodes.div_ceil(tracked.group.weight()),
                    write.to,
                );
            }
        }
    }

    /// A repair is made once, so that we don't fight whoever wants the group smaller.
    fn end_repair(&mut self, group: &GroupId, up_to: u32) {
        let attempts = self.scale_ups.0.iter_mut().flat_map(|scale_up| &mut scale_up.attempts);
        let writes = attempts
            .filter(|attempt| attempt.group == *group)
            .filter_map(|attempt| attempt.ours.as_mut());
        writes.for_each(|write| write.repaired |= write.to <= up_to);
    }

    pub(super) fn rejected(&mut self, raise: &Raise, rejection: Rejection) {
        if raise.kind == WriteKind::Repair {
            if rejection != Rejection::TryAgain {
                self.end_repair(&raise.group, u32::MAX);
            }
            return;
        }
        self.retract(|_, attempt| attempt.group == raise.group && attempt.is_in_doubt(), rejection);
    }

    fn retract(&mut self, wanted: impl Fn(&ScaleUp, &Attempt) -> bool, then: Rejection) -> bool {
        for scale_up in &mut self.scale_ups.0 {
            let Some(index) = scale_up.attempts.iter().position(|one| wanted(scale_up, one)) else {
                continue;
            };
            let attempt = scale_up.attempts.remove(index);
            self.raises.retract(&attempt.group, attempt.at);
            match then {
                Rejection::TryAgain => {}
                Rejection::TryAnotherGroup => scale_up.refused.push(attempt.group),
                Rejection::GiveUp => scale_up.declined |= attempt.pods,
            }
            return true;
        }
        false
    }
}
