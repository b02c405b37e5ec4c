//! What happens to running nodes: notices of interruption, and our own plans for them.

use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use crate::model::{
    CapacityType, Diagnosis, FailureClass, GroupId, InstanceId, Interruption, LaunchFailure, Node,
    NodeGroup, ScopeKind,
};
use crate::rebalance::PlanSummary;
use crate::record::{EngineEvent, RebalanceStatus};
use crate::settings::WriteMode;
use crate::state::{GroupState, Loss, State};

impl Engine {
    /// The cloud has scheduled the machine of this name for maintenance or retirement.
    pub fn maintenance_read(&mut self, name: &str, now: Timestamp) {
        self.state.notices.schedule_maintenance(name, now);
    }

    /// The cloud has said, at `sent`, that it will take the machine of this name.
    pub fn notice_read(&mut self, name: &str, sent: Timestamp, now: Timestamp) {
        self.state.notices.interrupt(name, sent.min(now));
        if let Some(machine) = self.machine_named(name) {
            self.node_on_notice(&machine, now);
        }
    }

    /// The cloud says that the machine of this name is at a raised risk of being taken.
    pub fn recommendation_read(&mut self, name: &str, now: Timestamp) {
        if let Some(machine) = self.machine_named(name) {
            self.node_recommended(&machine, now);
        }
    }

    pub fn interruptions_read(&mut self, id: &GroupId, read: &[Interruption], now: Timestamp) {
        let State { groups, losses, .. } = &mut self.state;
        let Some(tracked) = groups.get_mut(id) else { return };
        let losses =
            read.iter().filter_map(|interruption| losses.interrupted(tracked, interruption, now));
        let losses: Vec<_> = losses.collect();
        self.count_losses(losses, now);
    }

    pub fn node_on_notice(&mut self, machine: &InstanceId, now: Timestamp) {
        let group = self.spot_group_of(machine);
        let loss = group.and_then(|group| self.state.losses.on_notice(&group, machine, now));
        self.count_losses(loss, now);
    }

    pub fn node_recommended(&mut self, machine: &InstanceId, now: Timestamp) {
        if let Some(group) = self.spot_group_of(machine) {
            self.state.notices.recommend(&group.id, machine, now);
        }
    }

    fn machine_named(&self, name: &str) -> Option<InstanceId> {
        let groups = self.state.groups.values();
        let mut machines = groups.flat_map(|tracked| tracked.group.instances.iter().flatten());
        machines.find(|machine| machine.name() == name).cloned()
    }

    fn spot_group_of(&self, machine: &InstanceId) -> Option<Arc<NodeGroup>> {
        let mut groups = self.state.groups.values().map(|tracked| &tracked.group);
        groups.find(|group| group.lists(machine) && group.buys(CapacityType::Spot)).cloned()
    }

    /// A Node goes as soon as its machine has, which its group can take a minute to show.
    pub fn node_deleted(&mut self, machine: &InstanceId, node: &Node, now: Timestamp) {
        self.node_changed(machine.clone(), None);
        self.inference.node_gone(machine);
        let lists = |tracked: &&GroupState| tracked.group.lists(machine);
        let Some(tracked) = self.state.groups.values().find(lists) else { return };
        // Whoever removes a node on purpose may have lowered the size too, and only a read can tell.
        if node.is_retired() {
            return;
        }
        self.state.losses.node_deleted(machine, now);
        let (group, read_at) = ((*tracked.group).clone(), tracked.read_at);
        self.take_in(vec![group], read_at, now);
    }

    pub(super) fn count_losses(&mut self, losses: impl IntoIterator<Item = Loss>, now: Timestamp) {
        for Loss { group, machine, begins_burst, failure } in losses {
            if let Some(tracked) = self.state.groups.get_mut(&group) {
                tracked.count_loss(now);
            }
            self.record.lost(&self.state.ledger, group.clone(), machine.clone(), now);
            if begins_burst {
                self.record.tell(EngineEvent::LostYoungNode(group.clone()));
            }
            let Some(message) = failure else { continue };
            let mut zones = self.state.group(&group).into_iter().flat_map(|group| &group.zones);
            let diagnosis = Diagnosis {
                market: Some(CapacityType::Spot),
                zone: zones.find(|zone| machine.is_in(zone)).cloned(),
                ..Diagnosis::new(FailureClass::Capacity, ScopeKind::Pool)
            };
            self.fail(
                &group,
                LaunchFailure { at: now, message: message.into(), diagnosis, lingers: false },
                now,
            );
        }
    }

    /// Whether a notice that we take from the cloud's queue is in the right hands.
    pub fn takes_notices(&self) -> bool {
        let acting = self.rebalance.as_ref().is_some_and(|rebalance| !rebalance.standby);
        (acting
            || !self.settings.rebalance.interruptions && !self.settings.rebalance.recommendations)
            && self.settings.writes != WriteMode::Unconfigured
    }

    /// The latest plan, if there is one.
    pub fn rebalance(&self) -> Option<&RebalanceStatus> {
        self.rebalance.as_ref()
    }

    /// Planning is off, or the cluster can't be read.
    pub fn not_planned(&mut self) {
        self.rebalance = None;
    }

    /// Tells of what has changed since the plan before.
    pub fn planned(&mut self, summary: PlanSummary, standby: bool, now: Timestamp) {
        self.record.planned(&mut self.state, &summary, &self.settings, now);
        let latest = RebalanceStatus { summary: Arc::new(summary), standby };
        self.record.tell_all(latest.news_since(self.rebalance.take()));
        self.rebalance = Some(latest);
    }
}
