//! What each read of the cloud or the cluster does to the state.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::Engine;
use crate::model::timing::{READ_LAG, WRITE_WINDOW};
use crate::model::{
    CommandLine, FailureClass, GroupId, HourlyPrice, InstanceId, Labels, LaunchFailure, Node,
    NodeGroup, PriceKey, Reservation, TimestampExt,
};
use crate::pick::Prepaid;
use crate::pick::priorities::Tiers;
use crate::record::{EngineEvent, PodEvent};
use crate::state::{CaStatus, GroupState, Readiness, State};

/// Request signing fails well before clocks differ by this much, so a later date is garbage.
const FURTHEST_FUTURE: Duration = Duration::from_mins(15);

impl Engine {
    /// Reads can overtake each other, so each is dated by when it `began`.
    pub fn groups_read(&mut self, groups: Vec<NodeGroup>, began: Timestamp, now: Timestamp) {
        for mut group in groups {
            let Some(tracked) = self.state.groups.get_mut(&group.id) else {
                self.state.groups.insert(group.id.clone(), GroupState::new(group, began));
                continue;
            };
            self.state.losses.correct(&mut group, &self.state.nodes, now);
            if tracked.is_late(group.size, began, now) {
                continue;
            }
            let first_read = tracked.first_read_at().is_none();
            let losses = self.state.losses.compare(tracked, &group, &self.state.nodes, now);
            self.state.launches.group_read(&group);
            let desired = group.size.desired;
            let before = tracked.update(group, began, now);
            let balances = self.state.autoscaler.balancing.is_some();
            let unexplained = self.state.scale_ups.resized(&before, desired, balances);
            if desired > before.size.desired {
                self.recall_failure(&before.id, now);
            }
            self.count_losses(losses, now);
            let is_ours = self.state.launches.is_recent_in(&before.id);
            if unexplained
                && !is_ours
                && !first_read
                && !self.state.autoscaler.never_asks
                && !self.is_standby()
            {
                self.raised_unexplained(&before.id, now);
            }
        }
    }

    /// A group that we didn't name is not read closely, so its raise shows late.
    fn raised_unexplained(&mut self, id: &GroupId, now: Timestamp) {
        let since = now.minus(WRITE_WINDOW + READ_LAG + self.settings.polling.groups);
        let mut recent = self.record.decisions().iter().take_while(|decision| decision.at > since);
        let asked_at = recent
            .find(|decision| decision.ranking.iter().any(|option| option.group == *id))
            .map(|decision| decision.at);
        drop(recent);
        if !asked_at.is_some_and(|at| {
            self.record.raised(&mut self.state.ledger, at, id.clone(), &self.settings)
        }) {
            self.record.tell(EngineEvent::RaisedUnasked(id.clone()));
        }
    }

    /// `None` is a read that failed.
    pub fn failures_read(
        &mut self,
        id: &GroupId,
        failures: Option<Vec<LaunchFailure>>,
        now: Timestamp,
    ) {
        let Some(tracked) = self.state.groups.get_mut(id) else { return };
        tracked.failures_read(failures.is_some());
        let relevant = now.minus(self.settings.history())..now.plus(FURTHEST_FUTURE);
        let mut failures = failures.unwrap_or_default();
        let counts = |failure: &LaunchFailure| {
            failure.diagnosis.class != FailureClass::None && relevant.contains(&failure.at)
        };
        failures.retain(counts);
        failures.sort_by_key(|failure| failure.at);
        for failure in failures {
            self.fail(id, failure, now);
        }
        let State { groups, ca_status, autoscaler, .. } = &mut self.state;
        let reported = groups.get_mut(id).and_then(|of| ca_status.take_backoff(of, autoscaler));
        if let Some(failure) = reported.filter(counts) {
            self.fail(id, failure, now);
        }
    }

    pub fn prices_read(&mut self, quotes: Vec<(PriceKey, HourlyPrice)>, now: Timestamp) {
        for (key, hourly) in quotes {
            self.state.prices.insert(key, hourly, now);
        }
    }

