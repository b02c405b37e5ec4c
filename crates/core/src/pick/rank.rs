//! Orders a request: exclude what won't launch, bound the search for spot, and compare the rest by
//! the bill for all the pending pods.
//!
//! Options tie if they stand equal to the best and cost within `tieTolerance` of it. On-demand
//! never ties with a spot group that is due another attempt. Of groups that are backed off, the one
//! that recovers first ranks first. A pick that cluster-autoscaler didn't act on uses none of the
//! pods' budget.

use jiff::Timestamp;

use super::assess::Assessor;
use super::reply::Holds;
use super::search::{Budget, Searches};
use super::{Demotion, Health, Hold, Prepaid, Prices, Ranked};
use crate::model::{Candidate, PodSet, ScaleUpRequest, Size};
use crate::settings::Settings;
use crate::state::State;

/// The state and the settings at one moment.
#[derive(Clone, Copy)]
pub struct Picker<'a> {
    pub state: &'a State,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl<'a> Picker<'a> {
    pub fn prices(self) -> Prices<'a> {
        Prices::new(&self.state.prices, &self.settings.price_rules)
    }

    pub fn health(self) -> Health<'a> {
        Health::new(self.state, self.settings, self.now)
    }

    /// `size` says which of a group's machines count.
    pub fn prepaid(self, size: fn(Size) -> u32) -> Prepaid {
        let State { groups, reservations, .. } = self.state;
        Prepaid::of(groups, reservations, &self.settings.commitments, self.prices(), size)
    }

    /// All candidates, best first.
    pub fn rank(self, request: &ScaleUpRequest) -> Vec<Ranked> {
        let searches = Searches::behind(request, &self.state.waits, self.now);
        let assessor = Assessor::new(self.state, self.settings, self.now);
        let mut ranking = self.stand(&assessor, request, &searches);
        Assessor::bill(request, &mut ranking, &self.state.autoscaler.flags);
        self.order(&assessor, ranking)
    }

    /// With no pods to bill for, each option is compared by the price of its own size.
    pub(super) fn rank_by_size(self, request: &ScaleUpRequest, searches: &Searches) -> Vec<Ranked> {
        let assessor = Assessor::new(self.state, self.settings, self.now);
        self.order(&assessor, self.stand(&assessor, request, searches))
    }

    /// The options in the order of the request, each with what outranks its cost.
    fn stand(
        self,
        assessor: &Assessor<'_>,
        request: &ScaleUpRequest,
        searches: &Searches,
    ) -> Vec<Ranked> {
        let Self { state, settings, now } = self;
        let budget = Budget::of(state, settings, now);
        let mut ranking = assessor.assess_all(request, searches);

        // The budget only binds pods that have somewhere to fall back to.
        let fallbacks = ranking.iter().filter(|option| option.is_eligible() && !option.is_spot());
        let hosted = fallbacks.fold(PodSet::new(), |all, option| all | &option.pods);
        for option in ranking.iter_mut().filter(|option| option.is_usable() && option.is_spot()) {
            let ended = searches.of(&(&option.pods & &hosted)).ends(budget, &option.evidence);
            option.demotion = ended.or(option.demotion).or(settings.spread.limits(option));
        }

        if ranking.iter().any(|option| option.is_eligible() && option.is_spot()) {
            for option in ranking.iter_mut().filter(|option| option.is_eligible()) {
                if !option.is_spot() && !option.is_prepaid() && option.price.is_guess() {
                    option.demotion = Some(Demotion::Unpriced);
                }
            }
        }
        ranking
    }

    fn order(self, assessor: &Assessor<'_>, mut ranking: Vec<Ranked>) -> Vec<Ranked> {
        assessor.weigh(&mut ranking);
        self.settings.spread.order(&mut ranking);
        ranking
    }

    /// Every known group, as it would stand if one node of it were on offer.
    pub fn rank_all(self) -> Vec<Ranked> {
        let candidates = self.state.groups.keys().map(|id| Candidate::new(id.clone(), 1)).collect();
        self.rank_by_size(&ScaleUpRequest { pods: Vec::new(), candidates }, &Searches([].into()))
    }

    /// Marks the options that must not be taken now. Returns those to name, or the hold to make.
    pub fn reply(
        self,
        ranking: &mut [Ranked],
        request: &ScaleUpRequest,
    ) -> Result<Vec<Ranked>, Hold> {
        let Self { state, settings, now } = self;
        let hold = Holds { state, settings, now }.mark(ranking, request);
        hold.map_or_else(|| Ok(self.winners(ranking, request)), Err)
    }

    /// The best, and those close enough that the next expander may as well choose. Among those, the
    /// pods' own preferences come first, and then the spread.
    pub fn winners(self, all: &[Ranked], request: &ScaleUpRequest) -> Vec<Ranked> {
        let mut ranking: Vec<_> = all.iter().filter(|option| option.is_free()).cloned().collect();
        self.settings.spread.order(&mut ranking);
        let Some(best) = ranking.first().cloned() else {
            return all.iter().take(1).cloned().collect();
        };
        ranking.retain(|option| option.ties_with(&best, self.settings));
        let preference =
            |option: &Ranked| request.candidate(&option.group).map(|option| option.preference);
        let favourite = ranking.iter().filter_map(preference).max();
        ranking.retain(|option| preference(option) == favourite);
        let least = ranking.first().and_then(|option| option.crowding);
        ranking.retain(|option| option.crowding == least);
        ranking
    }
}

#[cfg(test)]
mod tests;
