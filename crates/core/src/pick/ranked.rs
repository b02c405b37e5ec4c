//! One option of a request, and the one order of options.

use std::cmp::Ordering;

use displaydoc::Display;
use jiff::Timestamp;
use strum::{IntoStaticStr, VariantNames};

use super::{Evidence, GroupHealth, NodePrice};
use crate::model::{CapacityType, GroupId, PodSet};
use crate::settings::Settings;

/// One candidate with its arithmetic.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranked {
    pub group: GroupId,
    pub nodes: u32,
    pub spot_nodes: u32,
    pub pods: PodSet,
    /// The part of the pending work that it places, in vCPU equivalents.
    pub work: f64,
    /// Of the nodes that it would launch now, and of those that it would with no pool backed off.
    pub price: NodePrice,
    pub usual_price: f64,
    /// The nodes that are paid for already, which need not be a whole number.
    pub prepaid_nodes: f64,
    /// The further nodes that it will probably take, as the scheduler packs less tightly.
    pub leftover_nodes: f64,
    /// What its own nodes add to the bill.
    pub hourly: f64,
    /// For all the pending pods, an hour, if we begin with it.
    pub bill: f64,
    /// That the launch fails.
    pub risk: f64,
    /// The fractions of its cost that are added for our own view of that, and for the cloud's.
    pub risk_premium: f64,
    pub forecast_premium: f64,
    pub evidence: Evidence,
    /// The cost, with that of its risk and its losses.
    pub expected: f64,
    /// Set where it costs so nearly the least that this decides its place.
    pub crowding: Option<u32>,
    pub tier: usize,
    pub health: GroupHealth,
    pub demotion: Option<Demotion>,
}

/// Why these pods should rather not have it, whatever its group's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Demotion {
    /// on-demand at an estimated price, so behind usable spot
    Unpriced,
    /// these pods have waited past its tier's time limit
    TierExpired,
    /// these pods have used up their budget for spot
    OverBudget,
    /// likely dry, after all that has failed these pods
    LikelyDry,
    /// its pool or zone holds as much of the cluster as it may
    OverShare,
    /// {0}
    #[strum(transparent)]
    Held(HoldCause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, Display, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum HoldCause {
    /// we are finding out which group can launch
    Searching,
    /// these pods would rather wait for spot
    WaitingForSpot,
    /// our placeholders get only healthy groups of their own kind, only once, and only after real pods
    Placeholders,
}

/// What outranks cost, most significant first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Preferred { tier: usize, doubt: u8 },
    Deferred { tier: usize },
    Excluded((u8, Option<Timestamp>)),
}

impl Ranked {
    /// Per hour and unit of work.
    pub fn cost(&self) -> f64 {
        self.hourly / self.work
    }

    /// Whether any of its nodes would be spot.
    pub fn is_spot(&self) -> bool {
        self.spot_nodes > 0
    }

    /// `None` if its nodes would be of both.
    pub fn market(&self) -> Option<CapacityType> {
        match self.spot_nodes {
            0 => Some(CapacityType::OnDemand),
            spot => (spot == self.nodes).then_some(CapacityType::Spot),
        }
    }

    pub fn is_prepaid(&self) -> bool {
        self.prepaid_nodes > f64::from(self.nodes) - 1e-6
    }

    pub fn is_usable(&self) -> bool {
        self.health.exclusion().is_none()
    }

    /// Whether a reply may name it, as far as holds go.
    pub fn is_free(&self) -> bool {
        !matches!(self.demotion, Some(Demotion::Held(_)))
    }

    /// Whether it may be named, and has a chance of launching.
    pub fn is_open(&self) -> bool {
        self.is_free() && self.is_usable()
    }

    /// Whether only cost and tier decide its place.
    pub fn is_eligible(&self) -> bool {
        matches!(self.standing(), Standing::Preferred { doubt: 0, .. })
    }

    /// Whether it lost on something other than cost or tier.
    pub fn is_passed_over(&self) -> bool {
        !self.is_eligible() && self.demotion != Some(Demotion::Unpriced)
    }

    /// In a word.
    pub fn verdict(&self) -> &'static str {
        self.demotion.map_or((&self.health).into(), Into::into)
    }

    /// The same, in full.
    pub fn reason(&self) -> String {
        self.demotion.map_or(self.health.to_string(), |demotion| demotion.to_string())
    }

    pub(super) fn standing(&self) -> Standing {
        let (tier, doubt) = (self.tier, |doubt| Standing::Preferred { tier: self.tier, doubt });
        match (self.demotion, &self.health) {
            (Some(Demotion::Unpriced), _) => doubt(1),
            (Some(_), _) => Standing::Deferred { tier },
            (None, GroupHealth::Healthy | GroupHealth::Unverified(_)) => doubt(0),
            (None, GroupHealth::Unread) => doubt(2),
            (None, GroupHealth::Excluded(exclusion)) => Standing::Excluded(exclusion.severity()),
        }
    }

    pub(super) fn compare(&self, other: &Self) -> Ordering {
        (self.standing().cmp(&other.standing()))
            .then(self.expected.total_cmp(&other.expected))
            .then_with(|| self.group.cmp(&other.group))
    }

    /// Whether only their costs tell them apart. A guess is never as good as a quote.
    pub(super) fn is_like(&self, best: &Self) -> bool {
        self.standing() == best.standing() && (best.price.is_guess() || !self.price.is_guess())
    }

    /// Whether it is close enough to a better one that another expander may as well choose.
    pub(crate) fn ties_with(&self, best: &Self, settings: &Settings) -> bool {
        // Risk draws spot's cost towards on-demand's, which doesn't make them equally good buys.
        let retrying_spot = best.is_spot() && best.risk > 0.0;
        let limit = best.expected * (1.0 + settings.tie_tolerance);
        self.is_like(best)
            && (self.is_spot() || !retrying_spot)
            && (self.health == GroupHealth::Unread || self.expected <= limit)
    }
}
