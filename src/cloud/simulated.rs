//! The simulated world behind the cloud trait, for running the real server against it.

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use spot_expander_core::handover::Raise;
use spot_expander_core::model::{CapacityType, GroupId, Launched, NodeGroup};
use spot_expander_core::settings::WritePermit;
use spot_expander_core::sim::{Actor, Group, World};

use super::Failures;
use crate::cloud::{Cloud, Quotes, Scaler, Wanted};
use crate::telemetry::ApiResult;

#[async_trait]
impl Cloud for Mutex<World> {
    async fn discover(&self) -> ApiResult<Vec<NodeGroup>> {
        Ok(self.lock().groups.iter().map(Group::describe).collect())
    }

    async fn describe(&self, ids: &[GroupId]) -> ApiResult<Vec<NodeGroup>> {
        let world = self.lock();
        Ok(ids.iter().filter_map(|id| world.group(id)).map(Group::describe).collect())
    }

    async fn failures(&self, group: &NodeGroup, _: Timestamp) -> ApiResult<Failures> {
        Ok(self.lock().group(&group.id).map(|group| group.failures.clone()).unwrap_or_default())
    }

    async fn prices(&self, _: CapacityType, _: &Wanted) -> ApiResult<Quotes> {
        Ok(self.lock().groups.iter().flat_map(Group::quotes).collect())
    }

    fn scaler(&self, _: WritePermit) -> Option<&dyn Scaler> {
        Some(self)
    }
}

#[async_trait]
impl Scaler for Mutex<World> {
    async fn raise(&self, raise: &Raise) -> ApiResult<Launched> {
        self.lock().resize(&raise.group, raise.to, Actor::Sidecar, Timestamp::now());
        Ok(Launched::default())
    }
}
