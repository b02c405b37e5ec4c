//! What we need of a cloud. Adapters translate; they decide nothing, retry nothing, and put a
//! time-out on every call.

#[cfg(feature = "aws")]
pub mod aws;

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::Timestamp;

use crate::{
    model::{GroupId, HourlyPrice, InstanceType, LaunchFailure, Market, NodeGroup, Os, PriceKey},
    state::CallOutcome,
};

#[async_trait]
pub trait Cloud: Send + Sync {
    /// The groups that the auto-discovery spec selects.
    async fn discover(&self) -> Result<Vec<NodeGroup>, CloudError>;

    /// Those of `ids` that exist.
    async fn describe(&self, ids: &[GroupId]) -> Result<Vec<NodeGroup>, CloudError>;

    /// At least the failures after `since` that have not been returned before. Repeats do no harm.
    async fn failures(
        &self,
        group: &NodeGroup,
        since: Timestamp,
    ) -> Result<Vec<LaunchFailure>, CloudError>;

    /// Current prices for as many of `wanted` as have one, and perhaps for more.
    async fn prices(
        &self,
        market: Market,
        wanted: &Wanted,
    ) -> Result<Vec<(PriceKey, HourlyPrice)>, CloudError>;

    /// The only write. It is sent once, and any outcome but `Failed` must be certain.
    async fn raise(&self, group: &GroupId, to: u32) -> Result<(), CloudError>;
}

pub type Wanted = BTreeSet<(Os, InstanceType)>;

/// The adapter has already logged and counted it; what is left is how to react.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{action} did not succeed: {message}")]
pub struct CloudError {
    pub action: &'static str,
    pub outcome: CallOutcome,
    pub message: String,
}
