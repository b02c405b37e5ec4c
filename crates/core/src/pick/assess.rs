//! The arithmetic of each option: what it costs for the work that it places, and what its risk and
//! its losses add to that.

use std::time::Duration;

use super::pools::Pools;
use super::pricing::{NodePrice, Pricer};
use super::search::{Search, Searches};
use super::{Demotion, Picker, Prepaid, Ranked};
use crate::model::{Candidate, CapacityType, ScaleUpRequest, Size, TimestampExt};

/// What a launch that is sure to fail adds to an option's cost. It costs a wait, and little money.
const FAILURE_COST: f64 = 0.2;
/// A machine that is taken back wastes this much of a machine's time, in a boot and in work done again.
const LOSS_COST: Duration = Duration::from_mins(6);
const FORECAST_LASTS: Duration = Duration::from_hours(1);
/// A launch that is forecast to fail costs at least this multiple of a good one.
const LEAST_FALLBACK: f64 = 1.5;
/// Nodes are of like size while neither is more than this many times the other.
const LIKE_SIZE: f64 = 2.0;
/// A guess is at least this multiple of the dearest quote that is like it.
const GUESS_OVER_QUOTE: f64 = 1.05;

/// An option with the price of its nodes.
struct Offer<'a> {
    candidate: &'a Candidate,
    spot_nodes: u32,
    work: f64,
    /// Of one node, in vCPU equivalents.
    size: f64,
    price: NodePrice,
    tier: Option<usize>,
}

impl Ranked {
    /// The fraction that the machines which it loses add to its cost.
    pub fn loss_premium(&self) -> f64 {
        self.evidence.loss_rate * self.spot_share() * LOSS_COST.as_secs_f64() / 3600.0
    }

    fn spot_share(&self) -> f64 {
        f64::from(self.spot_nodes) / f64::from(self.nodes)
    }
}

