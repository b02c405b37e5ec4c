//! The file's sections that say what a group costs, and which to prefer.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_saphyr::Spanned;
use spot_expander_core::model::{CapacityType, Labels, sanitize};
use spot_expander_core::pick::priorities::Tiers;
use spot_expander_core::settings::{
    Adjustment, Commitment, CommitmentUnit, PriceRule, Selector, Spread, StatedGroup, Tier,
};

use super::values::{Count, Percent, Price, Regex, Share, Span, filled};
use super::yaml::{OrEmpty, each_located};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PriceKeys {
    pub ceiling: Option<Price>,
    #[serde(with = "OrEmpty")]
    pub overrides: Vec<Spanned<OverrideKeys>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct OverrideKeys {
    #[serde(default, deserialize_with = "filled")]
    groups: Option<Regex>,
    #[serde(default, deserialize_with = "filled")]
    labels: Option<Labels>,
    #[serde(default, deserialize_with = "filled")]
    instance_types: Option<Regex>,
    #[serde(default, deserialize_with = "filled")]
    purchase: Option<CapacityType>,
    hourly: Option<Price>,
    discount: Option<Percent>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeGroupKeys {
    #[serde(default, deserialize_with = "filled")]
    groups: Option<Regex>,
    #[serde(default, deserialize_with = "filled")]
    instance_type: Option<String>,
    #[serde(default, deserialize_with = "filled")]
    purchase: Option<CapacityType>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TierKeys {
    #[serde(default, deserialize_with = "filled")]
    groups: Option<Regex>,
    #[serde(default, deserialize_with = "filled")]
    labels: Option<Labels>,
    limit: Option<Span>,
    wait_for_spot: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CommitmentKeys {
    name: String,
    #[serde(default, deserialize_with = "filled")]
    groups: Option<Regex>,
    #[serde(default, deserialize_with = "filled")]
    instance_types: Option<Regex>,
    nodes: Option<Count>,
    vcpus: Option<Count>,
    hourly: Option<Price>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SpreadKeys {
    margin: Option<Percent>,
    max_pool_share: Option<Share>,
    max_zone_share: Option<Share>,
}

impl NodeGroupKeys {
    pub fn stated(self) -> Result<StatedGroup, String> {
        let Self { groups, instance_type, purchase } = self;
        let groups = groups.filter(|_| instance_type.is_some() || purchase.is_some());
        let groups =
            groups.ok_or("a node group needs `groups`, and `instanceType` or `purchase`")?;
        Ok(StatedGroup { groups: groups.0, instance_type, purchase })
    }
}

impl OverrideKeys {
    pub fn rule(self) -> Result<PriceRule, String> {
        let adjustment = match (self.hourly, self.discount) {
            (Some(Price(hourly)), None) => Adjustment::Hourly(hourly),
            (None, Some(Percent(off))) => Adjustment::Discount(off),
            _ => return Err("a price override needs exactly one of `hourly` and `discount`".into()),
        };
        Ok(PriceRule {
            selector: Selector {
                groups: self.groups.map(|regex| regex.0),
                labels: self.labels.unwrap_or_default(),
            },
            instance_types: self.instance_types.map(|regex| regex.0),
            market: self.purchase,
            adjustment,
        })
    }
}

impl TierKeys {
    pub fn tier(self) -> Result<Tier, String> {
        if self.groups.is_none() && self.labels.as_ref().is_none_or(Labels::is_empty) {
            return Err("a tier needs `groups` or `labels` to select by".into());
        }
        Ok(Tier {
            selector: Selector {
                groups: self.groups.map(|regex| regex.0),
                labels: self.labels.unwrap_or_default(),
            },
            limit: self.limit.map(|span| span.0),
            wait_for_spot: self.wait_for_spot.map(|span| span.0),
        })
    }
}

pub fn commitments(list: Vec<Spanned<CommitmentKeys>>) -> Result<Vec<Commitment>, String> {
    let mut names = BTreeSet::new();
    each_located(list, |keys| {
        let (amount, unit) = match (keys.nodes, keys.vcpus, keys.hourly) {
            (Some(Count(nodes)), None, None) => (nodes.into(), CommitmentUnit::Nodes),
            (None, Some(Count(vcpus)), None) => (vcpus.into(), CommitmentUnit::Vcpus),
            (None, None, Some(Price(hourly))) => (hourly.get(), CommitmentUnit::Hourly),
            _ => {
                return Err(
                    "a commitment needs exactly one of `nodes`, `vcpus` and `hourly`".into()
                );
            }
        };
        if !names.insert(keys.name.clone()) {
            return Err(format!("two commitments are named {:?}", keys.name));
        }
        Ok(Commitment {
            name: sanitize(&keys.name),
            groups: keys.groups.map(|regex| regex.0),
            instance_types: keys.instance_types.map(|regex| regex.0),
            amount,
            unit,
        })
    })
}

impl SpreadKeys {
    pub fn over(self, default: Spread) -> Spread {
        Spread {
            margin: self.margin.map_or(default.margin, |percent| percent.0),
            max_pool_share: self.max_pool_share.map(|share| share.0),
            max_zone_share: self.max_zone_share.map(|share| share.0),
        }
    }
}

/// Those of the priority expander's config map.
pub fn priorities(text: &str) -> Result<Tiers, String> {
    let parsed: Option<_> = serde_saphyr::from_str(text)
        .map_err(|error| sanitize(&error.without_snippet().to_string()))?;
    Tiers::new(parsed.unwrap_or_default()).map_err(|error| sanitize(&error.to_string()))
}
