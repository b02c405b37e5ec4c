//! Node groups that are Kubernetes objects: Gardener's and Cluster API's.
//!
//! A Machine and its Node are matched by the last part of their provider ids, since Gardener spells
//! the rest differently. Groups are listed every 15 s, and every 2 s while one was just picked.
//! Machines are watched, and listed while the watch is broken.

mod adapter;
mod api;
mod cache;
mod cluster_api;
mod flavour;
mod gardener;
mod infrastructure;
mod marks;
mod objects;
mod provider;
mod withdrawal;

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use spot_expander_core::model::{CapacityType, GroupId, NodeGroup};

pub use self::adapter::Machines;
pub use self::flavour::Flavour;
use super::{Cloud, Failures, Quotes, Wanted, Withdrawer};
use crate::telemetry::ApiResult;

#[async_trait]
impl Cloud for Machines {
    fn round(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn discover(&self) -> ApiResult<Vec<NodeGroup>> {
        let found = match self.flavour {
            Flavour::Gardener => gardener::groups(&self.api).await?,
            Flavour::ClusterApi => cluster_api::groups(&self.api, &self.wanted).await?,
        };
        self.cache.list_unless_watched(&self.api).await;
        let groups = found.iter().map(|found| self.cache.staffed(found)).collect();
        *self.groups.lock() =
            found.into_iter().map(|found| (found.group.id.clone(), found)).collect();
        Ok(groups)
    }

    async fn describe(&self, ids: &[GroupId]) -> ApiResult<Vec<NodeGroup>> {
        let mut groups = self.discover().await?;
        groups.retain(|group| ids.contains(&group.id));
        Ok(groups)
    }

    async fn failures(&self, group: &NodeGroup, _: Timestamp) -> ApiResult<Failures> {
        match self.found(&group.id) {
            Some(found) => self.cache.failures(&self.api, &found).await,
            None => Ok(Vec::new()),
        }
    }

    async fn prices(&self, market: CapacityType, wanted: &Wanted) -> ApiResult<Quotes> {
        self.prices.prices(market, wanted).await
    }

    fn withdrawer(&self) -> Option<&dyn Withdrawer> {
        Some(self)
    }

    async fn watch(&self) {
        self.cache.watch(&self.api).await;
    }
}