impl Picker<'_> {
    /// In the order of the request.
    pub(super) fn assess_all(self, request: &ScaleUpRequest, searches: &Searches) -> Vec<Ranked> {
        let mut offers: Vec<_> =
            request.candidates.iter().map(|option| self.offer(request, option)).collect();
        raise_guesses(&mut offers);
        let tiers = offers.iter().filter_map(|offer| Some(offer.tier? + 1));
        let last = tiers.fold(self.settings.tiers.len(), usize::max);
        let (pools, prepaid) = (Pools::of(self), self.prepaid(Size::planned));
        let assess = |offer: &Offer<'_>| {
            let search = searches.of(&offer.candidate.pods);
            self.assess(offer, offer.tier.unwrap_or(last), search, &pools, &prepaid)
        };
        let mut ranking: Vec<_> = offers.iter().map(assess).collect();
        self.weigh_forecasts(&mut ranking);
        ranking
    }

    /// The operator's weight says how often a poor forecast ends on the cheapest on-demand.
    fn weigh_forecasts(self, ranking: &mut [Ranked]) {
        let on_demand = ranking.iter().filter(|option| !option.is_spot() && option.cost > 0.0);
        let fallback = on_demand.map(|option| option.cost).reduce(f64::min).unwrap_or(0.0);
        for option in ranking.iter_mut().filter(|option| option.cost > 0.0) {
            let forecast = self.state.groups.get(&option.group).and_then(|of| of.availability);
            let Some((chance, _)) = forecast.filter(|(_, at)| self.now.after(*at) < FORECAST_LASTS)
            else {
                continue;
            };
            let risk = self.settings.availability_weight * (1.0 - chance) * option.spot_share();
            option.forecast_premium = risk * ((fallback / option.cost).max(LEAST_FALLBACK) - 1.0);
            option.expected += option.cost * option.forecast_premium;
            option.risk = option.risk.max(risk);
        }
    }

    fn offer<'a>(self, request: &ScaleUpRequest, candidate: &'a Candidate) -> Offer<'a> {
        let (nodes, work) = (candidate.nodes, request.work(&candidate.pods));
        let group = self.state.group(&candidate.group);
        let capacity = match group.and_then(|group| group.machines().first()) {
            Some(machine) if candidate.template.capacity == 0 => machine.capacity.work(),
            _ => candidate.template.capacity,
        };
        let size = (f64::from(capacity) / 1000.0).max(work / f64::from(nodes));
        let split = group.into_iter().flat_map(|group| group.split(group.size.desired, nodes));
        let spot = split.filter(|(market, _)| *market == CapacityType::Spot);
        Offer {
            candidate,
            spot_nodes: spot.map(|(_, nodes)| nodes).sum(),
            work,
            size,
            price: Pricer::new(self, candidate, size).node_price(),
            tier: self.settings.tier_of(candidate, group),
        }
    }

    fn assess(
        self,
        offer: &Offer<'_>,
        tier: usize,
        search: Search,
        pools: &Pools<'_>,
        prepaid: &Prepaid,
    ) -> Ranked {
        let &Offer { candidate, spot_nodes, work, size, price, .. } = offer;
        let nodes = f64::from(candidate.nodes);
        let prepaid_nodes = prepaid.covers(&candidate.group, nodes - f64::from(spot_nodes));
        let is_mixed = spot_nodes > 0 && prepaid_nodes > 0.0;
        let free = if is_mixed {
            Pricer::new(self, candidate, size).on_demand_price()
        } else {
            price.hourly
        };
        let hourly = (price.hourly - free * (prepaid_nodes / nodes)).max(0.0);
        let (health, recent) = self.health(candidate, NodePrice { hourly, ..price });
        let tracked = self.state.groups.get(&candidate.group).filter(|_| spot_nodes > 0);
        let evidence = tracked.map(|tracked| pools.evidence(tracked));
        let usual = evidence.map_or(0.0, |evidence| search.risk(&evidence));
        let risk = 1.0 - (1.0 - recent) * (1.0 - usual);
        let expired = self.settings.tier_deadline(tier).is_some_and(|limit| search.waited >= limit);
        let mut ranked = Ranked {
            group: candidate.group.clone(),
            nodes: candidate.nodes,
            spot_nodes,
            pods: candidate.pods.clone(),
            work,
            price,
            prepaid_nodes,
            cost: hourly * nodes / work,
            risk,
            risk_premium: risk * FAILURE_COST,
            forecast_premium: 0.0,
            evidence: evidence.unwrap_or_default(),
            expected: 0.0,
            crowding: None,
            tier,
            demotion: (expired && health.exclusion().is_none()).then_some(Demotion::TierExpired),
            health,
        };
        ranked.expected = ranked.cost * (1.0 + ranked.risk_premium + ranked.loss_premium());
        ranked
    }
}

/// A guess that is too low buys the wrong machine for as long as it runs, so it errs high.
fn raise_guesses(offers: &mut [Offer<'_>]) {
    let per_work = |offer: &Offer<'_>| f64::from(offer.candidate.nodes) / offer.work;
    let quotes = offers.iter().filter(|offer| !offer.price.is_guess());
    let quotes = quotes
        .map(|offer| (offer.spot_nodes > 0, offer.size, offer.price.hourly * per_work(offer)));
    let quotes: Vec<_> = quotes.collect();
    for guess in
        offers.iter_mut().filter(|offer| offer.price.is_guess() && !offer.candidate.pods.is_empty())
    {
        let alike = quotes.iter().filter(|(spot, size, _)| {
            *spot == (guess.spot_nodes > 0)
                && size.max(guess.size) <= size.min(guess.size) * LIKE_SIZE
        });
        let dearest = alike.map(|(.., cost)| *cost).fold(0.0, f64::max);
        guess.price.hourly = guess.price.hourly.max(dearest * GUESS_OVER_QUOTE / per_work(guess));
    }
}
