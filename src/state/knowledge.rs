//! Each thing that can happen, applied to the facts.

use std::{collections::btree_map::Entry, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::Notice;
use crate::{
    model::{
        Diagnosis, FailureClass, GroupId, HourlyPrice, LaunchFailure, Moment, NodeGroup, Offer,
        PriceKey, Reach, brief,
    },
    policy::{self, Development, Facts, Ranked, Settings, Tracked},
};

/// Request signing fails well before clocks differ by this much, so a later date is garbage.
const FURTHEST_FUTURE: Duration = Duration::from_mins(15);

#[derive(Debug)]
pub struct Knowledge {
    pub facts: Facts,
    pub settings: Settings,
    notices: Vec<Notice>,
    reviewed_at: Option<Timestamp>,
}

/// One reply, with its reasons.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub at: Timestamp,
    pub pods: usize,
    /// Every option, best first.
    pub ranking: Vec<Ranked>,
    /// Groups and their node counts.
    pub reply: Vec<(GroupId, u32)>,
}

impl Decision {
    pub fn names(&self, group: &GroupId) -> bool {
        self.reply.iter().any(|(named, _)| named == group)
    }

    pub fn best(&self) -> Option<&Ranked> {
        self.ranking.iter().find(|one| self.names(&one.group))
    }
}

impl Knowledge {
    pub fn new(facts: Facts, settings: Settings) -> Self {
        Self { facts, settings, notices: Vec::new(), reviewed_at: None }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn answer(&mut self, mut offer: Offer, now: Timestamp) -> Arc<Decision> {
        let developments = self.facts.scale_ups.asked(&offer, &self.facts.fleet);
        self.follow(developments, now);
        self.facts.waits.asked(&offer, now);

        let ranking = policy::rank(&offer, &self.facts, &self.settings, now);
        let winners = policy::winners(&ranking, &self.settings);
        let reply: Vec<_> = winners.iter().map(|one| (one.group.clone(), one.nodes)).collect();

        for candidate in &mut offer.candidates {
            candidate.template.labels.retain(|label, _| self.settings.reads_label(label));
        }
        let pods = offer.pods.len();
        let named = reply.iter().map(|(group, _)| group.clone()).collect();
        self.facts.scale_ups.replied(Arc::new(offer), named, now);
        let decision = Arc::new(Decision { at: now, pods, ranking, reply });
        self.notices.push(Notice::Replied(Arc::clone(&decision)));
        decision
    }

    /// Reads can overtake each other, so each is dated by when it `began`.
    pub fn groups_read(&mut self, groups: Vec<NodeGroup>, began: Timestamp, now: Timestamp) {
        for group in groups {
            match self.facts.fleet.entry(group.id.clone()) {
                Entry::Vacant(unknown) => {
                    unknown.insert(Tracked::new(group, began));
                }
                // A date in the future is a clock that has jumped back, not a newer read.
                Entry::Occupied(known)
                    if began < known.get().read_at && known.get().read_at <= now => {}
                Entry::Occupied(mut known) => {
                    let desired = group.size.desired;
                    let before = known.get_mut().update(group, began);
                    self.facts.scale_ups.resized(&before, desired);
                }
            }
        }
    }

    /// `None` is a read that failed.
    pub fn failures_read(
        &mut self,
        id: &GroupId,
        failures: Option<Vec<LaunchFailure>>,
        now: Timestamp,
    ) {
        let Some(known) = self.facts.fleet.get_mut(id) else { return };
        known.failures_known = failures.is_some();
        let relevant = now.minus(self.settings.history())..now.plus(FURTHEST_FUTURE);
        let mut failures = failures.unwrap_or_default();
        failures
            .retain(|one| one.diagnosis.class != FailureClass::None && relevant.contains(&one.at));
        failures.sort_by_key(|failure| failure.at);
        for failure in failures {
            self.fail(id, failure, now);
        }
    }

    pub fn prices_read(&mut self, quotes: Vec<(PriceKey, HourlyPrice)>, now: Timestamp) {
        for (key, hourly) in quotes {
            self.facts.prices.insert(key, hourly, now);
        }
    }

    /// Lets time pass.
    pub fn review(&mut self, now: Timestamp) {
        let Facts { scale_ups, fleet, ready, .. } = &mut self.facts;
        let developments = scale_ups.review(fleet, ready.as_ref(), &self.settings, now);
        self.follow(developments, now);

        let since = self.reviewed_at.replace(now).unwrap_or(now);
        let ended =
            self.facts.backoffs.iter().filter(|(_, one)| since < one.until && one.until <= now);
        self.notices.extend(ended.map(|(scope, _)| Notice::BackoffEnded(scope.clone())));
        self.facts.backoffs.forget(&self.settings, now);
        self.facts.waits.forget(now);
    }

    fn fail(&mut self, id: &GroupId, failure: LaunchFailure, now: Timestamp) {
        let Some(known) = self.facts.fleet.get_mut(id) else { return };
        let newest = known.note(&failure);
        let recorded = self.facts.backoffs.record(known, &failure, &self.settings);
        // An old failure whose backoff has been forgotten is recorded anew at each read.
        if !(newest || recorded && now.after(failure.at) < self.settings.forget_after) {
            return;
        }
        let developments = self.facts.scale_ups.failed(&known.group, &failure, now);
        let known = known.clone();
        let exclusion = self.facts.outlook(&known, 1, &self.settings, now).exclusion;
        let skipped_for = exclusion.and_then(|why| why.until()).map(|until| until.after(now));
        self.notices.push(Notice::Failed { group: id.clone(), failure, skipped_for });
        self.follow(developments, now);
    }

    fn follow(&mut self, developments: Vec<Development>, now: Timestamp) {
        for development in developments {
            match development {
                Development::NeverTried(pods) => self.facts.waits.never_tried(&pods),
                Development::SpotFailed(group, pods) => {
                    let known = self.facts.fleet.get(&group);
                    let machines = known.into_iter().flat_map(|known| known.group.machines());
                    let families = machines.map(|machine| machine.family.clone()).collect();
                    self.facts.waits.spot_failed(&pods, &families);
                }
                Development::Filled(group, pods) => {
                    self.facts.waits.served(&pods);
                    self.facts.backoffs.retract_timeout(&group);
                }
                Development::TimedOut(group) => {
                    let timeout = brief(self.settings.launch_timeout);
                    let failure = LaunchFailure {
                        at: now,
                        message: format!("raised, but no node came within {timeout}"),
                        diagnosis: Diagnosis::new(FailureClass::Timeout, Reach::Group),
                        lingers: true,
                    };
                    self.fail(&group, failure, now);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
