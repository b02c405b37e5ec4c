//! What one node of a candidate costs. There is always an answer, and it says where it came from.
//!
//! A price is the mean, over the group's zones, of what its allocation strategy would launch. A
//! mixed group blends spot and on-demand as its next nodes would be bought. A price cap is never
//! used as a price.
//!
//! An old quote is preferred to an estimate. An estimate comes from the type's price in other
//! zones, or else from its other purchase type, or as a last resort from its size alone.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    Candidate, CapacityType, Choice, INSTANCE_TYPE_LABEL, InstanceTypeInfo, Launch, NodeGroup,
    Pool, PriceBook,
};
use crate::settings::{Adjustment, PriceRule};

/// Spot as a fraction of on-demand, where only one of the two is known.
const TYPICAL_SPOT_RATIO: f64 = 0.35;
/// On-demand per hour for one vCPU's worth of node, where nothing is known but its size.
const TYPICAL_CPU_PRICE: f64 = 0.032;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodePrice {
    pub hourly: f64,
    pub basis: Basis,
    /// When the oldest quote in it was read.
    pub read_at: Option<Timestamp>,
}

impl NodePrice {
    pub fn is_guess(self) -> bool {
        self.basis == Basis::Estimated
    }
}

/// From the firmest to the weakest. A blend takes the weakest of its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Quoted,
    Configured,
    Estimated,
}

impl NodePrice {
    fn estimated(hourly: f64) -> Self {
        Self { hourly, basis: Basis::Estimated, read_at: None }
    }

    fn times(self, factor: f64) -> Self {
        Self { hourly: self.hourly * factor, ..self }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            hourly: self.hourly + other.hourly,
            basis: self.basis.max(other.basis),
            read_at: self.read_at.into_iter().chain(other.read_at).min(),
        }
    }

    fn mean(prices: &[Self]) -> Option<Self> {
        Some(prices.iter().copied().reduce(Self::plus)?.times(1.0 / prices.len() as f64))
    }
}

/// The cloud's quotes, with the operator's overrides.
#[derive(Clone, Copy)]
pub struct Prices<'a> {
    book: &'a PriceBook,
    rules: &'a [PriceRule],
}

/// The prices of one candidate's nodes.
pub(super) struct Pricer<'a> {
    prices: Prices<'a>,
    /// `None` if the cloud has not shown it to us.
    group: Option<&'a NodeGroup>,
    candidate: &'a Candidate,
    /// The node's size in vCPU equivalents, for the last resort.
    size: f64,
}

impl<'a> Prices<'a> {
    pub fn new(book: &'a PriceBook, rules: &'a [PriceRule]) -> Self {
        Self { book, rules }
    }

    pub(super) fn of(
        self,
        group: Option<&'a NodeGroup>,
        candidate: &'a Candidate,
        size: f64,
    ) -> Pricer<'a> {
        Pricer { prices: self, group, candidate, size }
    }

    /// What one node of the group costs on demand over the same machine on spot.
    pub fn premium(self, group: &NodeGroup) -> f64 {
        let candidate = Candidate::new(group.id.clone(), 1);
        let pricer = self.of(Some(group), &candidate, 0.0);
        (pricer.on_demand_price() - pricer.price_in(CapacityType::Spot)).max(0.0)
    }

    /// Of one machine of the group in this pool, if that is more than a guess from its size.
    pub fn pool_price(self, group: &NodeGroup, pool: &Pool) -> Option<NodePrice> {
        self.of(Some(group), &as_candidate(group), 0.0).machine_price(pool)
    }
}

