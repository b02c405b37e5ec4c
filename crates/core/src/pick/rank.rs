//! Orders a request: exclude what won't launch, bound the search for spot, and compare the rest by
//! expected cost per unit of work placed. docs/ranking.md has the reasoning.

use std::collections::BTreeSet;

use super::pricing::{Basis, Pricer};
use super::{Demotion, Picker, Ranked};
use crate::model::{Candidate, CapacityType, NodeGroup, PodSet, ScaleUpRequest, TimestampExt};
use crate::state::State;

/// A failed launch costs at least this multiple of a good one, even with no dearer fallback.
const LEAST_MISS: f64 = 1.5;

impl Picker<'_> {
    /// All candidates, best first.
    pub fn rank(self, request: &ScaleUpRequest) -> Vec<Ranked> {
        self.rank_within(self.settings.attempts, request)
    }

    /// With a budget of this many failed spot attempts.
    pub fn rank_within(self, attempts: u32, request: &ScaleUpRequest) -> Vec<Ranked> {
        let Self { state, settings, now } = self;
        let tier = |option: &Candidate| settings.tier_of(option, state.group(&option.group));
        let tiers: Vec<_> = request.candidates.iter().map(tier).collect();
        let last =
            tiers.iter().flatten().map(|tier| tier + 1).fold(settings.tiers.len(), usize::max);
        let mut ranking: Vec<_> = (request.candidates.iter().zip(tiers))
            .map(|(option, tier)| self.assess(request, option, tier.unwrap_or(last)))
            .collect();
        price_in_risk(&mut ranking);
        let waited = |pod| state.waits.of(pod).map(|wait| (wait, now.after(wait.since)));

        for option in ranking.iter_mut().filter(|option| option.is_usable()) {
            let longest =
                || request.pods_in(&option.pods).filter_map(|pod| Some(waited(pod.key)?.1)).max();
            if settings
                .tier_deadline(option.tier)
                .is_some_and(|deadline| longest() >= Some(deadline))
            {
                option.demotion = Some(Demotion::TierExpired);
            }
        }

        // The budget only binds pods that have somewhere to fall back to.
        let fallbacks = ranking.iter().filter(|option| option.is_eligible() && !option.is_spot());
        let spent = fallbacks.fold(PodSet::new(), |all, option| all | &option.pods)
            & request.pods_where(|pod| {
                waited(pod.key).is_some_and(|(wait, waited)| {
                    wait.failed_attempts >= attempts || waited >= settings.wait
                })
            });
        for option in ranking.iter_mut().filter(|option| option.is_usable() && option.is_spot()) {
            if !option.pods.is_disjoint(&spent) {
                option.demotion = Some(Demotion::OverBudget);
            }
        }

        if ranking.iter().any(|option| option.is_eligible() && option.is_spot()) {
            for option in ranking.iter_mut().filter(|option| option.is_eligible()) {
                if !option.is_spot() && option.price.basis == Basis::Estimated {
                    option.demotion = Some(Demotion::Unpriced);
                }
            }
        }
        prefer_untried_families(&mut ranking, request, state);
        ranking.sort_by(Ranked::compare);
        ranking
    }

    /// Every known group, as it would stand if one node of it were on offer.
    pub fn rank_all(self) -> Vec<Ranked> {
        let candidates = self.state.groups.keys().map(|id| Candidate::new(id.clone(), 1)).collect();
        self.rank(&ScaleUpRequest { pods: Vec::new(), candidates })
    }

    /// The best, and those close enough that the next expander may as well choose. Among those, the
    /// pods' own preferences come first.
    pub fn winners(self, mut ranking: Vec<Ranked>, request: &ScaleUpRequest) -> Vec<Ranked> {
        let Some(best) = ranking.first().cloned() else { return ranking };
        ranking.retain(|option| option.ties_with(&best, self.settings));
        let preference =
            |option: &Ranked| request.candidate(&option.group).map(|option| option.preference);
        let favourite = ranking.iter().filter_map(preference).max();
        ranking.retain(|option| preference(option) == favourite);
        ranking
    }

    fn assess(self, request: &ScaleUpRequest, candidate: &Candidate, tier: usize) -> Ranked {
        let (Self { state, settings, .. }, nodes) = (self, candidate.nodes);
        let work = request.work(&candidate.pods);
        let size = (f64::from(candidate.template.capacity) / 1000.0).max(work / f64::from(nodes));
        let price = Pricer { state, settings, candidate, size }.node_price();
        let (health, risk) = self.health(candidate, price);
        let group = state.group(&candidate.group).filter(|group| group.launch.is_some());
        let mut split = group.into_iter().flat_map(|group| group.split(group.size.desired, nodes));

        Ranked {
            group: candidate.group.clone(),
            nodes,
            spot_nodes: split
                .find(|(market, _)| *market == CapacityType::Spot)
                .map_or(0, |(_, n)| n),
            pods: candidate.pods.clone(),
            work,
            price,
            risk,
            expected: price.hourly * f64::from(nodes) / work,
            tier,
            health,
            demotion: None,
        }
    }
}

/// A launch that fails ends up on the fallback. Pricing risk as that, and not as a flat surcharge,
/// lets worthwhile spot win again as soon as its backoff ends.
fn price_in_risk(ranking: &mut [Ranked]) {
    let on_demand = ranking.iter().filter(|option| !option.is_spot()).map(|option| option.expected);
    let fallback = on_demand.filter(|cost| *cost > 0.0).reduce(f64::min).unwrap_or(0.0);
    for option in ranking {
        let miss = fallback.max(option.expected * LEAST_MISS);
        option.expected += option.risk * (miss - option.expected);
    }
}

/// With so few attempts, one spent on a family that has just failed is a poor bet whenever another
/// family would still beat on-demand.
fn prefer_untried_families(ranking: &mut [Ranked], request: &ScaleUpRequest, state: &State) {
    let waits = request.pods.iter().filter_map(|pod| state.waits.of(pod.key));
    let failed: BTreeSet<_> = waits.flat_map(|wait| &wait.failed_families).collect();
    let tried = |option: &Ranked| {
        let machines = state.group(&option.group).map_or(&[][..], NodeGroup::machines);
        option.is_spot()
            && !machines.is_empty()
            && machines.iter().all(|m| failed.contains(&m.family))
    };

    let next_best = ranking
        .iter()
        .filter(|option| option.is_eligible() && !tried(option))
        .min_by(|a, b| a.compare(b));
    if next_best.is_some_and(Ranked::is_spot) {
        for option in ranking.iter_mut().filter(|option| option.is_eligible() && tried(option)) {
            option.demotion = Some(Demotion::SameFamily);
        }
    }
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
