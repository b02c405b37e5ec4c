//! Virtual machine scale sets of one resource group. docs/azure.md lists the calls and their rate.
//!
//! We never get a scale set by itself, so Azure's rate limit for that call is all left to
//! cluster-autoscaler. A failed set's own instance view is read at most every 14 s, which is about
//! four of the ten a minute that Azure allows. The Activity Log is read every 5 minutes in the
//! first 25, for the hour before the start, and the region's sizes daily.
//!
//! If cluster-autoscaler deletes a machine before we have read why it failed, its status tells us
//! of the failure, and only that set is backed off.

mod activity_log;
mod api;
mod availability;
mod discovery;
mod environment;
mod groups;
mod http;
mod machines;
mod prices;
mod scale_set;
mod skus;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use azure_mgmt_compute::models::{Sku, VirtualMachineScaleSet};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use spot_expander_core::model::{CallOutcome, CapacityType, GroupId, NodeGroup};

use self::activity_log::ActivityLog;
use self::api::Api;
use self::discovery::Discovery;
use self::machines::Machines;
use self::prices::RetailPrices;
use self::skus::Skus;
use super::{Cloud, Failures, Quotes, SetupError, Wanted, keep, variable};
use crate::telemetry::{ApiError, ApiHealth, ApiResult};

const AT_ONCE: usize = 4;

pub struct Azure {
    api: Api,
    discovery: Discovery,
    /// By name in lower case, since Azure ignores case.
    sets: Mutex<HashMap<String, Seen>>,
    activity_log: ActivityLog,
    /// A log keeps what it first read, and this one is read further back.
    long_log: ActivityLog,
    prices: RetailPrices,
    skus: Skus,
}

#[derive(Clone)]
struct Seen {
    location: String,
    etag: Option<String>,
    sku: Sku,
    /// An error here is a missing permission, or a list that has never been read.
    machines: ApiResult<Arc<Machines>>,
    good_until: Instant,
}

impl Azure {
    /// Reads the variables that cluster-autoscaler's Azure provider does.
    pub fn connect(specs: &[String], health: Arc<ApiHealth>) -> Result<Self, SetupError> {
        let discovery = Discovery::parse(specs)?;
        let environment = environment::read()?;
        Ok(Self {
            prices: RetailPrices::new(environment.prices.clone(), environment.client.clone()),
            api: Api::new(environment, health)?,
            discovery,
            sets: Mutex::default(),
            activity_log: ActivityLog::new(),
            long_log: ActivityLog::new(),
            skus: Skus::default(),
        })
    }

    /// One list serves every set, and spends none of the per-set limits that the autoscaler needs.
    async fn read(
        &self,
        sets: Vec<VirtualMachineScaleSet>,
        id_of: impl Fn(&VirtualMachineScaleSet) -> Option<GroupId>,
    ) -> Vec<NodeGroup> {
        self.sets.lock().retain(|name, _| {
            sets.iter().any(|set| scale_set::name(set).eq_ignore_ascii_case(name))
        });
        let wanted: Vec<_> = sets.into_iter().filter_map(|set| Some((id_of(&set)?, set))).collect();
        let groups = stream::iter(wanted).map(|(id, set)| self.group(id, set));
        groups.buffered(AT_ONCE).collect().await
    }

