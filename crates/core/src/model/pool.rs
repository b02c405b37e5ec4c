//! Where capacity comes from, and how it is billed.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::{InstanceType, Zone};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CapacityType {
    Spot,
    OnDemand,
}

/// The operating system as it is billed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Os {
    Linux,
    Windows,
    Rhel,
    Suse,
}

/// The unit in which a cloud has capacity or runs out of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pool {
    pub market: CapacityType,
    pub instance_type: InstanceType,
    pub zone: Zone,
}