impl Pricer<'_> {
    /// Averaged over the markets that the candidate's nodes would come from. The cloud passes over a
    /// pool that is not open, if the group has another.
    pub fn node_price(&self, is_open: impl Fn(&InstanceTypeInfo, &Pool) -> bool) -> NodePrice {
        let nodes = self.candidate.nodes;
        let blend = self.group.and_then(|group| {
            let launch = group.launch.as_ref()?;
            let parts = group.split(group.size.desired, nodes).map(|(market, share)| {
                let price = self.in_market(group, launch, market, &is_open);
                price.times(f64::from(share) / f64::from(nodes))
            });
            parts.reduce(NodePrice::plus)
        });
        blend.unwrap_or_else(|| self.by_size(CapacityType::OnDemand))
    }

    pub fn on_demand_price(&self) -> f64 {
        self.price_in(CapacityType::OnDemand)
    }

    fn price_in(&self, market: CapacityType) -> f64 {
        self.node_price_in(market).hourly
    }

    pub(super) fn node_price_in(&self, market: CapacityType) -> NodePrice {
        let price = self.group.and_then(|group| {
            Some(self.in_market(group, group.launch.as_ref()?, market, &|_, _| true))
        });
        price.unwrap_or(NodePrice::estimated(0.0))
    }

    pub(super) fn machine_price(&self, pool: &Pool) -> Option<NodePrice> {
        self.of_pool(self.group?.launch.as_ref()?, pool)
    }

    fn in_market(
        &self,
        group: &NodeGroup,
        launch: &Launch,
        market: CapacityType,
        is_open: &dyn Fn(&InstanceTypeInfo, &Pool) -> bool,
    ) -> NodePrice {
        let launches = |machine, pool: &Pool| {
            outbid(self.prices.book, group, machine, pool).is_none() && is_open(machine, pool)
        };
        let none_launches = !group.pools(market).any(|(machine, pool)| launches(machine, &pool));
        let node_weight = launch.machines.first().map_or(1, |machine| machine.weight);
        let mut pools: Vec<_> = group
            .pools(market)
            .filter(|(machine, pool)| none_launches || launches(machine, pool))
            .filter_map(|(machine, pool)| {
                let price = self.of_pool(launch, &pool)?;
                Some((
                    pool.zone,
                    price.times(f64::from(node_weight) / f64::from(machine.weight.max(1))),
                ))
            })
            .collect();
        // Beside real quotes, a missing one means that the type isn't sold in that zone.
        if pools.iter().any(|(_, price)| price.basis != Basis::Estimated) {
            pools.retain(|(_, price)| price.basis != Basis::Estimated);
        }
        let zones = pools.chunk_by(|a, b| a.0 == b.0).filter_map(|zone| {
            let mut prices = zone.iter().map(|(_, price)| *price);
            match launch.choice(market) {
                Choice::Cheapest => prices.min_by(|a, b| a.hourly.total_cmp(&b.hourly)),
                Choice::First => prices.next(),
                Choice::Any => NodePrice::mean(&prices.collect::<Vec<_>>()),
            }
        });
        NodePrice::mean(&zones.collect::<Vec<_>>()).unwrap_or_else(|| self.by_size(market))
    }

    fn of_pool(&self, launch: &Launch, pool: &Pool) -> Option<NodePrice> {
        let book = self.prices.book;
        let quoted = book.of(pool, launch.os).map(|quote| NodePrice {
            hourly: quote.hourly.get(),
            basis: Basis::Quoted,
            read_at: Some(quote.read_at),
        });
        let elsewhere = |market| {
            let zones = book.across_zones(&pool.instance_type, launch.os, market);
            let prices = zones.map(|(_, quote)| NodePrice::estimated(quote.hourly.get()));
            NodePrice::mean(&prices.collect::<Vec<_>>())
        };
        let price = quoted.or_else(|| elsewhere(pool.market)).or_else(|| match pool.market {
            CapacityType::Spot => {
                Some(elsewhere(CapacityType::OnDemand)?.times(TYPICAL_SPOT_RATIO))
            }
            CapacityType::OnDemand => {
                Some(elsewhere(CapacityType::Spot)?.times(1.0 / TYPICAL_SPOT_RATIO))
            }
        });
        self.adjusted(price, pool.instance_type.as_ref(), pool.market)
    }

    fn by_size(&self, market: CapacityType) -> NodePrice {
        let ratio = if market == CapacityType::Spot { TYPICAL_SPOT_RATIO } else { 1.0 };
        let guess = NodePrice::estimated(self.size * TYPICAL_CPU_PRICE * ratio);
        let label = self.candidate.template.labels.get(INSTANCE_TYPE_LABEL);
        self.adjusted(Some(guess), label.map_or("", String::as_str), market).unwrap_or(guess)
    }

    fn adjusted(
        &self,
        price: Option<NodePrice>,
        instance_type: &str,
        market: CapacityType,
    ) -> Option<NodePrice> {
        let group = self.group;
        // What a group's machines cost says nothing of the same machines bought the other way.
        let is_bought = group.is_none_or(|group| group.launch.is_none() || group.buys(market));
        let tagged = group.map(|group| &group.tags).and_then(|tags| {
            tags.price
                .filter(|_| is_bought)
                .map(Adjustment::Hourly)
                .or(tags.discount.map(Adjustment::Discount))
        });
        let mut rules = self.prices.rules.iter().filter(|rule| {
            is_bought || rule.market.is_some() || matches!(rule.adjustment, Adjustment::Discount(_))
        });
        let rule = rules.find(|rule| rule.matches(self.candidate, group, instance_type, market));
        let Some(adjustment) = tagged.or(rule.map(|rule| rule.adjustment)) else { return price };
        match adjustment {
            Adjustment::Hourly(hourly) => {
                Some(NodePrice { hourly: hourly.get(), basis: Basis::Configured, read_at: None })
            }
            Adjustment::Discount(off) => price.map(|price| NodePrice {
                basis: price.basis.max(Basis::Configured),
                ..price.times(1.0 - off)
            }),
        }
    }
}

/// The cap and the market price, where a real quote shows that the cap is too low.
pub(super) fn outbid(
    prices: &PriceBook,
    group: &NodeGroup,
    machine: &InstanceTypeInfo,
    pool: &Pool,
) -> Option<(f64, f64)> {
    let launch = group.launch.as_ref().filter(|_| pool.market == CapacityType::Spot)?;
    let cap = launch.price_cap?.get() * f64::from(machine.weight);
    let market = prices.of(pool, launch.os)?.hourly.get();
    (cap < market).then_some((cap, market))
}

pub(super) fn as_candidate(group: &NodeGroup) -> Candidate {
    let mut candidate = Candidate::new(group.id.clone(), 1);
    candidate.template.labels.clone_from(&group.tags.labels);
    candidate
}
