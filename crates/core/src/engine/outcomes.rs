//! What a raise's failure, or its success, does to the state.

use jiff::Timestamp;

use super::Engine;
use crate::model::{
    CapacityType, Diagnosis, FailureClass, GroupId, LaunchFailure, PodKey, ScopeKind, TimestampExt,
    brief,
};
use crate::pick::Exclusion;
use crate::record::EngineEvent;
use crate::state::{Consequence, Filled, GroupState};

/// Failed attempts, after which one that is filled was worth a long search.
const LONG_SEARCH: u32 = 2;

impl Engine {
    pub(super) fn announce_raises(&mut self) {
        for (asked_at, group) in self.state.scale_ups.take_raised() {
            self.record.raised(&mut self.state.ledger, asked_at, group, &self.settings);
        }
    }

    pub(super) fn fail(&mut self, id: &GroupId, failure: LaunchFailure, now: Timestamp) {
        // A raise is told of before its failure.
        self.announce_raises();
        let Some(tracked) = self.state.groups.get_mut(id) else { return };
        let newest = tracked.note(&failure);
        let refused = if failure.diagnosis.direct {
            Some(1)
        } else {
            self.state.scale_ups.refused_whole(&tracked.group)
        };
        let recorded = self.state.backoffs.record(tracked, &failure, refused, &self.settings);
        // An old failure whose backoff has been forgotten is recorded anew at each read.
        if !(newest || recorded && now.after(failure.at) < self.settings.forget_after) {
            return;
        }
        let consequences = self.state.scale_ups.failed(&tracked.group, &failure, now);
        let exclusion = self.picker(now).health().exclusion_of(id);
        let stuck = matches!(exclusion, Some(Exclusion::Stuck { .. }));
        let skipped_for = exclusion.and_then(|why| why.until()).map(|until| until.after(now));
        self.record.tell(EngineEvent::Failed { group: id.clone(), failure, skipped_for, stuck });
        self.follow(consequences, now);
    }

    /// A failure can be read before the raise that it is of.
    pub(super) fn recall_failure(&mut self, id: &GroupId, now: Timestamp) {
        let Some(tracked) = self.state.groups.get(id) else { return };
        let Some(failure) = &tracked.last_failure else { return };
        let consequences = self.state.scale_ups.failed(&tracked.group, failure, now);
        self.follow(consequences, now);
    }

    pub(super) fn follow(&mut self, consequences: Vec<Consequence>, now: Timestamp) {
        for consequence in consequences {
            match consequence {
                Consequence::NeverTried(pods) => self.state.waits.never_tried(&pods),
                Consequence::SpotFailed(group, pods) => self.spot_failed(&group, &pods, now),
                Consequence::Filled(raise) => self.filled(raise, now),
                Consequence::BroughtNothing(group) => self.brought_nothing(&group, now),
                Consequence::PartlyJoined(group, absent) => {
                    self.record.tell(EngineEvent::PartlyJoined { group, absent });
                }
                Consequence::TimedOut(group) => {
                    let timeout = brief(self.state.launch_timeout(&group, &self.settings));
                    let failure = LaunchFailure {
                        at: now,
                        message: format!("raised, but no node came within {timeout}"),
                        diagnosis: Diagnosis::new(FailureClass::Timeout, ScopeKind::Group),
                        lingers: true,
                    };
                    self.fail(&group, failure, now);
                }
            }
        }
    }

    /// Each failure names one pool, but the raise as a whole speaks for all of the group's.
    fn brought_nothing(&mut self, id: &GroupId, now: Timestamp) {
        let is_excluded = self.picker(now).health().exclusion_of(id).is_some();
        let Some(tracked) = self.state.groups.get(id).filter(|_| !is_excluded) else { return };
        let Some(last) = &tracked.last_failure else { return };
        let diagnosis = Diagnosis { reach: ScopeKind::Group, ..last.diagnosis.clone() };
        let refused = self.state.scale_ups.refused_whole(&tracked.group);
        let failure = LaunchFailure { diagnosis, ..last.clone() };
        self.state.backoffs.record(tracked, &failure, refused, &self.settings);
    }

    fn spot_failed(&mut self, group: &GroupId, pods: &[PodKey], now: Timestamp) {
        self.record.spot_failed(&mut self.state, group, pods, &self.settings);
        let tracked = self.state.groups.get_mut(group);
        let was_undisturbed =
            tracked.as_ref().is_some_and(|tracked| tracked.is_undisturbed(&self.settings, now));
        self.state.waits.spot_failed(pods, was_undisturbed);
        if let Some(tracked) = tracked {
            tracked.count_refusal(tracked.last_failure.as_ref().map(|last| last.diagnosis.class));
        }
    }

    fn filled(&mut self, raise: Filled, now: Timestamp) {
        let state = &mut self.state;
        let has_recovered = state.groups.get_mut(&raise.group).is_some_and(GroupState::filled);
        self.record.filled(state, &raise, has_recovered, now);

        let mut waits = raise.pods.iter().filter_map(|pod| state.waits.of(*pod));
        if waits.any(|wait| wait.failed_attempts >= LONG_SEARCH)
            && state.group(&raise.group).is_some_and(|group| group.buys(CapacityType::Spot))
        {
            state.long_search_at = Some(raise.raised_at);
        }
        state.waits.served(&raise.pods);
        state.backoffs.retract_timeout(&raise.group);
        raise.boot.inspect(|took| state.boots.add(*took));
        if raise.fell_back {
            state.fallbacks.add(&raise.group, raise.machines);
        }
    }
}
