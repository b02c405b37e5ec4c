//! `--cloud none`. It knows of no group, so the cluster describes them all.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use spot_expander_core::model::{CapacityType, GroupId, NodeGroup};

use super::{Cloud, Failures, Quotes, Wanted};
use crate::telemetry::ApiResult;

pub struct Unlisted {
    pub prices: Option<Arc<dyn Cloud>>,
}

#[async_trait]
impl Cloud for Unlisted {
    async fn discover(&self) -> ApiResult<Vec<NodeGroup>> {
        Ok(Vec::new())
    }

    async fn describe(&self, _: &[GroupId]) -> ApiResult<Vec<NodeGroup>> {
        Ok(Vec::new())
    }

    async fn failures(&self, _: &NodeGroup, _: Timestamp) -> ApiResult<Failures> {
        Ok(Vec::new())
    }

    async fn prices(&self, market: CapacityType, wanted: &Wanted) -> ApiResult<Quotes> {
        let Some(cloud) = &self.prices else { return Ok(Vec::new()) };
        cloud.prices(market, wanted).await
    }
}
