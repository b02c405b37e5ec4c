//! The simulated world behind the cloud trait, for running the real server against it.

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Actor, Group, World};
use crate::{
    cloud::{Cloud, CloudError, Quotes, Raiser, Wanted},
    model::{GroupId, LaunchFailure, Market, NodeGroup},
};

#[async_trait]
impl Cloud for Mutex<World> {
    async fn discover(&self) -> Result<Vec<NodeGroup>, CloudError> {
        Ok(self.lock().groups.iter().map(Group::describe).collect())
    }

    async fn describe(&self, ids: &[GroupId]) -> Result<Vec<NodeGroup>, CloudError> {
        let world = self.lock();
        Ok(ids.iter().filter_map(|id| world.group(id)).map(Group::describe).collect())
    }

    async fn failures(
        &self,
        group: &NodeGroup,
        _: Timestamp,
    ) -> Result<Vec<LaunchFailure>, CloudError> {
        Ok(self.lock().group(&group.id).map(|group| group.failures.clone()).unwrap_or_default())
    }

    async fn prices(&self, _: Market, _: &Wanted) -> Result<Quotes, CloudError> {
        Ok(self.lock().groups.iter().filter_map(Group::quote).collect())
    }

    fn raiser(&self) -> Option<&dyn Raiser> {
        Some(self)
    }
}

#[async_trait]
impl Raiser for Mutex<World> {
    async fn raise(&self, group: &GroupId, _: u32, to: u32) -> Result<(), CloudError> {
        self.lock().resize(group, to, Actor::Sidecar, Timestamp::now());
        Ok(())
    }
}
