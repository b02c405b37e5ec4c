//! The figures of the [`Ledger`](super::Ledger). Money is in the currency of the prices.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use crate::model::is_default;

/// One group's, or the fleet's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub name: String,
    pub node_hours: f64,
    pub spot_node_hours: f64,
    pub cost: f64,
    /// Of the same machines, had all been on-demand.
    pub on_demand_cost: f64,
    /// The part of that which idle commitments would then have paid.
    pub idle_commitments: f64,
    /// Some of either rests on an estimated price.
    pub estimated: bool,
    /// What its fallback nodes cost over the same machines on spot.
    pub fallback_extra_cost: f64,
    /// In shadow, what our picks would have saved on its machines, and what they would have added.
    pub shadow_saving: f64,
    pub shadow_extra_cost: f64,
    pub saved_by: Savings,
    /// Spells in which it was not to be picked for its failures, and their length.
    pub outages: f64,
    pub outage_seconds: f64,
    /// Spot machines that the cloud took back.
    pub lost_nodes: f64,
}

/// Against the same cluster without us. Each is negative where we made it dearer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Savings {
    #[serde(skip_serializing_if = "is_default")]
    picks: f64,
    #[serde(skip_serializing_if = "is_default")]
    failovers: f64,
    #[serde(skip_serializing_if = "is_default")]
    returns: f64,
    #[serde(skip_serializing_if = "is_default")]
    consolidation: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    Picks,
    Failovers,
    Returns,
    Consolidation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Those that were unschedulable, and the sum of their times from then until they had a node.
    pub pods: f64,
    pub pod_wait_seconds: f64,
    pub longest_wait_seconds: f64,
    /// Only the replica that is asked can count these and the rest.
    pub failed_scale_ups: f64,
    pub fallback_nodes: f64,
    /// In shadow, cluster-autoscaler's raises of our choice for their pods, and of another option.
    pub agreed: f64,
    pub disagreed: f64,
    /// Those of the latter that failed.
    pub avoidable_failures: f64,
}

impl Usage {
    pub(super) fn add(&mut self, more: &Self) -> &mut Self {
        self.add_times(more, 1.0)
    }

    #[must_use]
    pub fn times(&self, factor: f64) -> Self {
        let mut product = Self { name: self.name.clone(), ..Self::default() };
        product.add_times(self, factor);
        product
    }

    pub(super) fn add_times(&mut self, more: &Self, factor: f64) -> &mut Self {
        self.node_hours += more.node_hours * factor;
        self.spot_node_hours += more.spot_node_hours * factor;
        self.cost += more.cost * factor;
        self.on_demand_cost += more.on_demand_cost * factor;
        self.idle_commitments += more.idle_commitments * factor;
        self.estimated |= more.estimated && factor > 0.0;
        self.fallback_extra_cost += more.fallback_extra_cost * factor;
        self.shadow_saving += more.shadow_saving * factor;
        self.shadow_extra_cost += more.shadow_extra_cost * factor;
        self.saved_by.combine(more.saved_by, |own, more| own + more * factor);
        self.outages += more.outages * factor;
        self.outage_seconds += more.outage_seconds * factor;
        self.lost_nodes += more.lost_nodes * factor;
        self
    }

    /// Of its node-hours.
    pub fn spot_share(&self) -> Option<f64> {
        (self.node_hours > 0.0).then(|| self.spot_node_hours / self.node_hours)
    }

    /// Against the same machines on demand, whoever chose spot for them.
    pub fn saved_by_spot(&self) -> f64 {
        self.on_demand_cost - self.idle_commitments - self.cost
    }
}

impl<'a> std::iter::Sum<&'a Self> for Usage {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| _ = total.add(part));
        total
    }
}

impl Savings {
    pub fn only(cause: Cause, amount: f64) -> Self {
        let mut savings = Self::default();
        *savings.of_mut(cause) = amount;
        savings
    }

    pub fn of(mut self, cause: Cause) -> f64 {
        *self.of_mut(cause)
    }

    pub fn each(self) -> impl Iterator<Item = (Cause, f64)> {
        Cause::iter().map(move |cause| (cause, self.of(cause)))
    }

    pub fn total(self) -> f64 {
        self.picks + self.failovers + self.returns + self.consolidation
    }

    pub(crate) fn combine(&mut self, other: Self, with: impl Fn(f64, f64) -> f64) {
        for (cause, amount) in other.each() {
            *self.of_mut(cause) = with(self.of(cause), amount);
        }
    }

    fn of_mut(&mut self, cause: Cause) -> &mut f64 {
        match cause {
            Cause::Picks => &mut self.picks,
            Cause::Failovers => &mut self.failovers,
            Cause::Returns => &mut self.returns,
            Cause::Consolidation => &mut self.consolidation,
        }
    }
}

impl Tally {
    pub(super) fn waited(&mut self, wait: Duration, counted: Option<Duration>) {
        self.pods += f64::from(counted.is_none());
        self.pod_wait_seconds += wait.saturating_sub(counted.unwrap_or_default()).as_secs_f64();
        self.longest_wait_seconds = self.longest_wait_seconds.max(wait.as_secs_f64());
    }

    /// With what was counted between two readings of another.
    #[must_use]
    pub fn plus(self, Range { start, end }: Range<Self>) -> Self {
        let sum = |of: fn(&Self) -> f64| of(&self) + of(&end) - of(&start);
        Self {
            pods: sum(|tally| tally.pods),
            pod_wait_seconds: sum(|tally| tally.pod_wait_seconds),
            longest_wait_seconds: self.longest_wait_seconds.max(end.longest_wait_seconds),
            failed_scale_ups: sum(|tally| tally.failed_scale_ups),
            fallback_nodes: sum(|tally| tally.fallback_nodes),
            agreed: sum(|tally| tally.agreed),
            disagreed: sum(|tally| tally.disagreed),
            avoidable_failures: sum(|tally| tally.avoidable_failures),
        }
    }

    #[must_use]
    pub fn with_waits_of(self, other: Self) -> Self {
        let Self { pods, pod_wait_seconds, longest_wait_seconds, .. } = other;
        Self { pods, pod_wait_seconds, longest_wait_seconds, ..self }
    }
}
