//! What happens to running nodes: notices of interruption, and our own plans for them.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Engine, EngineEvent};
use crate::model::InstanceId;
use crate::rebalance::PlanSummary;
use crate::settings::WriteMode;

/// The latest plan.
#[derive(Clone, Debug)]
pub struct RebalanceStatus {
    pub summary: Arc<PlanSummary>,
    /// It has writes to make, and the turn to make them is not ours.
    pub standby: bool,
}

impl Engine {
    /// The cloud says that it will take the machine of this name.
    pub fn notice_read(&mut self, machine: &str, now: Timestamp) {
        let burst = self.state.interruptions.notice(machine, now);
        self.events.extend(burst.map(EngineEvent::LostYoungNode));
    }

    pub fn node_on_notice(&mut self, machine: &InstanceId, now: Timestamp) {
        let burst = self.state.interruptions.lost(machine, now);
        self.events.extend(burst.map(EngineEvent::LostYoungNode));
    }

    /// Whether a notice that we take from the cloud's queue is in the right hands.
    pub fn takes_notices(&self) -> bool {
        let acting = self.rebalance.as_ref().is_some_and(|rebalance| !rebalance.standby);
        (acting || !self.settings.rebalance.interruptions)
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

    /// Tells of what has changed since the plan before, unless another process does.
    pub fn planned(&mut self, summary: PlanSummary, standby: bool) {
        let summary = Arc::new(summary);
        let earlier =
            self.rebalance.replace(RebalanceStatus { summary: Arc::clone(&summary), standby });
        if standby {
            return;
        }
        let earlier = earlier.filter(|one| !one.standby && one.summary.dry_run == summary.dry_run);
        let earlier = earlier.map(|one| one.summary).unwrap_or_default();
        for (name, entry) in &summary.nodes {
            if earlier.nodes.get(name).is_none_or(|earlier| !entry.repeats(earlier)) {
                let (name, entry) = (name.clone(), entry.clone());
                self.events.push(EngineEvent::Node { name, entry, dry_run: summary.dry_run });
            }
        }
        let paused =
            summary.pause.clone().filter(|_| earlier.pause.is_none() && !summary.nodes.is_empty());
        self.events.extend(paused.map(EngineEvent::Paused));
        for floor in &summary.floors {
            let before = earlier.floors.iter().find(|one| one.name == floor.name);
            if before.map_or(0, |one| one.held.len()) != floor.held.len() {
                self.events.push(EngineEvent::Holding(floor.clone()));
            }
        }
    }
}
