//! The spot groups that a return or a recommendation may move a node's pods to.
//!
//! Any spot is better than on-demand. For a spot node, a group is better if it is cheaper by more
//! than the spread's margin, lost machines included, so that no return undoes a spread. For a node
//! with a recommendation, it is better if it has had none lately, so that pods can't go round in a
//! circle. A placeholder can rule out only instance types, so a group that shares a type with a
//! group that is no better is ruled out too.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use jiff::Timestamp;

use super::fit::Misfit;
use super::groups::{GroupInfo, GroupKey, GroupSnapshot};
use super::node::NodeInfo;
use super::pod::NamedPod;
use super::template::NodeTemplate;
use crate::model::{
    Affinity, DrainReason, INSTANCE_TYPE_LABEL, InstanceType, LabelSelector, Requirement,
    TimestampExt, Zone,
};
use crate::rebalance::summary::DrainBlocker;
use crate::settings::Settings;

pub struct SpotGroups<'a> {
    groups: &'a GroupSnapshot,
    settings: &'a Settings,
    /// The cheapest for their size first.
    templates: Vec<Rc<NodeTemplate<'a>>>,
    targets: RefCell<HashMap<Origin, Rc<Targets<'a>>>>,
}

/// Nodes that agree in these share their targets.
#[derive(PartialEq, Eq, Hash)]
struct Origin {
    group: Option<GroupKey>,
    zone: Option<Zone>,
    recommended: bool,
}

/// The spot that is better than a node, in any zone.
struct Targets<'a> {
    templates: Vec<Rc<NodeTemplate<'a>>>,
    /// The types of the spot in its zone that is no better.
    avoided: BTreeSet<&'a InstanceType>,
}

impl<'a> SpotGroups<'a> {
    pub(super) fn new(groups: &'a GroupSnapshot, settings: &'a Settings) -> Self {
        Self { groups, settings, templates: Vec::new(), targets: RefCell::default() }
    }

    pub(super) fn add(&mut self, template: Rc<NodeTemplate<'a>>) {
        self.templates.push(template);
    }

    /// Its drain counts too, as that may outlast our memory of the recommendation.
    pub fn is_recommended(&self, node: &NodeInfo<'_>) -> bool {
        let (machine, drain) = (node.object.instance.as_ref(), node.marks.drain());
        self.settings.rebalance.recommendations
            && (machine.is_some_and(|machine| self.groups.is_recommended(machine))
                || drain.is_some_and(|drain| drain.reason == DrainReason::Recommendation))
    }

    pub fn has_better(&self, node: &NodeInfo<'_>) -> bool {
        self.targets(node).groups().any(|spot| spot.offers_spot() && is_in_zone_of(node, spot))
    }

    /// The same for a node that the group has yet to launch, in any of its zones.
    pub fn has_better_than(&self, own: &GroupInfo) -> bool {
        self.templates.iter().map(|template| template.group()).any(|spot| {
            spot.undercuts(spot.price_at_size_of(own), own, self.settings.spread.margin)
                && spot.group.zones.iter().any(|zone| own.group.zones.contains(zone))
        })
    }

