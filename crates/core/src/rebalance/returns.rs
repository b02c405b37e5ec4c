//! Whether a node's pods could move to spot, or to better spot, and whether that is worth it yet.
//!
//! This only decides whether to try. The proof is a placeholder that runs.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use jiff::Timestamp;

use super::DrainBlocker;
use super::fit::Misfit;
use super::groups::GroupInfo;
use super::snapshot::{ClusterSnapshot, NamedPod, NodeInfo};
use crate::model::{CapacityType, DrainReason, InstanceType, TimestampExt, Zone};

/// Worked out once for the nodes of a group and a zone, with or without a recommendation.
pub(super) type Targets<'a> = HashMap<(Option<usize>, Option<&'a Zone>, bool), Rc<Target<'a>>>;

/// The spot that is better than a node.
pub(super) struct Target<'a> {
    /// By their places in the snapshot, so the cheapest first.
    groups: Vec<usize>,
    /// The types of the spot in its zone that is no better.
    pub avoided: BTreeSet<&'a InstanceType>,
}

impl<'a> ClusterSnapshot<'a> {
    pub fn is_due_to_leave(&self, node: &NodeInfo<'a>) -> bool {
        self.is_recommended(node) || self.is_due_to_return(node)
    }

    pub fn is_recommended(&self, node: &NodeInfo<'a>) -> bool {
        let machine = node.object.instance.as_ref();
        self.settings.rebalance.recommendations
            && (machine.is_some_and(|machine| self.groups.interruptions.is_recommended(machine))
                || node
                    .marks
                    .drain
                    .is_some_and(|drain| drain.reason == DrainReason::Recommendation))
    }

    pub fn is_due_to_return(&self, node: &NodeInfo<'a>) -> bool {
        let settings = &self.settings.rebalance;
        let Some((_, GroupInfo { group, .. })) =
            node.group.filter(|_| settings.serves(DrainReason::Return))
        else {
            return false;
        };
        let named = || settings.returns.groups.as_ref().is_some_and(|all| all.selects(group));
        let has_cheaper = |at: &usize| {
            let spot = &self.groups.groups[*at];
            spot.offers_spot && is_in_zone_of(node, spot)
        };
        match node.market {
            Some(CapacityType::OnDemand) => {
                group.tags.returns.unwrap_or_else(|| node.marks.fallback || named())
            }
            Some(CapacityType::Spot) => {
                settings.returns.from_spot
                    && group.tags.returns != Some(false)
                    && self.targets(node).groups.iter().any(has_cheaper)
            }
            None => false,
        }
    }

    /// Whether each of its pods has healthy spot to go to.
    pub fn can_leave(&self, node: &NodeInfo<'a>) -> Result<(), DrainBlocker> {
        node.work
            .iter()
            .try_for_each(|pod| self.cheapest_spot(node, *pod, Timestamp::MAX).map(drop))
    }

    /// What returning it would save an hour, going by the dearest spot that any of its pods needs.
    pub fn return_saving(&self, node: &NodeInfo<'a>) -> Result<f64, DrainBlocker> {
        let returns = &self.settings.rebalance.returns;
        let (_, own) = node.group.ok_or(DrainBlocker::UnknownGroup)?;
        let (mut cost, mut priced) = (0.0_f64, own.priced);
        for &pod in &node.work {
            let spot = self.cheapest_spot(node, pod, self.now)?;
            cost = cost.max(spot.price_at_size_of(own));
            priced &= spot.priced;
        }
        let ripe_at = node.object.created.plus(returns.grace());
        if self.now < ripe_at {
            Err(DrainBlocker::Grace(ripe_at))
        } else if !priced && returns.gap() > 0.0 {
            Err(DrainBlocker::Unpriced)
        } else if priced && cost >= own.price * (1.0 - returns.gap()) {
            Err(DrainBlocker::NoSaving)
        } else {
            Ok((own.price - cost).max(0.0))
        }
    }

    /// Whether a group that could host the pod has been refused capacity since then.
    pub fn spot_failed_since(
        &self,
        since: Timestamp,
        node: &NodeInfo<'a>,
        pod: NamedPod<'a>,
    ) -> bool {
        self.spot_in_zone(node, pod).any(|spot| spot.refused_at.is_some_and(|at| at >= since))
    }

