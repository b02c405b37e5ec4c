//! What the operator can tune, and the defaults.

mod commitment;
mod decay;
mod hours;
mod rebalance;
mod selector;
mod write_mode;

use std::collections::BTreeMap;
use std::time::Duration;

pub use commitment::{Commitment, CommitmentUnit};
pub use decay::{Curve, DecaySet, Dimension};
pub use hours::{Hours, Window};
pub use rebalance::{Cap, EmptyDirs, Rebalance, ReturnMode, Returns};
pub use selector::{Pattern, Selector};
use serde::{Deserialize, Serialize};
pub use write_mode::{Mode, WriteMode, WritePermit};

use crate::model::timing::USUAL_LAUNCH_TIMEOUT;
use crate::model::{Candidate, CapacityType, FailureClass, HourlyPrice, NodeGroup, Timing};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// As the file has it. `writes` and `handover` are what follows from this and the flags.
    pub mode: Option<Mode>,
    /// A class without an entry backs nothing off.
    pub backoff: BTreeMap<FailureClass, Timing>,
    /// How fast the risk left by a failure fades.
    pub half_life: Duration,
    /// A scope that stays quiet this long after a backoff starts again from the initial one.
    pub forget_after: Duration,
    /// Failed spot attempts for the same pods before they get on-demand. With none, evidence decides.
    pub attempts: Option<u32>,
    /// Or this much waiting.
    pub wait: Option<Duration>,
    /// A raise that yields no node for this long has failed.
    /// `None` follows cluster-autoscaler: see [`LaunchTimeouts`](crate::state::LaunchTimeouts).
    pub launch_timeout: Option<Duration>,
    /// Options within this fraction of the best are all returned.
    pub tie_tolerance: f64,
    /// The risk of a group that the cloud gives no chance. At zero, the cloud isn't asked.
    pub availability_weight: f64,
    pub ceiling: Option<HourlyPrice>,
    pub price_rules: Vec<PriceRule>,
    pub node_groups: Vec<StatedGroup>,
    pub commitments: Vec<Commitment>,
    pub spread: Spread,
    pub tiers: Vec<Tier>,
    pub handover: HandoverSettings,
    pub polling: Intervals,
    pub rebalance: Rebalance,
    pub decay: Vec<DecaySet>,
    pub writes: WriteMode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// Spot within this fraction of the best is ordered by how little of the cluster it holds.
    pub margin: f64,
    /// Spot that holds this share of the cluster gets no more while anything else would launch.
    pub max_pool_share: Option<f64>,
    pub max_zone_share: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intervals {
    pub groups: Duration,
    pub spot_prices: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HandoverSettings {
    /// We launch the first machine of each scale-up.
    pub enabled: bool,
    /// We take failed Machines back instead, and launch nothing.
    pub withdraws: bool,
    /// Launches that may bring nothing before the pods get on-demand. With none, only time limits them.
    pub attempts: Option<u32>,
    pub nodes_per_hour: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HandoverMode {
    Off,
    DryRun,
    On,
}

impl Default for Settings {
    fn default() -> Self {
        let minutes = Duration::from_mins;
        let backoff = [
            (FailureClass::Capacity, 3, 15),
            (FailureClass::Price, 5, 30),
            (FailureClass::Quota, 10, 60),
            (FailureClass::Network, 5, 30),
            (FailureClass::Config, 15, 120),
            (FailureClass::Transient, 1, 5),
            // Outlasts two other groups that each cost cluster-autoscaler 15 minutes.
            (FailureClass::Timeout, 45, 180),
            (FailureClass::Unknown, 5, 30),
        ]
        .map(|(class, initial, max)| {
            (class, Timing { initial: minutes(initial), max: minutes(max) })
        });
        Self {
            mode: None,
            backoff: backoff.into(),
            half_life: minutes(10),
            forget_after: minutes(60),
            attempts: None,
            wait: None,
            launch_timeout: None,
            tie_tolerance: 0.03,
            availability_weight: 0.0,
            ceiling: None,
            price_rules: Vec::new(),
            node_groups: Vec::new(),
            commitments: Vec::new(),
            spread: Spread { margin: 0.1, max_pool_share: None, max_zone_share: None },
            tiers: Vec::new(),
            handover: HandoverSettings::default(),
            polling: Intervals { groups: Duration::from_secs(15), spot_prices: minutes(1) },
            rebalance: Rebalance::default(),
            decay: Vec::new(),
            writes: WriteMode::Live,
        }
    }
}

impl Settings {
    /// The tier in the group's tags, or else the first that matches.
    pub fn tier_of(&self, candidate: &Candidate, group: Option<&NodeGroup>) -> Option<usize> {
        let tagged = group.and_then(|group| group.tags.tier);
        tagged
            .or_else(|| self.tiers.iter().position(|tier| tier.selector.matches(candidate, group)))
    }

    pub fn handover_mode(&self) -> HandoverMode {
        self.mode_of(self.handover.enabled)
    }

    pub fn withdrawal_mode(&self) -> HandoverMode {
        self.mode_of(self.handover.withdraws)
    }

    fn mode_of(&self, enabled: bool) -> HandoverMode {
        match (enabled, self.writes) {
            (true, WriteMode::Live) => HandoverMode::On,
            (true, WriteMode::Observe) => HandoverMode::DryRun,
            _ => HandoverMode::Off,
        }
    }

    /// How long pods wait, in all, before they move past `tier`.
    pub fn tier_deadline(&self, tier: usize) -> Option<Duration> {
        self.tiers.get(tier)?.limit?;
        Some(self.tiers.iter().take(tier + 1).filter_map(|tier| tier.limit).sum())
    }

    /// How far back a failure can still matter.
    pub fn history(&self) -> Duration {
        self.backoff.values().map(|timing| timing.initial).fold(self.forget_after, Duration::max)
    }

    /// How long a return waits for its spot nodes: a launch, and cluster-autoscaler's way to it.
    pub fn reserve_timeout(&self) -> Duration {
        self.launch_timeout.unwrap_or(USUAL_LAUNCH_TIMEOUT) * 2
    }

    /// Whether anything is on that needs the cluster's nodes and pods.
    pub fn plans_nodes(&self) -> bool {
        self.rebalance.is_on() || !self.decay.is_empty()
    }

    /// Whether any of that may write.
    pub fn changes_nodes(&self) -> bool {
        let drains = self.rebalance.is_on() && !self.rebalance.dry_run;
        drains && !self.writes.is_read_only() || self.live_decay().next().is_some()
    }

    /// Whether any of it makes placeholders.
    pub fn reserves(&self) -> bool {
        self.rebalance.drains() && !self.rebalance.dry_run || self.live_decay().any(|set| set.swap)
    }

    /// The sets that are no dry run.
    pub fn live_decay(&self) -> impl Iterator<Item = &DecaySet> {
        self.decay.iter().filter(|set| !set.dry_run && !self.writes.is_read_only())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tier {
    pub selector: Selector,
    pub limit: Option<Duration>,
    /// How long pods that it can host wait for spot before they fall back.
    pub wait_for_spot: Option<Duration>,
}

/// What the operator says of groups that no cloud describes, and that may have no Node to go by.
#[derive(Clone, Debug, PartialEq)]
pub struct StatedGroup {
    pub groups: Pattern,
    pub instance_type: Option<String>,
    pub purchase: Option<CapacityType>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PriceRule {
    pub selector: Selector,
    pub instance_types: Option<Pattern>,
    pub market: Option<CapacityType>,
    pub adjustment: Adjustment,
}

impl PriceRule {
    pub fn matches(
        &self,
        candidate: &Candidate,
        group: Option<&NodeGroup>,
        instance_type: &str,
        market: CapacityType,
    ) -> bool {
        self.selector.matches(candidate, group)
            && self.instance_types.as_ref().is_none_or(|types| types.matches(instance_type))
            && self.market.is_none_or(|wanted| wanted == market)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Adjustment {
    Hourly(HourlyPrice),
    /// The fraction taken off.
    Discount(f64),
}

impl Adjustment {
    pub fn of(self, hourly: f64) -> f64 {
        match self {
            Self::Hourly(price) => price.get(),
            Self::Discount(off) => hourly * (1.0 - off),
        }
    }
}