    /// The cheapest healthy group for the pod, of those whose grace period ends by `by`.
    pub fn cheapest(
        &self,
        node: &NodeInfo<'_>,
        pod: NamedPod<'_>,
        by: Timestamp,
    ) -> Result<Rc<NodeTemplate<'a>>, DrainBlocker> {
        let targets = self.targets(node);
        let healthy = || targets.suiting(node, pod).filter(|spot| spot.group().offers_spot());
        healthy().find(|spot| self.grace_end(spot) <= by).cloned().ok_or_else(|| {
            match healthy().map(|spot| self.grace_end(spot)).min() {
                Some(at) => DrainBlocker::Grace(at),
                None if targets.suiting(node, pod).next().is_some() => DrainBlocker::NoSpot,
                None => targets.why_none_suits(node, pod),
            }
        })
    }

    /// Every such group that costs less than the node, and suits all of its pods.
    pub fn for_all_pods(&self, node: &NodeInfo<'_>, by: Timestamp) -> Vec<Rc<NodeTemplate<'a>>> {
        let mut all = self.targets(node).templates.clone();
        all.retain(|spot| {
            spot.group().offers_spot()
                && spot.group().next_price < node.price()
                && self.grace_end(spot) <= by
                && node.work.iter().all(|pod| suits(spot, node, *pod))
        });
        all
    }

    fn grace_end(&self, spot: &NodeTemplate<'_>) -> Timestamp {
        let grace = self.settings.rebalance.returns.grace();
        spot.group().troubled_at.map_or(Timestamp::MIN, |at| at.plus(grace))
    }

    pub fn refused_since(&self, node: &NodeInfo<'_>, pod: NamedPod<'_>, since: Timestamp) -> bool {
        self.targets(node).suiting(node, pod).any(|spot| spot.group().refused_at >= Some(since))
    }

    /// It requires a spot label, so that CA buys no on-demand for it even while we are down.
    pub fn affinity(&self, node: &NodeInfo<'_>) -> Affinity {
        let avoided = &self.targets(node).avoided;
        let others =
            (!avoided.is_empty()).then(|| Requirement::new(INSTANCE_TYPE_LABEL, "NotIn", avoided));
        Affinity::any_of(&self.settings.rebalance.spot_labels)
            .and(&Affinity(vec![LabelSelector(others.into_iter().collect())]))
    }

    /// CA can't ask a group of several zones for a node in one of them.
    pub fn can_keep_zone(&self, node: &NodeInfo<'_>, pod: NamedPod<'_>) -> bool {
        let targets = self.targets(node);
        let is_wide = |spot: &GroupInfo| spot.group.zones.len() > 1;
        // The first test only spares the second, which is slow.
        let may_stray = targets.groups().any(is_wide)
            && targets.suiting(node, pod).any(|spot| is_wide(spot.group()));
        node.zone.is_some() && !may_stray
    }

    fn targets(&self, node: &NodeInfo<'_>) -> Rc<Targets<'a>> {
        let recommended = self.is_recommended(node);
        let find = || {
            let all = self.templates.iter().map(|template| template.group());
            let worse = all.filter(|spot| {
                is_in_zone_of(node, spot) && !self.is_better(spot, node, recommended)
            });
            let avoided: BTreeSet<_> = worse.flat_map(GroupInfo::instance_types).collect();
            let mut templates = self.templates.clone();
            templates
                .retain(|spot| !spot.group().instance_types().any(|own| avoided.contains(own)));
            Rc::new(Targets { templates, avoided })
        };
        let origin =
            Origin { group: node.group.map(|own| own.key), zone: node.zone.cloned(), recommended };
        Rc::clone(self.targets.borrow_mut().entry(origin).or_insert_with(find))
    }

    fn is_better(&self, spot: &GroupInfo, node: &NodeInfo<'_>, recommended: bool) -> bool {
        let Some(own) = node.group.filter(|_| node.is_spot()) else {
            return !self.groups.is_published || spot.next_price < node.price();
        };
        if recommended {
            return spot.key != own.key && !self.groups.has_recommendation(&spot.group.id);
        }
        spot.undercuts(spot.price_at_size_of(own), own, self.settings.spread.margin)
    }
}

impl<'a> Targets<'a> {
    fn groups(&self) -> impl Iterator<Item = &'a GroupInfo> {
        self.templates.iter().map(|template| template.group())
    }

    /// The groups that could host the pod in its zone, cheapest first.
    fn suiting(
        &self,
        node: &NodeInfo<'_>,
        pod: NamedPod<'_>,
    ) -> impl Iterator<Item = &Rc<NodeTemplate<'a>>> {
        self.templates.iter().filter(move |template| suits(template, node, pod))
    }

    fn why_none_suits(&self, node: &NodeInfo<'_>, pod: NamedPod<'_>) -> DrainBlocker {
        let fits = self.templates.iter().flat_map(|template| {
            template.group().group.zones.iter().map(|zone| template.fit(pod, node, zone))
        });
        let fits: Vec<_> = fits.collect();
        if fits.contains(&Ok(())) {
            DrainBlocker::NoSpotInZone
        } else if fits.contains(&Err(Misfit::Volume)) {
            DrainBlocker::VolumeZone(pod.name.clone())
        } else {
            DrainBlocker::NeedsOnDemand(pod.name.clone())
        }
    }
}

fn suits(template: &NodeTemplate<'_>, node: &NodeInfo<'_>, pod: NamedPod<'_>) -> bool {
    let zones = template.group().group.zones.iter();
    let mut zones = zones.filter(|zone| node.zone.is_none_or(|own| own == *zone));
    zones.any(|zone| template.fit(pod, node, zone).is_ok())
}

fn is_in_zone_of(node: &NodeInfo<'_>, spot: &GroupInfo) -> bool {
    node.zone.is_none_or(|zone| spot.group.zones.contains(zone))
}