    pub fn reservations_read(&mut self, mut reservations: Vec<Reservation>) {
        Prepaid::find_our_use(&self.state.groups, &mut reservations);
        self.state.reservations = reservations;
    }

    pub fn availability_read(&mut self, groups: &[GroupId], chance: Option<f64>, now: Timestamp) {
        for (_, tracked) in self.state.groups.iter_mut().filter(|(id, _)| groups.contains(id)) {
            tracked.forecast_read(chance, now);
        }
    }

    /// A release that is already known stays: it came from the operator, or from this same pod.
    pub fn autoscaler_read(&mut self, line: &CommandLine) {
        self.expanders.set_chain(line.expanders());
        let autoscaler = &mut self.state.autoscaler;
        autoscaler.release = autoscaler.release.or(line.release());
        autoscaler.flags = line.flags();
        autoscaler.is_unlimited = !line.has_cluster_limits();
        autoscaler.has_quotas = line.has_quotas();
        autoscaler.drain_rules = line.drain_rules();
        autoscaler.startup_taints = line.all(&["--startup-taint", "--ignore-taint"]);
        autoscaler.startup_taint_prefixes = line.all(&["--startup-taint-prefix"]);
        autoscaler.balancing = line.balancing();
    }

    /// Those of cluster-autoscaler's priority expander.
    pub fn priorities_read(&mut self, priorities: Tiers) {
        self.expanders.priorities = Some(priorities);
    }

    pub fn pods_read(&mut self, event: PodEvent, now: Timestamp) {
        self.record.pods_read(event, now);
    }

    /// The cloud no longer has it.
    pub fn group_gone(&mut self, id: &GroupId) {
        self.state.groups.remove(id);
    }

    /// With no cloud to read, groups are as cluster-autoscaler's status and the price overrides
    /// describe them. `offered` adds those that only a request has named.
    pub fn infer_groups(&mut self, offered: &[GroupId], now: Timestamp) {
        let ids = self.state.groups.keys().chain(self.state.ca_status.ids()).chain(offered);
        for id in ids.cloned().collect::<BTreeSet<_>>() {
            match self.state.ca_status.infer_group(&id, &self.settings) {
                Some(group) => self.groups_read(vec![group], now, now),
                None => self.group_gone(&id),
            }
            self.failures_read(&id, Some(Vec::new()), now);
        }
    }

    pub fn ca_status_read(&mut self, status: CaStatus, now: Timestamp) {
        let State { groups, launches, ca_status, autoscaler, .. } = &mut self.state;
        let flags = &autoscaler.flags;
        let is_running = !status.groups.is_empty() && status.is_current(flags, now) == Some(true);
        launches.autoscaler_found(is_running, flags, now);
        ca_status.update(status, groups, flags, now);
    }

    /// The machines that have a Ready Node, or `None` once that list can't be trusted.
    pub fn nodes_listed(&mut self, ready: Option<HashSet<InstanceId>>) {
        self.state.nodes.listed(ready);
    }

    /// Of a Node.
    pub fn labels_read(&mut self, labels: &Labels) {
        self.state.labels.note(labels);
    }

    /// `ready` is its Node, if that is Ready.
    pub fn node_changed(&mut self, machine: InstanceId, ready: Option<&Node>) {
        if let Some(node) = ready {
            self.labels_read(&node.labels);
        }
        if ready.is_some_and(Node::is_retired) {
            self.state.losses.retired(&machine);
        }
        let readiness = match ready {
            None => Readiness::NotReady,
            Some(node) if self.state.autoscaler.has_startup_taint(node) => Readiness::Tainted,
            Some(node) if self.state.autoscaler.awaits_gpus(node) => Readiness::AwaitsGpus,
            Some(_) => Readiness::Ready,
        };
        self.state.nodes.changed(machine, readiness);
    }
}
