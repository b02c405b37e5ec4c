//! What each read of the cloud or the cluster does to the state.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;

use super::Engine;
use crate::inference::Namer;
use crate::model::timing::{READ_LAG, WRITE_WINDOW};
use crate::model::{
    CommandLine, FailureClass, GroupId, HourlyPrice, InstanceId, Labels, LaunchFailure, Node,
    NodeGroup, NodeName, PriceKey, Reservation, TimestampExt,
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
        for group in &groups {
            self.inference.give_up(&group.id);
        }
        self.take_in(groups, began, now);
    }

    pub(super) fn take_in(&mut self, groups: Vec<NodeGroup>, began: Timestamp, now: Timestamp) {
        for mut group in groups {
            self.inference.complete(&mut group);
            // Cluster-autoscaler's flags can set a lower maximum than the cloud's.
            let theirs = self.state.ca_status.of(&group.id).map(|report| report.size.max);
            group.size.max =
                theirs.filter(|max| *max > 0).map_or(group.size.max, |max| max.min(group.size.max));
            if let Some(before) = self.state.group(&group.id).map(|before| before.size.live) {
                self.state.losses.correct(&mut group, &self.state.nodes, now);
                if before != group.size.live {
                    self.close_entry(now);
                }
            }
            let Some(tracked) = self.state.groups.get_mut(&group.id) else {
                self.state.groups.insert(group.id.clone(), GroupState::new(group, began));
                continue;
            };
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

    /// The cloud has no such groups, or won't show them to us. What the cluster doesn't know of
    /// either is gone. One that the cloud has described is gone at once, as the status lags.
    pub fn not_described(&mut self, ids: &[GroupId]) {
        for id in ids.iter().filter(|id| !self.inference.has(id)).collect::<Vec<_>>() {
            if self.state.groups.get(id).is_some_and(|it| it.first_read_at().is_some()) {
                self.state.groups.remove(id);
            } else {
                self.inference.take_on(id.clone());
            }
        }
    }

    /// Describes the groups that are left to the cluster, as it now stands.
    pub fn infer_groups(&mut self, namer: Namer<'_>, now: Timestamp) {
        let State { ca_status, nodes, .. } = &self.state;
        for (id, group) in
            self.inference.groups(ca_status, &self.settings, namer, nodes.are_known())
        {
            if let Some(group) = group {
                self.take_in(vec![group], now, now);
                self.failures_read(&id, Some(Vec::new()), now);
            } else {
                self.inference.give_up(&id);
                self.state.groups.remove(&id);
            }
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
        if ready.is_none() {
            self.inference.forget_nodes();
        }
        self.state.nodes.listed(ready);
    }

    /// Whether or not it is Ready.
    pub fn node_read(&mut self, name: &NodeName, node: &Node) {
        self.inference.node_read(name, node, &self.settings);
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
