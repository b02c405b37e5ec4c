//! Pods of a scale-up for which no node is coming.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{Attempt, GRACE, Outcome, ScaleUp, State};
use crate::model::{PodKey, PodSet, ScaleUpRequest, TimestampExt};

pub struct Gap<'a> {
    /// The raise that failed them. There is none if we held their request.
    pub attempt: Option<&'a Attempt>,
    pub pods: PodSet,
    /// That raise's nodes that have not come.
    pub missing: u32,
    /// The part of any of these pods' work that is both asked for and missing.
    pub share: f64,
    /// A request is held for our next raise until then.
    pub awaited_until: Timestamp,
}

impl State {
    /// A later scale-up begins for this request. It takes over the pods that were `answered` for, and
    /// any others unless the request was held for our next raise.
    pub fn supersede(
        &mut self,
        answered: &HashSet<PodKey>,
        request: &ScaleUpRequest,
        now: Timestamp,
    ) {
        let asked: HashSet<_> = request.pods.iter().map(|pod| pod.key).collect();
        let kinds: HashSet<_> =
            request.pods.iter().map(|pod| pod.equivalence).filter(|one| *one != 0).collect();
        let superseded = self.scale_ups.iter().map(|earlier| {
            let again = if earlier.is_in_our_hands() {
                let expired = earlier.gaps(self).filter(|gap| gap.awaited_until <= now);
                let again = earlier.request.pods_where(|pod| answered.contains(&pod.key));
                expired.fold(again, |all, gap| all | gap.pods)
            } else {
                earlier
                    .request
                    .pods_where(|pod| asked.contains(&pod.key) || kinds.contains(&pod.equivalence))
            };
            if again.is_empty() || earlier.is_counted_in(request, &self.groups) {
                PodSet::new()
            } else {
                again
            }
        });
        let superseded: Vec<_> = superseded.collect();
        for (earlier, again) in self.scale_ups.0.iter_mut().zip(superseded) {
            // A group is also not offered while the next of some spread pods can't go to its zone.
            if !earlier.is_in_our_hands() && earlier.request.pods_in(&again).any(|pod| pod.zonal) {
                earlier.doubted_at = Some(now);
            } else {
                earlier.superseded |= again;
            }
        }
    }
}

impl ScaleUp {
    /// Those that we have not left to cluster-autoscaler, newest first.
    pub fn gaps<'a>(&'a self, state: &'a State) -> impl Iterator<Item = Gap<'a>> {
        let attempts = self.attempts.iter().enumerate().rev();
        let untaken = |pods: &PodSet, later: usize| {
            self.attempts[later..]
                .iter()
                .fold(pods - &self.declined, |left, taken| left - &taken.pods)
        };
        let failed = attempts.filter_map(move |(index, attempt)| {
            let (Outcome::Failed { at, .. } | Outcome::Withdrawn { at }) = attempt.outcome else {
                return None;
            };
            let missing = attempt.missing(state.group(&attempt.group)?, state.ready.as_ref());
            (missing > 0).then(|| Gap {
                attempt: Some(attempt),
                pods: untaken(&attempt.pods, index + 1),
                missing,
                share: attempt.work / self.request.work(&attempt.pods) * f64::from(missing)
                    / f64::from(attempt.nodes),
                awaited_until: at.plus(GRACE),
            })
        });
        let held = (!self.held.is_empty()).then(|| Gap {
            attempt: None,
            pods: untaken(&self.held, 0),
            missing: 0,
            share: 1.0,
            awaited_until: self.asked_at.plus(GRACE),
        });
        failed.chain(held).filter(|gap| !gap.pods.is_empty() && !self.adopted)
    }
}
