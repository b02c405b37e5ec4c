//! Where a search launches next, and which machine it hands to cluster-autoscaler.

use crate::model::{Candidate, Family, GroupId, NodeGroup, ScaleUpRequest, Zone};
use crate::pick::{Demotion, Picker, Ranked};

/// The options that one round is chosen from. Those that fail are backed off, and make room.
const CONSIDERED: usize = 32;
/// From this price an hour, a spare machine costs more than the seconds that it could save.
const DEAR: f64 = 1.0;
/// A burst is spread over so many pools, so that none gets a third. Each costs it a launch.
const BURST_POOLS: usize = 4;

/// One launch reaches one zone of one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub group: GroupId,
    pub zone: Zone,
}

/// An option that the search has yet to rule out.
pub struct Target<'a> {
    pub option: &'a Ranked,
    /// `None` for a group that has never been read.
    pub group: Option<&'a NodeGroup>,
    pub zone: Option<&'a Zone>,
    /// Cluster-autoscaler balances, and would first raise a smaller group that is backed off. A
    /// machine here would serve the pods, but might not be adopted.
    pub behind_dry_group: bool,
}

/// Of the zones that `is_open` allows. AWS fills the same one next, and would even out any other
/// choice by terminating machines.
pub fn emptiest_zone(group: &NodeGroup, is_open: impl Fn(&Zone) -> bool) -> Option<&Zone> {
    let machines =
        |zone: &&Zone| group.instances.iter().flatten().filter(|id| id.is_in(zone)).count();
    group.zones.iter().filter(|zone| is_open(zone)).min_by_key(machines)
}

fn next_zone<'a>(picker: Picker<'_>, group: &'a NodeGroup, failed: &[Place]) -> Option<&'a Zone> {
    emptiest_zone(group, |zone| {
        picker.health().is_open_in(group, zone)
            && !failed.iter().any(|place| place.group == group.id && place.zone == *zone)
    })
}

/// Demotes the groups that have failed this search in every zone, even if their backoffs don't
/// cover every pool.
pub fn rule_out(picker: Picker<'_>, ranking: &mut [Ranked], failed: &[Place]) {
    for option in ranking.iter_mut().filter(|option| option.is_open()) {
        let group = picker.state.group(&option.group);
        if failed.iter().any(|place| place.group == option.group)
            && group.is_none_or(|group| next_zone(picker, group, failed).is_none())
        {
            option.demotion = Some(Demotion::LikelyDry);
        }
    }
}

/// The options in the order in which to try them.
pub fn targets<'a>(
    picker: Picker<'a>,
    request: &ScaleUpRequest,
    ranking: &'a [Ranked],
    failed: &[Place],
) -> Vec<Target<'a>> {
    let winners = picker.winners(ranking, request);
    let is_winner = |option: &&Ranked| winners.iter().any(|winner| winner.group == option.group);
    let ordered =
        ranking.iter().filter(is_winner).chain(ranking.iter().filter(|option| !is_winner(option)));
    let targets = ordered.filter(|option| option.is_open()).filter_map(|option| {
        let group = picker.state.group(&option.group);
        let zone = group.and_then(|group| next_zone(picker, group, failed));
        let is_exhausted = zone.is_none() && failed.iter().any(|place| place.group == option.group);
        let smaller = raised_first(picker, request, ranking, option);
        (!is_exhausted && !smaller.iter().any(|other| other.is_usable())).then_some(Target {
            option,
            group,
            zone,
            behind_dry_group: !smaller.is_empty(),
        })
    });
    let mut targets: Vec<_> = targets.take(CONSIDERED).collect();
    // Cluster-autoscaler counts on the dry group's node for a minute. Other pods take our machine
    // meanwhile, but one that is spread over zones may have to wait for that very node.
    let strands_pods = |target: &Target<'_>| {
        target.behind_dry_group
            && request.pods_in(&target.option.pods).any(|pod| pod.hard_zone_spread)
    };
    if !targets.iter().all(strands_pods) {
        targets.retain(|target| !strands_pods(target));
    }
    let leading = targets.first().map(|best| best.option);
    let alike = targets
        .iter()
        .take_while(|target| leading.is_some_and(|best| is_peer(target.option, best)));
    let alike = alike.count();
    targets[..alike].sort_by_key(|target| target.behind_dry_group);
    targets
}