    /// The groups that could host the pod in its zone, cheapest first.
    pub fn spot_in_zone(
        &self,
        node: &NodeInfo<'a>,
        pod: NamedPod<'a>,
    ) -> impl Iterator<Item = &'a GroupInfo> {
        let target = self.targets(node);
        (0..target.groups.len()).filter_map(move |nth| {
            let (at, spot) = (target.groups[nth], &self.groups.groups[target.groups[nth]]);
            let mut zones =
                spot.group.zones.iter().filter(|zone| node.zone.is_none_or(|own| own == *zone));
            zones.any(|zone| self.fit_on_new(node, pod, at, zone).is_ok()).then_some(spot)
        })
    }

    pub fn targets(&self, node: &NodeInfo<'a>) -> Rc<Target<'a>> {
        let recommended = self.is_recommended(node);
        let find = || {
            let all = &self.groups.groups;
            let spot = (0..all.len()).filter(|at| all[*at].group.buys(CapacityType::Spot));
            let types = |at: usize| all[at].group.machines().iter().map(|one| &one.instance_type);
            let worse = spot.clone().filter(|at| {
                is_in_zone_of(node, &all[*at]) && !self.is_better(&all[*at], node, recommended)
            });
            let avoided: BTreeSet<_> = worse.flat_map(types).collect();
            let groups = spot.filter(|at| !types(*at).any(|one| avoided.contains(one))).collect();
            Rc::new(Target { groups, avoided })
        };
        let key = (node.group.map(|(at, _)| at), node.zone, recommended);
        Rc::clone(self.targets.borrow_mut().entry(key).or_insert_with(find))
    }

    /// A gap within the spread's margin is one that a pick pays on purpose.
    fn is_better(&self, spot: &GroupInfo, node: &NodeInfo<'a>, recommended: bool) -> bool {
        let Some((_, own)) = node.group.filter(|_| node.market == Some(CapacityType::Spot)) else {
            return true;
        };
        if recommended {
            return spot.group.id != own.group.id
                && !self.groups.interruptions.has_recommendation(&spot.group.id);
        }
        let cost = spot.price_at_size_of(own) * (1.0 + spot.loss_premium);
        spot.priced
            && own.priced
            && cost * (1.0 + self.settings.spread.margin)
                < own.price * (1.0 + own.loss_premium) - f64::EPSILON
    }

    /// Of the groups whose grace period ends by then.
    fn cheapest_spot(
        &self,
        node: &NodeInfo<'a>,
        pod: NamedPod<'a>,
        ripe_by: Timestamp,
    ) -> Result<&'a GroupInfo, DrainBlocker> {
        let grace = self.settings.rebalance.returns.grace();
        let ripe_at =
            |spot: &GroupInfo| spot.troubled_at.map_or(Timestamp::MIN, |at| at.plus(grace));
        let healthy = || self.spot_in_zone(node, pod).filter(|spot| spot.offers_spot);
        healthy().find(|spot| ripe_at(spot) <= ripe_by).ok_or_else(|| {
            match healthy().map(ripe_at).min() {
                Some(at) => DrainBlocker::Grace(at),
                None if self.spot_in_zone(node, pod).next().is_some() => DrainBlocker::NoSpot,
                None => self.lack_of_spot(node, pod),
            }
        })
    }

    fn lack_of_spot(&self, node: &NodeInfo<'a>, pod: NamedPod<'a>) -> DrainBlocker {
        let target = self.targets(node);
        let fits = target.groups.iter().flat_map(|at| {
            self.groups.groups[*at]
                .group
                .zones
                .iter()
                .map(|zone| self.fit_on_new(node, pod, *at, zone))
        });
        let fits: Vec<_> = fits.collect();
        if fits.contains(&Ok(())) {
            DrainBlocker::NoSpotInZone
        } else if fits.contains(&Err(Misfit::Volume)) {
            DrainBlocker::VolumeZone(pod.0.clone())
        } else {
            DrainBlocker::NeedsOnDemand(pod.0.clone())
        }
    }
}

fn is_in_zone_of(node: &NodeInfo<'_>, spot: &GroupInfo) -> bool {
    node.zone.is_none_or(|zone| spot.group.zones.contains(zone))
}
