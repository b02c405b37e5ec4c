//! The [`Engine`] owns the state. Whatever happens goes in through one of its methods, with the
//! time; replies, [`Action`](crate::handover::Action)s and [`EngineEvent`]s come out as data. The server and the simulator
//! drive the same one.

mod answer;
mod call;
mod handover;
mod nodes;
mod outcomes;
mod polling;
mod reads;
mod records;
mod withdrawals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use call::Call;
use jiff::Timestamp;
use polling::Schedule;

use crate::doctor;
use crate::handover::{Handover, HandoverOutcome};
use crate::inference::Inference;
use crate::model::{AutoscalerInfo, GroupId, NodeGroup, Scope};
use crate::pick::{Expanders, Picker};
use crate::record::{Archivist, Decision, EngineEvent, RebalanceStatus, Recorder};
use crate::settings::Settings;
use crate::state::{LaunchTimeouts, State};

/// That of the cluster-autoscaler beside us. Only the leader asks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Leadership {
    Leader,
    Standby { leader: String },
}

#[derive(Debug, Default)]
pub struct Engine {
    state: State,
    settings: Settings,
    handover: Handover,
    schedule: Schedule,
    inference: Inference,
    /// `None` while nothing is planned for running nodes.
    rebalance: Option<RebalanceStatus>,
    record: Recorder,
    archivist: Archivist,
    /// Cluster-autoscaler's others.
    expanders: Expanders,
    /// Why each failing group was last left as it is, and when.
    not_withdrawn: BTreeMap<GroupId, (HandoverOutcome, Timestamp)>,
    /// We have said that spot is balanced with on-demand.
    balances_markets: bool,
    was_asked: bool,
    reviewed_at: Option<Timestamp>,
    /// `None` where we are no sidecar, or there is no election that we can see.
    leadership: Option<Leadership>,
}

impl Engine {
    pub fn new(state: State, settings: Settings) -> Self {
        Self { state, settings, ..Self::default() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Newest first.
    pub fn decisions(&self) -> impl Iterator<Item = &Arc<Decision>> {
        self.record.decisions().iter()
    }

    /// Returns whether they differ from those before.
    pub fn configure(&mut self, settings: Settings) -> bool {
        std::mem::replace(&mut self.settings, settings) != self.settings
    }

    /// What our own flags say of cluster-autoscaler, before anything has been read of it.
    pub fn assume_autoscaler(&mut self, autoscaler: AutoscalerInfo) {
        self.state.autoscaler = autoscaler;
    }

    pub fn leadership(&self) -> Option<&Leadership> {
        self.leadership.as_ref()
    }

    pub fn is_standby(&self) -> bool {
        matches!(self.leadership, Some(Leadership::Standby { .. }))
    }

    pub fn leadership_read(&mut self, leadership: Option<Leadership>, now: Timestamp) {
        self.leadership = leadership;
        self.record.accounts().is_standby = self.is_standby();
        if self.is_standby() {
            self.state.launches.another_process_is_asked(&self.state.autoscaler.flags, now);
        }
    }

    pub fn picker(&self, now: Timestamp) -> Picker<'_> {
        Picker { state: &self.state, settings: &self.settings, now }
    }

    pub fn take_events(&mut self) -> Vec<EngineEvent> {
        self.record.take_events()
    }

    /// At an operator's word, forgets what stands against the group of this id or name, or all.
    /// Returns the backoffs that this ends, or `None` if there is no such group.
    pub fn clear(&mut self, only: Option<&GroupId>, now: Timestamp) -> Option<Vec<Scope>> {
        let is_meant = |group: &NodeGroup| {
            only.is_none_or(|only| *only == group.id || only.as_ref() == group.name())
        };
        let mut meant =
            self.state.groups.values_mut().filter(|tracked| is_meant(&tracked.group)).peekable();
        if only.is_some() && meant.peek().is_none() {
            return None;
        }
        let mut ended = Vec::new();
        for tracked in meant {
            tracked.clear(now);
            self.state.losses.clear(&tracked.group.id);
            ended.extend(self.state.backoffs.clear(&tracked.group, now));
        }
        self.record.tell_all(ended.iter().cloned().map(EngineEvent::BackoffCleared));
        Some(ended)
    }

    /// Lets time pass.
    pub fn review(&mut self, now: Timestamp) {
        self.announce_raises();
        let State { scale_ups, groups, nodes, autoscaler, boots, .. } = &mut self.state;
        let timeouts = LaunchTimeouts::new(self.settings.launch_timeout, &autoscaler.flags, boots);
        let consequences = scale_ups.review(groups, nodes, timeouts, now);
        self.follow(consequences, now);

        let since = self.reviewed_at.replace(now).unwrap_or(now);
        let ended = self
            .state
            .backoffs
            .iter()
            .filter(|(_, backoff)| since < backoff.until && backoff.until <= now);
        self.record.tell_all(ended.map(|(scope, _)| EngineEvent::BackoffEnded(scope.clone())));
        self.state.backoffs.forget(&self.settings, now);
        self.state.waits.forget(&self.state.autoscaler.flags, now);
        self.state.losses.forget(&self.state.groups, &self.state.nodes, &self.settings, now);
        self.state.notices.forget(now);
        self.state.fallbacks.forget(&self.state.groups);
        self.state.launches.forget(now);
        self.handover.forget(now);
        self.record.forget(&self.state, now);
    }

    /// The groups whose size should be read every round.
    pub fn watched(&self, now: Timestamp) -> BTreeSet<GroupId> {
        let mut groups = polling::watched(&self.state, now);
        // A read may show the machine of a launch whose answer is slow to come.
        groups.extend(self.handover.launcher().open().cloned());
        groups.retain(|id| !self.inference.has(id));
        groups
    }

    /// Whether only the cluster describes the group.
    pub fn infers(&self, group: &GroupId) -> bool {
        self.inference.has(group)
    }

    /// The groups whose failure history this process has yet to see.
    pub fn failures_unread(&self) -> Vec<GroupId> {
        let unread = self.state.groups.iter().filter(|(_, tracked)| !tracked.failures_known());
        unread.map(|(id, _)| id.clone()).collect()
    }

    /// The groups whose failures to read in this round.
    pub fn failures_due(&mut self, now: Timestamp) -> Vec<GroupId> {
        let watched = self.watched(now);
        self.schedule.failures_due(&self.state, &watched, now)
    }

    pub fn unmatched_selectors(&self) -> Vec<String> {
        doctor::unmatched_selectors(&self.state, &self.settings)
    }
}

#[cfg(test)]
pub(crate) mod tests;
