//! What planning needs of the state, copied so that a large plan holds no reply up.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    CapacityType, DrainRules, GroupId, InstanceId, InstanceType, NodeGroup, TimestampExt,
};
use crate::pick::{Basis, Demotion, GroupHealth, Picker, Prepaid};
use crate::rebalance::timing::QUIET_AFTER_LOSS;
use crate::state::{Fallbacks, GroupState, Notices};

#[derive(Clone, Debug)]
pub struct GroupSnapshot {
    groups: Vec<GroupInfo>,
    fallbacks: Fallbacks,
    prepaid: Prepaid,
    notices: Notices,
    may_taint: bool,
    /// CA goes by our published order, and so takes the first group that fits whatever its size.
    pub(super) is_published: bool,
    removal_delay: Duration,
    drain_rules: DrainRules,
}

/// Stands for a group in maps that are read for each pod, where hashing its id would be slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupKey(usize);

#[derive(Clone, Debug)]
pub struct GroupInfo {
    pub key: GroupKey,
    pub group: Arc<NodeGroup>,
    /// `None` where it buys both ways.
    pub market: Option<CapacityType>,
    /// Of one node for an hour, perhaps estimated.
    pub price: f64,
    /// The same for its next node, which is dearer while its cheap pools are backed off.
    pub next_price: f64,
    pub tier: usize,
    pub priced: bool,
    /// The fraction that its lost machines add to that.
    pub loss_premium: f64,
    /// What its next node would be, if it is healthy, has room for one, and has lately lost none.
    pub offers: Option<CapacityType>,
    pub refused_at: Option<Timestamp>,
    /// When it last failed to launch, or lost a young node.
    pub troubled_at: Option<Timestamp>,
}

impl GroupSnapshot {
    pub fn of(picker: Picker<'_>) -> Self {
        let state = picker.state;
        let infos = picker.rank_all().into_iter().enumerate().filter_map(|(rank, ranked)| {
            let tracked: &GroupState = state.groups.get(&ranked.group)?;
            let group = Arc::clone(&tracked.group);
            let failed_at = tracked.last_failure.as_ref().map(|last| last.at);
            let lost_at = tracked.interrupted_at().filter(|_| ranked.is_spot());
            Some(GroupInfo {
                key: GroupKey(rank),
                market: match (group.buys(CapacityType::Spot), group.buys(CapacityType::OnDemand)) {
                    (true, false) => Some(CapacityType::Spot),
                    (false, true) => Some(CapacityType::OnDemand),
                    _ => None,
                },
                price: ranked.usual_price,
                next_price: ranked.price.hourly,
                tier: ranked.tier,
                priced: ranked.price.basis != Basis::Estimated,
                loss_premium: ranked.loss_premium(),
                offers: ranked.market().filter(|_| {
                    ranked.health == GroupHealth::Healthy
                        && ranked.demotion != Some(Demotion::OverShare)
                        && group.size.desired < group.size.max
                        && lost_at.is_none_or(|at| picker.now.after(at) >= QUIET_AFTER_LOSS)
                }),
                refused_at: tracked.refused_at(),
                troubled_at: failed_at.max(state.losses.latest_burst(&group.id)),
                group,
            })
        });
        let mut groups: Vec<_> = infos.collect();
        let unit = |info: &GroupInfo| info.next_price / info.capacity().unwrap_or(1.0);
        groups.sort_by(|a, b| unit(a).total_cmp(&unit(b)));
        Self {
            groups,
            fallbacks: state.fallbacks.clone(),
            removal_delay: state.autoscaler.flags.scale_down_unneeded_time,
            drain_rules: state.autoscaler.drain_rules,
            prepaid: picker.prepaid(|size| size.live.min(size.desired)),
            notices: state.notices.clone(),
            is_published: state.autoscaler.never_asks,
            may_taint: state.autoscaler.is_supported(),
        }
    }

    /// By the price for their size.
    pub(crate) fn cheapest_first(&self) -> &[GroupInfo] {
        &self.groups
    }

    pub(crate) fn is_fallback(&self, machine: &InstanceId) -> bool {
        self.fallbacks.contains(machine)
    }

    pub(crate) fn notice_of(&self, machine: &InstanceId) -> Option<Timestamp> {
        self.notices.notice_of(machine)
    }

    pub(crate) fn has_maintenance(&self, machine: &InstanceId) -> bool {
        self.notices.has_maintenance(machine)
    }

    pub(crate) fn is_recommended(&self, machine: &InstanceId) -> bool {
        self.notices.is_recommended(machine)
    }

    pub(crate) fn has_recommendation(&self, group: &GroupId) -> bool {
        self.notices.has_recommendation(group)
    }

    pub(crate) fn prepaid(&self) -> &Prepaid {
        &self.prepaid
    }

    /// Whether CA is known to leave our taint out of its templates. With it, no pod would fit them.
    pub(crate) fn may_taint(&self) -> bool {
        self.may_taint
    }

    /// From when CA finds a node unneeded to when it removes it.
    pub(crate) fn removal_delay(&self) -> Duration {
        self.removal_delay
    }

    pub(crate) fn drain_rules(&self) -> DrainRules {
        self.drain_rules
    }
}

impl GroupInfo {
    pub fn instance_types(&self) -> impl Iterator<Item = &InstanceType> {
        self.group.machines().iter().map(|machine| &machine.instance_type)
    }

    pub fn offers_spot(&self) -> bool {
        self.offers == Some(CapacityType::Spot)
    }

    /// Whether so much of this group costs less than a node of `own` by more than the spread's
    /// `margin`, lost machines included. Nothing moves for less, so no move undoes a spread.
    pub fn undercuts(&self, hourly: f64, own: &Self, margin: f64) -> bool {
        self.priced
            && own.priced
            && hourly * (1.0 + self.loss_premium) * (1.0 + margin)
                < own.price * (1.0 + own.loss_premium) - f64::EPSILON
    }

    pub fn price_at_size_of(&self, other: &Self) -> f64 {
        self.next_price
            * other.capacity().zip(self.capacity()).map_or(1.0, |(theirs, ours)| theirs / ours)
    }

    /// The size of its machines, as [`work`](crate::model::ResourceList::work).
    fn capacity(&self) -> Option<f64> {
        let work = self.group.machines().first()?.capacity.work();
        (work > 0).then_some(work.into())
    }
}
