//! A raise between its plan and its write.
//!
//! An intent is an attempt like any other, so it is saved and watched as one. Taking it out again
//! gives its pods back to the attempt that failed.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Move, Raise};
use crate::{
    model::{GroupId, Moment, PodKey},
    policy::{
        Facts,
        attempt::{Attempt, Write},
        scale_up::ScaleUp,
    },
};

/// The oldest read that an absolute size is written from.
const FRESH: Duration = Duration::from_secs(4);
/// Cluster-autoscaler's one-minute cache of sizes, with room for our write and for its loop.
const STALE_FOR: Duration = Duration::from_secs(80);
const HOUR: Duration = Duration::from_hours(1);

/// Our raises of the last hour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Raises(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    at: Timestamp,
    group: GroupId,
    nodes: u32,
}

impl Raises {
    pub fn nodes_this_hour(&self, now: Timestamp) -> u32 {
        self.0.iter().filter(|one| now.after(one.at) < HOUR).map(|one| one.nodes).sum()
    }

    /// The nodes of ours that cluster-autoscaler's cached size may lack, and until when.
    pub fn unknown_to_caller(&self, group: &GroupId, now: Timestamp) -> Option<(u32, Timestamp)> {
        let recent =
            self.0.iter().filter(|one| one.group == *group && now.after(one.at) < STALE_FOR);
        recent
            .map(|one| (one.nodes, one.at.plus(STALE_FOR)))
            .reduce(|a, b| (a.0 + b.0, a.1.max(b.1)))
    }
}

/// A write that is known not to have happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    TryAgain,
    TryAnotherGroup,
    GiveUp,
}

impl Facts {
    /// Leaves the move's pods to cluster-autoscaler.
    pub fn decline(&mut self, planned: &Move) {
        if let Some(scale_up) = self.scale_ups.0.get_mut(planned.scale_up) {
            scale_up.declined |= &planned.pods;
        }
    }

    /// Returns false, and records nothing, unless both groups have just been read.
    pub fn intend(&mut self, planned: &Move, raise: &Raise, now: Timestamp) -> bool {
        let fresh = |id| self.fleet.get(id).filter(|known| now.after(known.read_at) <= FRESH);
        let Some(target) = fresh(&planned.failed).and(fresh(&raise.group)) else { return false };
        let Some(scale_up) = self.scale_ups.0.get_mut(planned.scale_up) else { return false };
        let nodes = raise.to - raise.from;
        let mut attempt = Attempt::new(&target.group, nodes, planned.pods.clone(), raise.work, now);
        attempt.ours = Some(Write { to: raise.to, unsent: true, seen: false, redo: raise.redo });
        scale_up.attempts.push(attempt);
        self.raises.0.retain(|one| now.after(one.at) < HOUR);
        self.raises.0.push(Entry { at: now, group: raise.group.clone(), nodes });
        true
    }

    /// The last moment at which a reply can stop the write. Returns whether to send it.
    pub fn commit(&mut self, raise: &Raise, now: Timestamp) -> bool {
        let unchanged = self.fleet.get(&raise.group).is_some_and(|known| {
            known.group.size.desired == raise.from && now.after(known.read_at) <= FRESH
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
    pub fn cancel_unsent(&mut self, asked: &HashSet<PodKey>) -> bool {
        let overlaps = |scale_up: &ScaleUp, attempt: &Attempt| {
            attempt.is_unsent()
                && scale_up.offer.pods_in(&attempt.pods).any(|pod| asked.contains(&pod.key))
        };
        self.retract(overlaps, Rejection::TryAgain)
    }

    pub fn rejected(&mut self, raise: &Raise, rejection: Rejection) {
        self.retract(|_, attempt| attempt.group == raise.group && attempt.is_in_doubt(), rejection);
    }

    fn retract(&mut self, wanted: impl Fn(&ScaleUp, &Attempt) -> bool, then: Rejection) -> bool {
        for scale_up in &mut self.scale_ups.0 {
            let Some(index) = scale_up.attempts.iter().position(|one| wanted(scale_up, one)) else {
                continue;
            };
            let attempt = scale_up.attempts.remove(index);
            self.raises.0.retain(|one| (one.at, &one.group) != (attempt.at, &attempt.group));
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
