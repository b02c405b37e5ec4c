//! Carries hand-overs out, one at a time.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::timeout;

use super::Poller;
use crate::{cluster::Cluster, model::GroupId, policy::handover::Raise};

/// Looks only at memory, so it can be frequent.
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// Each try also lists pods, which an outage of the cloud must not turn into a flood.
const AFTER_FAILED_READ: Duration = Duration::from_secs(4);
const SAVE_TIMEOUT: Duration = Duration::from_secs(5);

impl Poller {
    pub async fn keep_handing_over(self: Arc<Self>, cluster: Option<Cluster>) {
        loop {
            match self.store.read(|known| known.handover_due(Timestamp::now())) {
                Some(groups) => {
                    self.hand_over(&groups, cluster.as_ref()).await;
                    self.pace.pause(self.cloud.round()).await;
                }
                None => tokio::time::sleep(CHECK_EVERY).await,
            }
        }
    }

    async fn hand_over(&self, groups: &[GroupId], cluster: Option<&Cluster>) -> Option<()> {
        let raiser = self.cloud.raiser()?;
        let pending = match cluster {
            Some(cluster) => cluster.pending_pods().await,
            None => None,
        };
        if self.read_groups(groups).await.is_err() {
            tokio::time::sleep(AFTER_FAILED_READ).await;
            return None;
        }
        let intent = self.store.update(|known| known.intend(pending.as_ref(), Timestamp::now()))?;
        if !matches!(timeout(SAVE_TIMEOUT, self.store.save()).await, Ok(Ok(()))) {
            self.store.update(|known| known.not_saved(intent));
            return None;
        }
        self.store
            .update(|known| known.facts.commit(&intent.raise, Timestamp::now()))
            .then_some(())?;
        let Raise { group, from, to, .. } = &intent.raise;
        let result = self.pace.heed(raiser.raise(group, *from, *to).await);
        self.store.update(|known| known.written(intent, result.map_err(|error| error.outcome)));
        Some(())
    }
}
