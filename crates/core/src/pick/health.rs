//! Whether a group would launch.

use std::fmt;
use std::time::Duration;

use displaydoc::Display;
use jiff::Timestamp;
use strum::IntoStaticStr;

use super::pricing::outbid;
use super::{Basis, NodePrice};
use crate::model::timing::READ_LAG;
use crate::model::{
    Candidate, CapacityType, FailureClass, GroupId, HourlyPrice, InstanceTypeInfo, NodeGroup, Pool,
    Scope, TimestampExt, Zone, brief,
};
use crate::settings::Settings;
use crate::state::{GroupState, State};

/// Within this time the cloud replaces lost machines, or reports that it can't.
const RECLAIMED_FOR: Duration = Duration::from_mins(3);

/// Longer than a discovery round takes, even while throttled.
const STALE_AFTER: Duration = Duration::from_mins(3);

/// The one answer that replies, returns, `status` and the metrics all go by.
#[derive(Clone, Debug, PartialEq, IntoStaticStr, Display)]
#[strum(serialize_all = "kebab-case")]
pub enum GroupHealth {
    /// eligible
    #[strum(serialize = "eligible")]
    Healthy,
    /// {0}
    Unverified(Doubt),
    /// could not be read from the cloud
    Unread,
    /// {0}
    #[strum(transparent)]
    Excluded(Exclusion),
}

/// Why a group with nothing against it is still not known to be healthy. Pods that are waiting may
/// try it; nothing that can wait does.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[ignore_extra_doc_attributes]
pub enum Doubt {
    /// last read {0} ago
    LastRead(String),
    /// its failures could not be read
    FailuresUnread,
    /// cluster-autoscaler has it backed off
    AutoscalerBackoff,
}

/// Why a group is not to be tried.
#[derive(Clone, Debug, PartialEq, IntoStaticStr, Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Exclusion {
    /// priced above the ceiling of {ceiling}
    OverCeiling { ceiling: f64 },
    /// backed off ({class}: {reach})
    BackedOff { reach: Reach, class: FailureClass, until: Timestamp },
    /// stuck below its desired size and still failing, until that size is reset
    Stuck { until: Timestamp },
    /// the cloud is taking its machines back
    Reclaimed { until: Timestamp },
    /// its price cap of {cap} is under the market's {market}
    CapUnderMarket { cap: f64, market: f64 },
    /// its weighted machines already exceed its desired size by {0}, so this would launch nothing
    Surplus(u32),
    /// {0}
    Suspended(String),
}

/// The backoff that ends first, of a group that has no pool without one.
#[derive(Clone, Debug, PartialEq)]
pub struct Reach {
    pub scope: Scope,
    types: usize,
    zones: usize,
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scope::Pool(Pool { market, instance_type, zone }) = &self.scope else {
            return self.scope.fmt(f);
        };
        let one_or_all = |only: &dyn fmt::Display, count, noun| {
            if count == 1 { only.to_string() } else { format!("all {count} of its {noun}") }
        };
        let (types, zones) =
            (one_or_all(instance_type, self.types, "types"), one_or_all(zone, self.zones, "zones"));
        write!(f, "{market}{} {types} in {zones}", if self.types == 1 { "" } else { "," })
    }
}

impl Exclusion {
    /// Orders exclusions from the likeliest to launch after all to the least.
    pub fn severity(&self) -> (u8, Option<Timestamp>) {
        match self {
            Self::OverCeiling { .. } => (0, None),
            Self::BackedOff { until, .. } | Self::Stuck { until } | Self::Reclaimed { until } => {
                (1, Some(*until))
            }
            Self::CapUnderMarket { .. } | Self::Surplus(_) => (2, None),
            Self::Suspended(_) => (3, None),
        }
    }

    pub fn until(&self) -> Option<Timestamp> {
        self.severity().1
    }
}

impl GroupHealth {
    pub fn exclusion(&self) -> Option<&Exclusion> {
        if let Self::Excluded(exclusion) = self { Some(exclusion) } else { None }
    }
}

/// Weighs what stands against each group at one moment.
#[derive(Clone, Copy)]
pub struct Health<'a> {
    state: &'a State,
    settings: &'a Settings,
    now: Timestamp,
}

/// What stands against some more nodes of a group.
#[derive(Default)]
struct Objections {
    exclusion: Option<Exclusion>,
    /// That their launch fails, from 0 to 1.
    risk: f64,
}

impl<'a> Health<'a> {
    pub fn new(state: &'a State, settings: &'a Settings, now: Timestamp) -> Self {
        Self { state, settings, now }
    }

    /// The health of an option's group at this price, and the risk, from 0 to 1, of trying it.
    pub(super) fn of_option(self, option: &Candidate, price: NodePrice) -> (GroupHealth, f64) {
        let (id, nodes) = (&option.group, option.nodes);
        let (tracked, estimated) = (self.state.groups.get(id), price.basis == Basis::Estimated);
        // With no real pods it stands for whatever may be asked of the group.
        let asked = (!option.pods.is_empty() && !self.state.autoscaler.never_asks).then_some(nodes);
        let Objections { exclusion, risk } =
            tracked.map(|of| self.objections(of, nodes, asked)).unwrap_or_default();
        let exclusion = exclusion.or_else(|| self.reclaimed(tracked?));
        let ceiling = self.settings.ceiling.map(HourlyPrice::get);
        let ceiling = ceiling.filter(|ceiling| price.hourly > *ceiling);
        let unread = estimated && tracked.is_none_or(|tracked| tracked.group.launch.is_none());
        let health = match exclusion.or(ceiling.map(|ceiling| Exclusion::OverCeiling { ceiling })) {
            Some(exclusion) => GroupHealth::Excluded(exclusion),
            None if unread => GroupHealth::Unread,
            None => self.doubt(id).map_or(GroupHealth::Healthy, GroupHealth::Unverified),
        };
        (health, risk)
    }

