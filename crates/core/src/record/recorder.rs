//! The one way in for what has happened.

use std::sync::Arc;

use jiff::Timestamp;

use super::accounts::Accounts;
use super::savings::Prospects;
use super::{Decision, Decisions, EngineEvent, PendingPods, PodEvent};
use crate::model::{GroupId, InstanceId, PodKey, ScaleUpRequest, TimestampExt};
use crate::pick::Picker;
use crate::rebalance::PlanSummary;
use crate::settings::Settings;
use crate::state::{Filled, Ledger, Observation, State};

/// Keeps the decisions and the ledger's counts, and queues the events from which the log, the
/// metrics, Kubernetes Events and the [`Journal`](super::Journal) are made.
#[derive(Debug, Default)]
pub struct Recorder {
    decisions: Decisions,
    accounts: Accounts,
    pending: PendingPods,
    prospects: Prospects,
    events: Vec<EngineEvent>,
}

impl Recorder {
    pub fn decisions(&self) -> &Decisions {
        &self.decisions
    }

    pub fn own_ledger(&self) -> &Ledger {
        self.accounts.own_ledger()
    }

    pub fn accounts(&mut self) -> &mut Accounts {
        &mut self.accounts
    }

    pub fn tell(&mut self, event: EngineEvent) {
        self.events.push(event);
    }

    pub fn tell_all(&mut self, events: impl IntoIterator<Item = EngineEvent>) {
        self.events.extend(events);
    }

    pub fn take_events(&mut self) -> Vec<EngineEvent> {
        std::mem::take(&mut self.events)
    }

    pub fn pending(&self) -> &PendingPods {
        &self.pending
    }

    pub fn pods_read(&mut self, event: PodEvent, now: Timestamp) {
        self.pending.read(event, now).into_iter().for_each(|it| self.accounts.observe(it, now));
    }

    /// Cluster-autoscaler stays silent about a pod for its provisioning time at most.
    pub fn forget(&mut self, state: &State, now: Timestamp) {
        self.pending
            .forget(now.minus(state.autoscaler.flags.max_node_provision_time * 2), &state.waits);
        self.accounts.forget(now);
    }

    pub fn replied(&mut self, request: &ScaleUpRequest, decision: Decision) -> Arc<Decision> {
        self.pending.asked(request, &decision.ranking, decision.at);
        let decision = self.decisions.add(decision);
        self.tell(EngineEvent::Replied(Arc::clone(&decision)));
        decision
    }

    /// Tells of the first raise after a reply. Returns false if there was no such reply, or raise.
    pub fn raised(
        &mut self,
        ledger: &mut Ledger,
        asked_at: Timestamp,
        group: GroupId,
        settings: &Settings,
    ) -> bool {
        self.decisions.at(asked_at).inspect(|it| self.prospects.raised(it, &group, settings));
        let Some(after) = self.decisions.raised(asked_at, &group, settings) else { return false };
        if after.observed {
            self.accounts.tally(ledger, |tally| {
                *(if after.agreed { &mut tally.agreed } else { &mut tally.disagreed }) += 1.0;
            });
        }
        self.tell(EngineEvent::Raised { group, after });
        true
    }

    pub fn lost(&mut self, ledger: &Ledger, group: GroupId, machine: InstanceId, now: Timestamp) {
        // A new pod reads of the last hour's losses again.
        if !ledger.has_lost(&machine) {
            self.tell(EngineEvent::Lost { group: group.clone(), machine: machine.clone() });
            self.accounts.observe(Observation::Lost { group, machine }, now);
        }
    }

    pub fn planned(
        &mut self,
        state: &mut State,
        plan: &PlanSummary,
        settings: &Settings,
        now: Timestamp,
    ) {
        for (machine, credit) in self.prospects.planned(plan, Picker { state, settings, now }) {
            state.ledger.credits.add(machine, credit);
        }
    }

    /// It counts only while some of the pods still wait.
    pub fn spot_failed(
        &mut self,
        state: &mut State,
        group: &GroupId,
        pods: &[PodKey],
        settings: &Settings,
    ) {
        let waits = pods.iter().filter_map(|pod| state.waits.of(*pod));
        if let Some(since) = waits.map(|wait| wait.since).min() {
            self.accounts.failed(&mut state.ledger, &self.decisions, group, since, settings);
        }
    }

    /// Before the state forgets how long the pods have waited. The group `has_recovered` if it had
    /// been failing.
    pub fn filled(
        &mut self,
        state: &mut State,
        raise: &Filled,
        has_recovered: bool,
        now: Timestamp,
    ) {
        let Filled { group, pods, raised_at, machines, fell_back, .. } = raise;
        let State { waits, ledger, .. } = state;
        let waits = pods.iter().filter_map(|pod| waits.of(*pod));
        let since = pods.iter().filter_map(|pod| self.pending.since(*pod));
        let since = since.chain(waits.clone().map(|wait| wait.since)).min();
        self.pending.filled(pods, now).into_iter().for_each(|it| self.accounts.observe(it, now));

        let first_try = waits.filter(|wait| wait.failed_attempts > 0).map(|wait| wait.since).min();
        if let Some(credit) = self.prospects.filled(raise, first_try.is_some()) {
            for machine in machines {
                ledger.credits.add(machine.clone(), credit.clone());
            }
        }
        if let Some(since) = first_try {
            self.tell(EngineEvent::FailedOver {
                group: group.clone(),
                after: raised_at.after(since),
            });
        }
        self.tell_all(has_recovered.then(|| EngineEvent::Recovered(group.clone())));
        self.tell(EngineEvent::Joined {
            group: group.clone(),
            machines: machines.clone(),
            pods: pods.clone(),
            waited: since.map(|since| now.after(since)),
        });
        if *fell_back && !machines.is_empty() {
            self.accounts.tally(ledger, |tally| tally.fallback_nodes += machines.len() as f64);
            self.tell(EngineEvent::FellBack { group: group.clone(), machines: machines.clone() });
        }
    }
}
