//! Carries hand-overs out, one at a time.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::timeout;

use super::Poller;
use crate::{cluster::Cluster, model::GroupId};

/// Looks only at memory, so it can be frequent.
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// After anything that called the cloud.
const REST: Duration = Duration::from_secs(1);
const SAVE_TIMEOUT: Duration = Duration::from_secs(5);

impl Poller {
    pub async fn keep_handing_over(self: Arc<Self>, cluster: Option<Cluster>) {
        loop {
            match self.store.read(|known| known.handover_due(Timestamp::now())) {
                Some(groups) => {
                    self.hand_over(&groups, cluster.as_ref()).await;
                    self.pace.pause(REST).await;
                }
                None => tokio::time::sleep(CHECK_EVERY).await,
            }
        }
    }

    async fn hand_over(&self, groups: &[GroupId], cluster: Option<&Cluster>) -> Option<()> {
        let pending = match cluster {
            Some(cluster) => cluster.pending_pods().await,
            None => None,
        };
        self.read_groups(groups).await.ok()?;
        let intent = self.store.update(|known| known.intend(pending.as_ref(), Timestamp::now()))?;
        if !matches!(timeout(SAVE_TIMEOUT, self.store.save()).await, Ok(Ok(()))) {
            self.store.update(|known| known.not_saved(intent));
            return None;
        }
        self.store
            .update(|known| known.facts.commit(&intent.raise, Timestamp::now()))
            .then_some(())?;
        let result = self.pace.heed(self.cloud.raise(&intent.raise.group, intent.raise.to).await);
        self.store.update(|known| known.written(intent, result.map_err(|error| error.outcome)));
        Some(())
    }
}
