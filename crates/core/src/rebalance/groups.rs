//! What planning needs of the state, copied so that a large plan holds no reply up.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{CapacityType, DrainRules, NodeGroup, Release};
use crate::pick::{Basis, Demotion, GroupHealth, Picker, Prepaid};
use crate::state::{Fallbacks, GroupState, Interruptions};

#[derive(Clone, Debug)]
pub struct GroupSnapshot {
    /// The cheapest for their size first.
    pub(super) groups: Vec<GroupInfo>,
    pub(super) fallbacks: Fallbacks,
    pub(super) prepaid: Prepaid,
    pub(super) interruptions: Interruptions,
    /// Cluster-autoscaler is known to leave our taint out of its group templates.
    pub(super) may_taint: bool,
    /// From when it finds a node unneeded to when it removes it.
    pub(super) removal_delay: Duration,
    pub(super) drain_rules: DrainRules,
}

#[derive(Clone, Debug)]
pub(super) struct GroupInfo {
    pub group: Arc<NodeGroup>,
    /// `None` where it buys both ways.
    pub market: Option<CapacityType>,
    /// Of one node for an hour, perhaps estimated.
    pub price: f64,
    pub priced: bool,
    /// The fraction that its lost machines add to that.
    pub loss_premium: f64,
    /// It is healthy, and has room for a next node that would be spot.
    pub offers_spot: bool,
    pub refused_at: Option<Timestamp>,
    /// When it last failed to launch, or lost a young node.
    pub troubled_at: Option<Timestamp>,
}

impl GroupSnapshot {
    pub fn of(picker: Picker<'_>) -> Self {
        let state = picker.state;
        let infos = picker.rank_all().into_iter().filter_map(|ranked| {
            let tracked: &GroupState = state.groups.get(&ranked.group)?;
            let group = Arc::clone(&tracked.group);

            let failed_at = tracked.last_failure.as_ref().map(|last| last.at);
            Some(GroupInfo {
                market: match (group.buys(CapacityType::Spot), group.buys(CapacityType::OnDemand)) {
                    (true, false) => Some(CapacityType::Spot),
                    (false, true) => Some(CapacityType::OnDemand),
                    _ => None,
                },
                price: ranked.price.hourly,
                priced: ranked.price.basis != Basis::Estimated,
                loss_premium: ranked.loss_premium(),
                offers_spot: ranked.is_spot()
                    && ranked.health == GroupHealth::Healthy
                    && ranked.demotion != Some(Demotion::OverShare)
                    && group.size.desired < group.size.max,
                refused_at: tracked.refused_at(),
                troubled_at: failed_at.max(state.interruptions.latest(&group.id)),
                group,
            })
        });
        let mut groups: Vec<_> = infos.collect();
        let unit = |one: &GroupInfo| one.price / one.capacity().unwrap_or(1.0);
        groups.sort_by(|a, b| unit(a).total_cmp(&unit(b)));
        // Its status has been YAML since 1.30.
        let recent = state.autoscaler.sends_bytes || !state.ca_status.is_empty();
        Self {
            groups,
            fallbacks: state.fallbacks.clone(),
            removal_delay: state.autoscaler.flags.scale_down_unneeded_time,
            drain_rules: state.autoscaler.drain_rules,
            prepaid: picker.prepaid(|size| size.live.min(size.desired)),
            interruptions: state.interruptions.clone(),
            may_taint: state.autoscaler.release.map_or(recent, Release::ignores_status_taints),
        }
    }
}

impl GroupInfo {
    pub fn price_at_size_of(&self, other: &Self) -> f64 {
        self.price
            * other.capacity().zip(self.capacity()).map_or(1.0, |(theirs, ours)| theirs / ours)
    }
    /// The size of its machines, as [`work`](crate::model::ResourceList::work).
    pub fn capacity(&self) -> Option<f64> {
        let work = self.group.machines().first()?.capacity.work();
        (work > 0).then_some(work.into())
    }
}
