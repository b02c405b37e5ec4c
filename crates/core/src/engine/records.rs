//! The engine's side of the journal, the ledger and the pods that wait.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Engine;
use crate::model::{GroupId, TimestampExt};
use crate::record::{EngineEvent, Journal, Occasion, PendingPods, SharedLedger, SharedRecord};
use crate::state::Ledger;

impl Engine {
    /// Right after the event was taken, while the state still shows whom it concerns.
    pub fn note_in(&self, journal: &mut Journal, event: &EngineEvent, now: Timestamp) {
        journal.note(
            event,
            &self.state.scale_ups,
            self.handover.request().map(|request| &**request),
            now,
        );
    }

    pub fn pending(&self) -> &PendingPods {
        self.record.pending()
    }

    pub fn needs_priorities(&self) -> bool {
        self.expanders.use_priorities() && !self.state.autoscaler.never_asks
    }

    /// The spot groups that are out for their failures, and whose pods no other spot is known to take.
    pub fn without_spot(&self, now: Timestamp) -> Vec<&GroupId> {
        let ranking = self.picker(now).rank_all();
        let spot = ranking.iter().filter(|option| option.is_spot());
        let spot: BTreeMap<_, _> = spot.map(|option| (&option.group, option.is_usable())).collect();
        let has_stand_in = |id: &GroupId| {
            self.decisions().any(|decision| {
                let mut rivals =
                    decision.option(id).into_iter().flat_map(|own| decision.rivals_of(own));
                rivals.any(|(_, rival)| spot.get(&rival.group) == Some(&true))
            })
        };
        // A standby has had no request to tell by.
        let outages = self.picker(now).health().outages().filter(|_| !self.is_standby());
        outages.filter(|id| spot.contains_key(id) && !has_stand_in(id)).collect()
    }

    /// What this process alone has entered.
    pub fn own_ledger(&self) -> &Ledger {
        self.record.own_ledger()
    }

    /// Enters the time since the last entry in the ledger.
    pub fn account(&mut self, now: Timestamp) {
        self.record.accounts().enter(&mut self.state, &self.settings, now);
    }

    /// The fleet is about to change, and the time until now is billed as it stood. Once a second is
    /// enough, as an entry prices every group.
    pub(super) fn close_entry(&mut self, now: Timestamp) {
        let last = self.own_ledger().period.as_ref().map(|period| period.end);
        if last.is_some_and(|at| now.after(at).as_secs() >= 1) {
            self.account(now);
        }
    }

    /// Takes in what the cluster has, and returns what it should have.
    pub fn share_ledger(&mut self, stored: SharedLedger) -> SharedLedger {
        self.record.accounts().share(&mut self.state, stored)
    }

    /// Takes in what the cluster has, and returns what it should have instead.
    pub fn share_record(
        &mut self,
        stored: &SharedRecord,
        journal: &mut Journal,
        occasion: Occasion,
        now: Timestamp,
    ) -> Option<SharedRecord> {
        let makeups = &mut self.inference.remembered;
        stored.makeups.iter().for_each(|(key, it)| _ = makeups.entry(*key).or_insert(it.clone()));
        if self.is_standby() {
            self.archivist.follow(stored, &mut self.state.groups, journal, now);
            return None;
        }
        self.archivist.lead(
            stored,
            &mut self.state.groups,
            journal,
            &self.inference.remembered,
            occasion,
            now,
        )
    }

    /// The cluster has what [`share_ledger`](Self::share_ledger) last returned.
    pub fn ledger_stored(&mut self) {
        self.record.accounts().stored();
    }
}