    fn reclaimed(self, tracked: &GroupState) -> Option<Exclusion> {
        let group = &tracked.group;
        let lost = tracked.lost_at().filter(|_| group.size.shortfall() > 0);
        let until = lost.max(self.state.losses.noticed_at(group))?.plus(RECLAIMED_FOR);
        (self.now < until && group.buys(CapacityType::Spot))
            .then_some(Exclusion::Reclaimed { until })
    }

    fn doubt(self, id: &GroupId) -> Option<Doubt> {
        let Some(tracked) = self.state.groups.get(id) else { return Some(Doubt::FailuresUnread) };
        let age = self.now.after(tracked.read_at);
        if age > STALE_AFTER.max(self.settings.polling.groups * 3) {
            Some(Doubt::LastRead(brief(age)))
        } else if !tracked.failures_known() {
            Some(Doubt::FailuresUnread)
        } else {
            self.state.ca_status.of(id)?.backoff.as_ref().map(|_| Doubt::AutoscalerBackoff)
        }
    }

    /// The groups that are skipped as a whole for their failures.
    pub fn outages(self) -> impl Iterator<Item = &'a GroupId> {
        self.state.groups.keys().filter(move |id| {
            matches!(
                self.exclusion_of(id),
                Some(Exclusion::BackedOff { .. } | Exclusion::Stuck { .. })
            )
        })
    }

    /// Why we would not ask the group for one more node, if we wouldn't.
    pub fn exclusion_of(self, group: &GroupId) -> Option<Exclusion> {
        self.objections(self.state.groups.get(group)?, 1, None).exclusion
    }

    /// Whether the group's next machine has a pool in this zone with nothing against it.
    pub fn is_open_in(self, group: &NodeGroup, zone: &Zone) -> bool {
        let pools = group.split(group.size.desired, 1).flat_map(|(market, _)| group.pools(market));
        let mut pools = pools.filter(|(_, pool)| pool.zone == *zone);
        pools.any(|(machine, pool)| self.is_open(group, machine, &pool, 1))
    }

    /// Whether nothing stands against so many nodes in one of the group's pools.
    pub(super) fn is_open(
        self,
        group: &NodeGroup,
        machine: &InstanceTypeInfo,
        pool: &Pool,
        nodes: u32,
    ) -> bool {
        self.block(group, Some((machine, pool)), Some(nodes)).is_none()
    }

    /// Every market that the nodes need must have one usable pool: a cloud tries a group's other
    /// types and zones, but never swaps spot for on-demand.
    fn objections(self, of: &GroupState, nodes: u32, asked: Option<u32>) -> Objections {
        let (Self { state, settings, now }, group) = (self, &of.group);
        let mut exclusions = vec![
            group.suspended.clone().map(Exclusion::Suspended),
            of.stuck_until(now).map(|until| Exclusion::Stuck { until }),
            (group.size.weighted && nodes <= group.size.surplus())
                .then(|| Exclusion::Surplus(group.size.surplus())),
        ];
        // A raise that fills partly shows its machines a read after its failure.
        let failed_at =
            of.last_failure.as_ref().map(|last| last.at.plus(settings.polling.groups + READ_LAG));
        let relaunched = failed_at.is_some() && of.grew_at() > failed_at;
        let mut risk = 0.0;
        for (market, share) in group.split(group.size.desired, nodes) {
            let pools: Vec<_> = group.pools(market).collect();
            let mut ways: Vec<_> =
                pools.iter().map(|(machine, pool)| Some((*machine, pool))).collect();
            if ways.is_empty() {
                ways.push(None);
            }

            let risks = ways
                .iter()
                .filter(|_| !relaunched)
                .map(|&way| state.backoffs.risk(group, way, asked, settings, now));
            risk += risks.sum::<f64>() / ways.len() as f64 * f64::from(share) / f64::from(nodes);
            let blocks: Option<Vec<_>> =
                ways.iter().map(|&way| self.block(group, way, asked)).collect();
            exclusions.push(blocks.and_then(|all| all.into_iter().min_by_key(Exclusion::severity)));
        }
        let exclusion = exclusions.into_iter().flatten().max_by_key(Exclusion::severity);
        Objections { exclusion, risk }
    }

    fn block(
        self,
        group: &NodeGroup,
        pool: Option<(&InstanceTypeInfo, &Pool)>,
        asked: Option<u32>,
    ) -> Option<Exclusion> {
        let outbid =
            pool.and_then(|(machine, pool)| outbid(&self.state.prices, group, machine, pool));
        outbid.map(|(cap, market)| Exclusion::CapUnderMarket { cap, market }).or_else(|| {
            let (scope, backoff) =
                self.state.backoffs.against(group, pool, asked).max_by_key(|(_, b)| b.until)?;
            (self.now < backoff.until).then(|| Exclusion::BackedOff {
                reach: Reach {
                    scope: scope.clone(),
                    types: group.machines().len(),
                    zones: group.zones.len(),
                },
                class: backoff.class,
                until: backoff.until,
            })
        })
    }
}
