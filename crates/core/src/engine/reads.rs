//! What each read of the cloud or the cluster does to the state.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Engine, EngineEvent};
use crate::model::{
    CommandLine, FailureClass, GroupId, HourlyPrice, InstanceId, LaunchFailure, NodeGroup,
    PriceKey, TimestampExt,
};
use crate::state::{CaGroupStatus, GroupState};

/// Request signing fails well before clocks differ by this much, so a later date is garbage.
const FURTHEST_FUTURE: Duration = Duration::from_mins(15);

impl Engine {
    /// Reads can overtake each other, so each is dated by when it `began`.
    pub fn groups_read(&mut self, groups: Vec<NodeGroup>, began: Timestamp, now: Timestamp) {
        for group in groups {
            match self.state.groups.entry(group.id.clone()) {
                Entry::Vacant(unknown) => {
                    unknown.insert(GroupState::new(group, began));
                }
                // A date in the future is a clock that has jumped back, not a newer read.
                Entry::Occupied(tracked)
                    if began < tracked.get().read_at && tracked.get().read_at <= now => {}
                Entry::Occupied(mut tracked) => {
                    let desired = group.size.desired;
                    let was_away = !tracked.get().read_since_start;
                    let earlier = (&*tracked.get().group, tracked.get().read_at);
                    if self.state.interruptions.compare(earlier, &group, now) {
                        self.events.push(EngineEvent::LostYoungNode(group.id.clone()));
                    }
                    let before = tracked.get_mut().update(group, began);
                    match self.state.scale_ups.resized(&before, desired) {
                        true if was_away => self.state.scale_ups.overtaken(&before.id),
                        true if !self.state.autoscaler.never_asks => {
                            self.events.push(EngineEvent::RaisedUnasked(before.id.clone()));
                        }
                        _ => {}
                    }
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
        let Some(tracked) = self.state.groups.get_mut(id) else { return };
        tracked.failures_known = failures.is_some();
        let relevant = now.minus(self.settings.history())..now.plus(FURTHEST_FUTURE);
        let mut failures = failures.unwrap_or_default();
        let counts = |one: &LaunchFailure| {
            one.diagnosis.class != FailureClass::None && relevant.contains(&one.at)
        };
        failures.retain(counts);
        failures.sort_by_key(|failure| failure.at);
        for failure in failures {
            self.fail(id, failure, now);
        }
        if let Some(failure) = self.state.take_ca_backoff(id).filter(counts) {
            self.fail(id, failure, now);
        }
    }

    pub fn prices_read(&mut self, quotes: Vec<(PriceKey, HourlyPrice)>, now: Timestamp) {
        for (key, hourly) in quotes {
            self.state.prices.insert(key, hourly, now);
        }
    }

    pub fn availability_read(&mut self, groups: &[GroupId], chance: Option<f64>, now: Timestamp) {
        let chance = chance.filter(|chance| (0.0..=1.0).contains(chance));
        for (_, tracked) in self.state.groups.iter_mut().filter(|(id, _)| groups.contains(id)) {
            tracked.availability = chance.map(|chance| (chance, now));
        }
    }

    /// A release that is already known stays: it came from the operator, or from this same pod.
    pub fn autoscaler_read(&mut self, line: &CommandLine) {
        let autoscaler = &mut self.state.autoscaler;
        autoscaler.release = autoscaler.release.or(line.release());
        (autoscaler.maxima, autoscaler.flags) = (line.maxima(), line.flags());
        if !std::mem::replace(&mut autoscaler.balances, line.balances()) && autoscaler.balances {
            self.events.push(EngineEvent::Balancing);
        }
    }

    /// The cloud no longer has it.
    pub fn group_gone(&mut self, id: &GroupId) {
        self.state.groups.remove(id);
    }

    /// With no cloud to read, groups are as cluster-autoscaler's status and the price overrides
    /// describe them. `offered` adds those that only a request has named.
    pub fn infer_groups(&mut self, offered: &[GroupId], now: Timestamp) {
        let ids = self.state.groups.keys().chain(self.state.ca_status.keys()).chain(offered);
        for id in ids.cloned().collect::<BTreeSet<_>>() {
            match self.state.infer_group(&id, &self.settings) {
                Some(group) => self.groups_read(vec![group], now, now),
                None => self.group_gone(&id),
            }
            self.failures_read(&id, Some(Vec::new()), now);
        }
    }

    pub fn ca_status_read(&mut self, status: BTreeMap<GroupId, CaGroupStatus>, now: Timestamp) {
        self.state.set_ca_status(status, now);
    }

    /// The machines that have a Ready Node, or `None` once that list can't be trusted.
    pub fn nodes_listed(&mut self, ready: Option<HashSet<InstanceId>>) {
        self.state.ready = ready;
    }

    pub fn node_changed(&mut self, machine: InstanceId, is_ready: bool) {
        match &mut self.state.ready {
            Some(ready) if is_ready => drop(ready.insert(machine)),
            Some(ready) => drop(ready.remove(&machine)),
            None => {}
        }
    }
}
