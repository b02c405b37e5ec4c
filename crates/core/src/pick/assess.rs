//! The arithmetic of each option: what its own nodes cost, and what its risk and its losses add.
//!
//! Its own nodes are those that aren't prepaid, and those that will be bought for its leftovers. Its
//! cost sets them against the part of [the bill](super::bill) that it takes care of, and its expected
//! cost is `cost × (1 + 0.2 × risk + 0.1 × losses per machine-hour)`.
//!
//! Risk is the chance that the launch fails. It comes from the pool's last failure, which is 1 at
//! first, halves every `backoff.halfLife` and ends when the group launches again; from the share of
//! the pool's raises that have failed for lack of capacity; and from the attempts that have failed
//! these pods. The weights were fitted by simulation on one set of AWS spot traces.
//!
//! The cloud's forecast is for five spot nodes. Its chance of failure, times `availabilityWeight`,
//! times the gap to the cheapest on-demand is added, and that gap counts as at least half of the
//! option's own cost.

use std::time::Duration;

use jiff::Timestamp;

use super::bill;
use super::leftovers::leftover_nodes;
use super::pools::Pools;
use super::pricing::{NodePrice, Prices};
use super::search::{Search, Searches};
use super::{Demotion, Health, Prepaid, Ranked};
use crate::model::{AutoscalerFlags, Candidate, CapacityType, NodeGroup, ScaleUpRequest, Size};
use crate::settings::Settings;
use crate::state::{Groups, State};

/// What a launch that is sure to fail adds to an option's cost. It costs a wait, and little money.
const FAILURE_COST: f64 = 0.2;
/// A machine that is taken back wastes this much of a machine's time, in a boot and in work done again.
const LOSS_COST: Duration = Duration::from_mins(6);
/// A launch that is forecast to fail costs at least this multiple of a good one.
const LEAST_FALLBACK: f64 = 1.5;
/// A guess is at least this multiple of the dearest quote for the same pods.
const GUESS_OVER_QUOTE: f64 = 1.05;

/// An option with the price of its nodes.
struct Offer<'a> {
    candidate: &'a Candidate,
    spot_nodes: u32,
    work: f64,
    /// Of one node, in vCPU equivalents.
    size: f64,
    price: NodePrice,
    usual_price: f64,
    leftover_nodes: f64,
    has_accelerators: Option<bool>,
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

/// What the options of one request are measured by.
pub(super) struct Assessor<'a> {
    groups: &'a Groups,
    settings: &'a Settings,
    now: Timestamp,
    prices: Prices<'a>,
    health: Health<'a>,
    pools: Pools<'a>,
    prepaid: Prepaid,
}

impl<'a> Assessor<'a> {
    pub fn new(state: &'a State, settings: &'a Settings, now: Timestamp) -> Self {
        let (groups, prices) = (&state.groups, Prices::new(&state.prices, &settings.price_rules));
        let commitments = &settings.commitments;
        Self {
            groups,
            settings,
            now,
            prices,
            health: Health::new(state, settings, now),
            pools: Pools::of(groups, settings, now),
            prepaid: Prepaid::of(groups, &state.reservations, commitments, prices, Size::planned),
        }
    }

