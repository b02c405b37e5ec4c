//! EC2 Auto Scaling groups. docs/aws.md lists the calls and their rate.

mod activities;
mod api;
mod availability;
mod discovery;
mod groups;
mod launch;
mod nodegroups;
mod prices;
mod queue;
mod requirements;
mod reservations;
mod sizes;
mod templates;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use spot_expander_core::model::{CapacityType, GroupId, Interruption, NodeGroup, Reservation};
use spot_expander_core::settings::WritePermit;

use self::activities::Activities;
use self::api::Api;
use self::discovery::Discovery;
use self::groups::Lookups;
use self::prices::PriceLists;
use self::queue::Sqs;
use super::{Cloud, Failures, Launcher, Queue, Quotes, SetupError, Wanted};
use crate::telemetry::{ApiHealth, ApiResult};

pub struct Aws {
    api: Arc<Api>,
    discovery: Discovery,
    lookups: Lookups,
    activities: Activities,
    prices: PriceLists,
    queue: Option<Sqs>,
}

impl Aws {
    /// Takes credentials, region and endpoints from the SDK's usual sources.
    pub async fn connect(
        specs: &[String],
        queue: Option<String>,
        region: Option<String>,
        health: Arc<ApiHealth>,
    ) -> Result<Self, SetupError> {
        let discovery = Discovery::parse(specs)?;
        let api = Arc::new(Api::connect(region, health).await?);
        let queue = queue.map(|url| Sqs { api: Arc::clone(&api), url });
        let (lookups, activities, prices) = Default::default();
        Ok(Self { api, discovery, lookups, activities, prices, queue })
    }
}

#[async_trait]
impl Cloud for Aws {
    async fn discover(&self) -> ApiResult<Vec<NodeGroup>> {
        self.lookups.templates.refresh(&self.api).await;
        let query = self.api.autoscaling.describe_auto_scaling_groups();
        let query = query.set_filters(Some(self.discovery.filters()));
        let mut found = groups::read(&self.api, &self.lookups, query).await?;
        // Only here, so that no read that cluster-autoscaler waits for has to wait for EKS.
        self.lookups.nodegroups.refresh(&self.api, &found).await;
        self.lookups.nodegroups.describe(&mut found);
        Ok(found)
    }

    async fn describe(&self, ids: &[GroupId]) -> ApiResult<Vec<NodeGroup>> {
        // One name that AWS rejects would fail the call for all.
        let valid =
            |name: &&str| (1..=255).contains(&name.len()) && !name.contains(char::is_control);
        let names: Vec<_> =
            ids.iter().map(AsRef::as_ref).filter(valid).map(str::to_owned).collect();
        let mut found = Vec::new();
        for names in names.chunks(groups::PAGE.into()) {
            let query = self.api.autoscaling.describe_auto_scaling_groups();
            let query = query.set_auto_scaling_group_names(Some(names.to_vec()));
            found.extend(groups::read(&self.api, &self.lookups, query).await?);
        }
        self.lookups.nodegroups.describe(&mut found);
        Ok(found)
    }

    async fn failures(&self, group: &NodeGroup, since: Timestamp) -> ApiResult<Failures> {
        self.activities.failures(&self.api, &group.id, since).await
    }

    fn take_interruptions(&self, group: &GroupId) -> Vec<Interruption> {
        self.activities.take_interruptions(group)
    }

    async fn history(&self, group: &NodeGroup, since: Timestamp) -> ApiResult<Failures> {
        Activities::default().failures(&self.api, &group.id, since).await
    }

    async fn prices(&self, market: CapacityType, wanted: &Wanted) -> ApiResult<Quotes> {
        match market {
            CapacityType::Spot => prices::spot(&self.api, &self.prices, wanted).await,
            CapacityType::OnDemand => prices::on_demand(&self.api, &self.prices, wanted).await,
        }
    }

    async fn availability(&self, group: &NodeGroup) -> ApiResult<Option<f64>> {
        availability::score(&self.api, group).await
    }

    async fn reservations(&self) -> ApiResult<Vec<Reservation>> {
        reservations::read(&self.api).await
    }

    fn launcher(&self, _: WritePermit) -> Option<&dyn Launcher> {
        Some(&*self.api)
    }

    fn queue(&self) -> Option<&dyn Queue> {
        Some(self.queue.as_ref()?)
    }
}