    async fn group(&self, id: GroupId, set: VirtualMachineScaleSet) -> NodeGroup {
        let key = id.as_ref().to_lowercase();
        let sku = set.sku.clone().unwrap_or_default();
        let still_good = |seen: &Seen| {
            Instant::now() < seen.good_until && seen.etag == set.etag && seen.sku == sku
        };
        let mut seen = self.sets.lock().get(&key).cloned();
        let previous = seen.as_ref().and_then(|seen| seen.machines.clone().ok());
        let seen = if let Some(seen) = seen.take_if(|seen| still_good(seen)) {
            seen
        } else {
            let read = machines::read(&self.api, &set, previous.as_deref()).await;
            let unsettled = match &read {
                Ok(machines) => !machines.settled,
                Err(error) => error.outcome != CallOutcome::Denied,
            };
            // A passing error leaves this set's machines as they were, and other sets alone.
            let machines =
                read.map(Arc::new).or_else(|error| previous.filter(|_| unsettled).ok_or(error));
            let lifetime = match &machines {
                _ if unsettled => keep::UNSETTLED_MACHINES,
                Ok(machines) if machines.stopped > 0 || scale_set::deallocates(&set) => {
                    keep::DEALLOCATING_MACHINES
                }
                _ => keep::SETTLED_MACHINES,
            };
            let good_until = Instant::now() + lifetime;
            let (location, etag) = (scale_set::location(&set), set.etag.clone());
            Seen { location, etag, sku, machines, good_until }
        };
        let group = groups::translate(
            id,
            &set,
            seen.machines.as_deref().ok(),
            self.discovery.max,
            &self.skus.sizes(),
        );
        self.sets.lock().insert(key, seen);
        group
    }

    fn seen(&self, group: &GroupId) -> Option<Seen> {
        self.sets.lock().get(&group.as_ref().to_lowercase()).cloned()
    }
}

#[async_trait]
impl Cloud for Azure {
    fn round(&self) -> Duration {
        Duration::from_secs(5)
    }

    async fn discover(&self) -> ApiResult<Vec<NodeGroup>> {
        let sets = self.api.scale_sets().await?;
        if let Some(location) = sets.iter().map(scale_set::location).min() {
            self.skus.read_if_due(&self.api, &location).await;
        }
        Ok(self
            .read(sets, |set| self.discovery.selects(set).then(|| scale_set::name(set).into()))
            .await)
    }

    async fn describe(&self, ids: &[GroupId]) -> ApiResult<Vec<NodeGroup>> {
        let named = |set: &_| {
            ids.iter().find(|id| id.as_ref().eq_ignore_ascii_case(scale_set::name(set))).cloned()
        };
        Ok(self.read(self.api.scale_sets().await?, named).await)
    }

    /// Instance views come with the machines, so this makes no call once the Activity Log is read.
    async fn failures(&self, group: &NodeGroup, since: Timestamp) -> ApiResult<Failures> {
        let seen = self.seen(&group.id);
        let machines = seen.ok_or_else(|| not_yet(machines::LIST, CallOutcome::Failed))?.machines?;
        let mut failures = self.activity_log.failures(&self.api, &group.id, since).await;
        failures.extend(machines.failures.iter().cloned());
        Ok(failures)
    }

    async fn history(&self, group: &NodeGroup, since: Timestamp) -> ApiResult<Failures> {
        let logged = self.long_log.failures(&self.api, &group.id, since).await;
        Ok([self.failures(group, since).await?, logged].concat())
    }

    async fn prices(&self, market: CapacityType, wanted: &Wanted) -> ApiResult<Quotes> {
        let of_sets = self.sets.lock().values().map(|seen| seen.location.clone()).min();
        let of_zones = || Some(wanted.zones.first()?.as_ref().split('-').next()?.to_owned());
        let location = of_sets.or_else(|| variable("LOCATION")).or_else(of_zones);
        let location = location.ok_or_else(|| not_yet(prices::ACTION, CallOutcome::Failed))?;
        self.prices.quotes(&self.api, &location, market).await
    }

    async fn availability(&self, group: &NodeGroup) -> ApiResult<Option<f64>> {
        let Some(seen) = self.seen(&group.id) else { return Ok(None) };
        availability::score(&self.api, &seen.location, group).await
    }
}

/// A call that was not made.
fn not_yet(action: &'static str, outcome: CallOutcome) -> ApiError {
    ApiError { action, outcome, message: "the scale set has not been read as it is now".into() }
}