    /// In the order of the request.
    pub fn assess_all(&self, request: &ScaleUpRequest, searches: &Searches) -> Vec<Ranked> {
        let mut offers: Vec<_> =
            request.candidates.iter().map(|option| self.offer(request, option)).collect();
        raise_guesses(&mut offers);
        let tiers = offers.iter().filter_map(|offer| Some(offer.tier? + 1));
        let last = tiers.fold(self.settings.tiers.len(), usize::max);
        let assess = |offer: &Offer<'_>| {
            let search = searches.of(&offer.candidate.pods);
            self.assess(offer, offer.tier.unwrap_or(last), search)
        };
        offers.iter().map(assess).collect()
    }

    /// Gives each option its bill. `ranking` is in the order of the request, and has its demotions.
    pub fn bill(request: &ScaleUpRequest, ranking: &mut [Ranked], flags: &AutoscalerFlags) {
        let offers = request.candidates.iter().zip(&*ranking).map(|(candidate, option)| {
            bill::Offer { candidate, standing: option.standing(), hourly: option.hourly }
        });
        let bills = bill::bills(request, &offers.collect::<Vec<_>>(), flags);
        let work = request.work(&request.pods_where(|_| true));
        for (option, bill) in ranking.iter_mut().zip(bills) {
            (option.bill, option.work) = (bill.hourly, work * bill.part);
        }
    }

    /// Works out the expected costs.
    pub fn weigh(&self, ranking: &mut [Ranked]) {
        for option in ranking.iter_mut() {
            option.expected = option.cost() * (1.0 + option.risk_premium + option.loss_premium());
        }
        self.weigh_forecasts(ranking);
    }

    /// The operator's weight says how often a poor forecast ends on the cheapest on-demand.
    fn weigh_forecasts(&self, ranking: &mut [Ranked]) {
        let on_demand = ranking.iter().filter(|option| !option.is_spot() && option.cost() > 0.0);
        let fallback = on_demand.map(Ranked::cost).reduce(f64::min).unwrap_or(0.0);
        for option in ranking.iter_mut().filter(|option| option.cost() > 0.0) {
            let forecast = self.groups.get(&option.group).and_then(|of| of.forecast(self.now));
            let Some(chance) = forecast else { continue };
            let risk = self.settings.availability_weight * (1.0 - chance) * option.spot_share();
            option.forecast_premium = risk * ((fallback / option.cost()).max(LEAST_FALLBACK) - 1.0);
            option.expected += option.cost() * option.forecast_premium;
            option.risk = option.risk.max(risk);
        }
    }

    fn group(&self, candidate: &Candidate) -> Option<&'a NodeGroup> {
        self.groups.get(&candidate.group).map(|tracked| &*tracked.group)
    }

    fn offer<'r>(&self, request: &ScaleUpRequest, candidate: &'r Candidate) -> Offer<'r> {
        let (nodes, work) = (candidate.nodes, request.work(&candidate.pods));
        let group = self.group(candidate);
        let capacity = match group.and_then(|group| group.machines().first()) {
            Some(machine) if candidate.template.capacity == 0 => machine.capacity.work(),
            _ => candidate.template.capacity,
        };
        let size = (f64::from(capacity) / 1000.0).max(work / f64::from(nodes));
        let split = group.into_iter().flat_map(|group| group.split(group.size.desired, nodes));
        let spot = split.filter(|(market, _)| *market == CapacityType::Spot);
        let pricer = self.prices.of(group, candidate, size);
        let usual = pricer.node_price(|_, _| true);
        let is_open = |machine: &_, pool: &_| {
            group.is_none_or(|group| self.health.is_open(group, machine, pool, nodes))
        };
        let has_choice = group.is_some_and(|group| group.machines().len() * group.zones.len() > 1);
        // If a dear pool dropped out of the mean, failing would make a group cheaper.
        let open = has_choice.then(|| pricer.node_price(is_open));
        Offer {
            candidate,
            spot_nodes: spot.map(|(_, nodes)| nodes).sum(),
            work,
            size,
            price: open.filter(|open| open.hourly > usual.hourly).unwrap_or(usual),
            usual_price: usual.hourly,
            leftover_nodes: leftover_nodes(request, candidate),
            has_accelerators: group
                .and_then(|it| it.machines().first())
                .map(|it| it.has_accelerators),
            tier: self.settings.tier_of(candidate, group),
        }
    }

    fn assess(&self, offer: &Offer<'_>, tier: usize, search: Search) -> Ranked {
        let &Offer { candidate, spot_nodes, work, size, price, leftover_nodes, .. } = offer;
        let nodes = f64::from(candidate.nodes);
        let prepaid_nodes = self.prepaid.covers(&candidate.group, nodes - f64::from(spot_nodes));
        let is_mixed = spot_nodes > 0 && prepaid_nodes > 0.0;
        let free = if is_mixed {
            self.prices.of(self.group(candidate), candidate, size).on_demand_price()
        } else {
            price.hourly
        };
        let hourly = (price.hourly - free * (prepaid_nodes / nodes)).max(0.0);
        let (health, recent) = self.health.of_option(candidate, NodePrice { hourly, ..price });
        let tracked = self.groups.get(&candidate.group).filter(|_| spot_nodes > 0);
        let evidence = tracked.map(|tracked| self.pools.evidence(tracked));
        let usual = evidence.map_or(0.0, |evidence| search.risk(&evidence));
        let risk = 1.0 - (1.0 - recent) * (1.0 - usual);
        let expired = self.settings.tier_deadline(tier).is_some_and(|limit| search.waited >= limit);
        let own = hourly * (nodes + leftover_nodes);
        Ranked {
            group: candidate.group.clone(),
            nodes: candidate.nodes,
            spot_nodes,
            pods: candidate.pods.clone(),
            work,
            price,
            usual_price: offer.usual_price,
            prepaid_nodes,
            leftover_nodes,
            hourly: own,
            bill: own,
            risk,
            risk_premium: risk * FAILURE_COST,
            forecast_premium: 0.0,
            evidence: evidence.unwrap_or_default(),
            expected: 0.0,
            crowding: None,
            tier,
            demotion: (expired && health.exclusion().is_none()).then_some(Demotion::TierExpired),
            health,
        }
    }
}

/// A guess that is too low buys the wrong machine for as long as it runs, so it errs high.
/// Only a plain machine may stay below GPUs that the same pods could idle on.
fn raise_guesses(offers: &mut [Offer<'_>]) {
    let per_work = |offer: &Offer<'_>| f64::from(offer.candidate.nodes) / offer.work;
    let cost = |offer: &Offer<'_>| offer.price.hourly * per_work(offer);
    let (guesses, mut quotes): (Vec<_>, Vec<_>) =
        offers.iter_mut().partition(|offer| offer.price.is_guess());
    if !guesses.is_empty() {
        quotes.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    }
    for guess in guesses {
        let dearest = quotes.iter().find(|quote| {
            (quote.spot_nodes > 0) == (guess.spot_nodes > 0)
                && (guess.has_accelerators, quote.has_accelerators) != (Some(false), Some(true))
                && !quote.candidate.pods.is_disjoint(&guess.candidate.pods)
        });
        let least = dearest.map_or(0.0, |quote| cost(quote) * GUESS_OVER_QUOTE / per_work(guess));
        guess.price.hourly = guess.price.hourly.max(least);
    }
}