/// Where a further part of a burst goes with no launch: to a group that has just launched for an
/// earlier one. A launch for each part would hold a large burst up for minutes.
pub fn next_part<'t>(picker: Picker<'_>, targets: &'t [Target<'_>]) -> Option<&'t Ranked> {
    let (state, best) = (picker.state, targets.first()?.option);
    let close = targets.iter().take_while(|target| !target.behind_dry_group);
    let close = close.map(|target| target.option);
    let proven = close.filter(|option| {
        (option.group == best.group || option.crowding.is_some())
            && state.autoscaler.flags.cuts_short(option.nodes)
            && state.launches.has_just_launched(&option.group, picker.now)
    });
    let proven: Vec<_> = proven.collect();
    proven.first().copied().filter(|first| first.group == best.group || proven.len() >= BURST_POOLS)
}

/// The options that cluster-autoscaler would raise before this one if we named it, as it fills the
/// smallest of similar groups first.
fn raised_first<'a>(
    picker: Picker<'_>,
    request: &ScaleUpRequest,
    ranking: &'a [Ranked],
    option: &Ranked,
) -> Vec<&'a Ranked> {
    let state = picker.state;
    let Some((balancing, named)) =
        state.autoscaler.balancing.as_ref().zip(request.candidate(&option.group))
    else {
        return Vec::new();
    };
    let size = |of: &Candidate| state.ca_status.cached_size(&of.group).map(|cached| cached.size);
    let is_first = |other: &&Candidate| {
        size(other) < size(named)
            && named.pods.is_subset(&other.pods)
            && balancing.are_similar(&named.template.labels, &other.template.labels)
    };
    let first = request.candidates.iter().filter(is_first);
    first.filter_map(|other| ranking.iter().find(|ranked| ranked.group == other.group)).collect()
}

/// Whether the pods would take either gladly, so that only price tells them apart.
fn is_peer(option: &Ranked, best: &Ranked) -> bool {
    option.is_spot() == best.is_spot()
        && option.tier == best.tier
        && option.demotion == best.demotion
}

impl Target<'_> {
    fn is_dear(&self) -> bool {
        let machines = self.group.map_or(&[][..], NodeGroup::machines);
        !self.option.is_spot()
            || self.option.price.hourly >= DEAR
            || machines.iter().any(|machine| machine.has_accelerators)
    }

    fn family(&self) -> Option<&Family> {
        Some(&self.group?.machines().first()?.family)
    }

    fn shares_pools_with(&self, other: &Self) -> bool {
        self.zone == other.zone
            && self.group.map(NodeGroup::machines) == other.group.map(NodeGroup::machines)
    }
}

/// Up to `width` of the first target's peers. Spot runs dry by family and by zone, so each is as
/// unlike those that have failed, and those chosen before it, as any that is left.
pub fn round(
    picker: Picker<'_>,
    mut left: Vec<&Target<'_>>,
    failed: &[Place],
    width: usize,
) -> Vec<Place> {
    let Some(&best) = left.first() else { return Vec::new() };
    left.retain(|target| {
        is_peer(target.option, best.option)
            && target.behind_dry_group == best.behind_dry_group
            && target.is_dear() == best.is_dear()
    });
    let family_of =
        |place: &Place| Some(&picker.state.group(&place.group)?.machines().first()?.family);
    let mut families: Vec<_> = failed.iter().map(family_of).collect();
    let mut zones: Vec<_> = failed.iter().map(|place| Some(&place.zone)).collect();
    let mut chosen = Vec::new();
    while chosen.len() < if best.is_dear() { 1 } else { width } {
        let likeness = |target: &&&Target<'_>| {
            let in_family = families.iter().filter(|family| **family == target.family()).count();
            (in_family, zones.iter().filter(|zone| **zone == target.zone).count())
        };
        let Some(&next) = left.iter().min_by_key(likeness) else { break };
        left.retain(|target| !target.shares_pools_with(next));
        families.push(next.family());
        zones.push(next.zone);
        chosen.extend(
            next.zone.map(|zone| Place { group: next.option.group.clone(), zone: zone.clone() }),
        );
    }
    chosen
}

/// The best option that has a machine for the pods: one that this search has launched, or one that
/// is left from earlier and makes its group the best buy.
pub fn adoptable<'a>(
    picker: Picker<'_>,
    ranking: &'a [Ranked],
    tried: &[GroupId],
    launched: &[GroupId],
) -> Option<&'a Ranked> {
    let Picker { state, now, .. } = picker;
    let best = ranking.iter().find(|option| option.is_open())?;
    ranking.iter().filter(|option| option.is_open()).find(|option| {
        let id = &option.group;
        let has_spare =
            |group| state.launches.has_spare(group, state.ca_status.cached_size(id), now);
        // The spare machine is paid for either way.
        let rest = option.expected * f64::from(option.nodes - 1) / f64::from(option.nodes);
        let is_wanted = tried.contains(id) || is_peer(option, best) && rest <= best.expected;
        launched.contains(id) || is_wanted && state.group(id).is_some_and(has_spare)
    })
}
