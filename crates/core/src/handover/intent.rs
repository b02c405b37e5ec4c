//! A raise between its plan and its write.
//!
//! An intent is an attempt like any other, so it is saved and watched as one. Taking it out again
//! gives its pods back to the attempt that failed.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;

use super::Raise;
use super::plan::PlannedRaise;
use crate::model::{PodKey, TimestampExt};
use crate::state::{Attempt, ScaleUp, State, Write};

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
        let Some(target) = fresh(&planned.failed).and(fresh(&raise.group)) else { return false };
        let Some(scale_up) = self.scale_ups.0.get_mut(planned.scale_up) else { return false };
        let nodes = raise.to - raise.from;
        let mut attempt = Attempt::new(&target.group, nodes, planned.pods.clone(), raise.work, now);
        attempt.ours = Some(Write { to: raise.to, unsent: true, seen: false, redo: raise.redo });
        scale_up.attempts.push(attempt);
        self.raises.add(raise.group.clone(), nodes, now);
        true
    }

    /// The last moment at which a reply can stop the write. Returns whether to send it.
    pub(super) fn commit(&mut self, raise: &Raise, now: Timestamp) -> bool {
        let unchanged = self.groups.get(&raise.group).is_some_and(|tracked| {
            tracked.group.size.desired == raise.from && now.after(tracked.read_at) <= FRESH
        });
        if !unchanged {
            self.retract(|_, attempt| attempt.is_unsent(), Rejection::TryAgain);
        }
        let attempts = self.scale_ups.0.iter_mut().flat_map(|scale_up| &mut scale_up.attempts);
        let intent =
            attempts.filter_map(|attempt| attempt.ours.as_mut()).find(|write| write.unsent);
        intent.map(|write| write.unsent = false).is_some()
    }

    /// A request for any of an unsent raise's pods cancels it. Returns whether one did.
    pub(crate) fn cancel_unsent(&mut self, asked: &HashSet<PodKey>) -> bool {
        let overlaps = |scale_up: &ScaleUp, attempt: &Attempt| {
            attempt.is_unsent()
                && scale_up.request.pods_in(&attempt.pods).any(|pod| asked.contains(&pod.key))
        };
        self.retract(overlaps, Rejection::TryAgain)
    }

    pub(super) fn rejected(&mut self, raise: &Raise, rejection: Rejection) {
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
