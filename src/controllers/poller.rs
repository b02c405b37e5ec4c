//! The reads of the cloud that the loops share.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use spot_expander_core::model::{CallOutcome, CapacityType, GroupId, NodeGroup, TimestampExt};

use super::prices::PriceReader;
use super::rate_limiter::RateLimiter;
use crate::clock;
use crate::cloud::{Cloud, naming};
use crate::store::Store;
use crate::telemetry::ApiResult;
use crate::timeouts;

const FIRST_READS_AT_ONCE: usize = 8;

pub struct Poller {
    pub(super) cloud: Arc<dyn Cloud>,
    pub(super) store: Arc<Store>,
    pub(super) limiter: RateLimiter,

    prices: [PriceReader; 2],
}

impl Poller {
    pub fn new(cloud: Arc<dyn Cloud>, store: Arc<Store>) -> Self {
        let prices = [CapacityType::Spot, CapacityType::OnDemand].map(PriceReader::new);
        Self { cloud, store, limiter: RateLimiter::default(), prices }
    }

    /// The groups that the spec selects, and those that cluster-autoscaler has named.
    pub(super) async fn discover(&self) -> ApiResult<()> {
        let began = clock::now();
        let tagged = self.record(self.cloud.discover().await, began);
        let (known, named): (BTreeSet<_>, Vec<_>) = self.store.read(|engine| {
            let state = engine.state();
            (state.groups().keys().cloned().collect(), state.ca_status().ids().cloned().collect())
        });
        let offered = self.store.first_reads.offered(|id| known.contains(id));
        let others: BTreeSet<_> = known.into_iter().chain(named).chain(offered).collect();
        match tagged {
            Ok(tagged) => {
                self.read_groups(&others.difference(&tagged).cloned().collect::<Vec<_>>()).await?;
            }
            Err(error) => {
                let outcome = self.heed_absence(&Vec::from_iter(others), Err(error));
                self.infer();
                return outcome;
            }
        }
        self.store.metrics().read("groups", began);
        Ok(())
    }

    /// A part that can't be read leaves the others alone. Those left to the cluster are read too.
    pub(super) async fn read_groups(&self, ids: &[GroupId]) -> ApiResult<()> {
        let mut outcome = Ok(());
        for part in self.cloud.parts(ids).iter().filter(|part| !part.is_empty()) {
            let began = clock::now();
            let found = self.record(self.cloud.describe(part).await, began);
            outcome = self.heed_absence(part, found).and(outcome);
        }
        self.infer();
        outcome
    }

    /// Leaves to the cluster those that the cloud lacks, or has never let us read. A passing error
    /// does not, as the Nodes know much less.
    fn heed_absence(&self, ids: &[GroupId], found: ApiResult<BTreeSet<GroupId>>) -> ApiResult<()> {
        self.store.update(|engine| {
            let is_absent = |id: &&GroupId| match &found {
                Ok(found) => !found.contains(id),
                Err(error) => {
                    let tracked = engine.state().groups().get(id);
                    matches!(error.outcome, CallOutcome::Denied | CallOutcome::Refused)
                        && tracked.is_none()
                }
            };
            engine.not_described(&ids.iter().filter(is_absent).cloned().collect::<Vec<_>>());
        });
        found.map(drop)
    }

    fn infer(&self) {
        self.store.update(|engine| {
            let provider = engine.state().autoscaler().provider;
            engine.infer_groups(&|name| naming::machine(provider, name), clock::now());
        });
    }

    fn record(
        &self,
        read: ApiResult<Vec<NodeGroup>>,
        began: Timestamp,
    ) -> ApiResult<BTreeSet<GroupId>> {
        let groups = self.limiter.heed(read)?;
        let ids = groups.iter().map(|group| group.id.clone()).collect();
        self.store.update(|engine| engine.groups_read(groups, began, clock::now()));
        Ok(ids)
    }

    /// A price list that is slow goes on loading in the background.
    pub(super) async fn first_read(self: &Arc<Self>, ids: &[GroupId]) {
        let prices = tokio::time::timeout(
            timeouts::FIRST_PRICES,
            tokio::spawn(Arc::clone(self).read_prices()),
        );
        let ((), _) = tokio::join!(self.read_histories(ids), prices);
    }

    /// A burst that stops at the first error. One read goes ahead alone, so that a missing
    /// permission costs one call.
    pub(super) async fn read_histories(&self, ids: &[GroupId]) {
        let Some((first, rest)) = ids.split_first() else { return };
        if self.read_failures(first).await.is_ok() {
            let reads = stream::iter(rest).map(Ok);
            reads
                .try_for_each_concurrent(FIRST_READS_AT_ONCE, |id| self.read_failures(id))
                .await
                .ok();
        }
    }

    pub(super) async fn read_failures(&self, id: &GroupId) -> ApiResult<()> {
        let began = clock::now();
        let engine = self.store.read(|engine| {
            let tracked = engine.state().groups().get(id).filter(|_| !engine.infers(id))?;
            Some((Arc::clone(&tracked.group), engine.settings().history()))
        });
        let Some((group, history)) = engine else { return Ok(()) };
        let read = self.limiter.heed(self.cloud.failures(&group, began.minus(history)).await);
        let interruptions = self.cloud.take_interruptions(id);
        self.store.update(|engine| {
            engine.interruptions_read(id, &interruptions, clock::now());
            engine.failures_read(id, read.as_ref().ok().cloned(), clock::now());
        });

        read.map(|_| self.store.metrics().read("failures", began))
    }

    pub(super) async fn read_prices(self: Arc<Self>) {
        join_all(self.prices.iter().map(|reader| reader.read_if_due(&*self.cloud, &self.store)))
            .await;
    }
}
