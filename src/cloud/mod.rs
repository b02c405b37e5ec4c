//! What we need of a cloud. Adapters translate; they decide nothing, retry nothing, and put a
//! time-out on every call.

#![cfg_attr(
    not(all(feature = "aws", feature = "azure", feature = "gcp")),
    allow(dead_code, reason = "each cloud uses a part")
)]

#[cfg(feature = "aws")]
pub mod aws;
#[cfg(feature = "azure")]
pub mod azure;
mod cached;
#[cfg(feature = "gcp")]
pub mod gcp;
mod keep;
pub mod machines;
pub mod naming;
mod paging;
mod simulated;
mod unlisted;

use std::collections::BTreeSet;
use std::error::Error;
use std::iter::successors;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use spot_expander_core::handover::Step;
use spot_expander_core::model::{
    CapacityType, GroupId, HourlyPrice, InstanceType, Interruption, LaunchAnswer, LaunchFailure,
    MachineDeployment, NodeGroup, Os, PriceKey, Reservation, Zone,
};
use spot_expander_core::settings::WritePermit;
use spot_expander_core::state::LaunchPermit;

pub use self::unlisted::Unlisted;
use crate::telemetry::ApiResult;

/// The size of launch that availability is asked about. It is fixed because AWS limits how many
/// different questions an account may ask in a day.
const TYPICAL_LAUNCH: i32 = 5;

#[async_trait]
pub trait Cloud: Send + Sync {
    /// How often its limits let us read a group that was just picked.
    fn round(&self) -> Duration {
        Duration::from_secs(1)
    }

    /// The groups that the auto-discovery spec selects.
    async fn discover(&self) -> ApiResult<Vec<NodeGroup>>;

    /// These in parts, each of which can be described while another can't.
    fn parts(&self, ids: &[GroupId]) -> Vec<Vec<GroupId>> {
        vec![ids.to_vec()]
    }

    /// Those of `ids` that exist.
    async fn describe(&self, ids: &[GroupId]) -> ApiResult<Vec<NodeGroup>>;

    /// At least the failures after `since` that have not been returned before. Repeats do no harm.
    async fn failures(&self, group: &NodeGroup, since: Timestamp) -> ApiResult<Failures>;

    /// Those that the reads of its failures have shown since this was last called.
    fn take_interruptions(&self, _group: &GroupId) -> Vec<Interruption> {
        Vec::new()
    }

    /// All its failures since then, whatever has been returned before.
    async fn history(&self, group: &NodeGroup, since: Timestamp) -> ApiResult<Failures> {
        self.failures(group, since).await
    }

    /// Current prices for as many of `wanted` as have one, and perhaps for more.
    async fn prices(&self, market: CapacityType, wanted: &Wanted) -> ApiResult<Quotes>;

    /// Follows whatever can't be polled for, until that fails.
    async fn watch(&self) {
        std::future::pending::<()>().await;
    }

    /// How likely a spot launch is to succeed, from 0 to 1, where the cloud has a view worth taking.
    async fn availability(&self, _group: &NodeGroup) -> ApiResult<Option<f64>> {
        Ok(None)
    }

    /// The capacity that the account has reserved, where that is paid for while it is unused.
    async fn reservations(&self) -> ApiResult<Vec<Reservation>> {
        Ok(Vec::new())
    }

    /// `None` unless it can say at once whether a machine launches.
    fn launcher(&self, _: WritePermit) -> Option<&dyn Launcher> {
        None
    }

    /// `None` unless its API names each machine that was asked for.
    fn withdrawer(&self) -> Option<&dyn Withdrawer> {
        None
    }

    /// Where its notices of interruption come, if an operator has set that up.
    fn queue(&self) -> Option<&dyn Queue> {
        None
    }
}

#[async_trait]
pub trait Queue: Send + Sync {
    /// Waits a while for some.
    async fn receive(&self) -> ApiResult<Vec<Message>>;

    async fn delete(&self, message: &Message, _: WritePermit) -> ApiResult<()>;
}

pub struct Message {
    pub warning: Option<Warning>,
    receipt: String,
}

/// Each with the cloud's name for a machine.
pub enum Warning {
    /// It is about to be taken, and the cloud said so this long ago.
    Interruption { machine: String, age: Duration },
    /// They are scheduled for maintenance or retirement.
    Maintenance(Vec<String>),
    /// It is at a raised risk of that.
    Recommendation(String),
}

#[async_trait]
pub trait Launcher: Send + Sync {
    /// The only write to a group: one machine. Any error but `Failed` must mean that this call did nothing.
    async fn launch(&self, permit: &LaunchPermit) -> ApiResult<LaunchAnswer>;
}

#[async_trait]
pub trait Withdrawer: Send + Sync {
    /// The groups that have a Machine with our mark, from memory.
    fn marked(&self) -> Vec<GroupId>;

    /// As it is now, and from no cache. `None` for a machine pool.
    async fn deployment(&self, group: &GroupId) -> ApiResult<Option<MachineDeployment>>;

    /// The replicas are lowered only if the deployment is still as it was read.
    async fn write(&self, to: &MachineDeployment, step: &Step, _: WritePermit) -> ApiResult<()>;

    /// The writes that our role lacks, as far as the API server will say.
    async fn forbidden(&self) -> Vec<String>;
}

/// What a price list has an entry for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Product {
    pub os: Os,
    pub instance_type: InstanceType,
}

#[derive(Default)]
pub struct Wanted {
    pub products: BTreeSet<Product>,
    pub zones: BTreeSet<Zone>,
}

impl Wanted {
    pub fn of<'a>(groups: impl IntoIterator<Item = &'a NodeGroup>) -> Self {
        let mut wanted = Self::default();
        for group in groups {
            let Some(launch) = &group.launch else { continue };
            let types = launch.machines.iter().map(|machine| machine.instance_type.clone());
            wanted
                .products
                .extend(types.map(|instance_type| Product { os: launch.os, instance_type }));
            wanted.zones.extend(group.zones.iter().filter(|zone| !zone.is_any()).cloned());
        }
        wanted
    }
}

pub type Failures = Vec<LaunchFailure>;
pub type Quotes = Vec<(PriceKey, HourlyPrice)>;

/// What an operator must put right before an adapter can start.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("can't read the auto-discovery spec {spec:?}: write {syntax}")]
    Spec { spec: String, syntax: &'static str },
    #[error("{0}")]
    Environment(String),
}

/// Empty counts as unset, since charts often render variables that have no value.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The `key=value` pairs after a spec's `prefix`.
fn spec_pairs<'a>(spec: &'a str, prefix: &str) -> Option<Vec<(&'a str, &'a str)>> {
    let pair = |pair: &'a str| pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
    let pairs = spec.trim().strip_prefix(prefix)?.split(',').map(pair);
    pairs.map(|pair| pair.filter(|(key, value)| !key.is_empty() && !value.is_empty())).collect()
}

fn with_causes(error: &dyn Error) -> String {
    let causes = successors(Some(error), |error| (*error).source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
