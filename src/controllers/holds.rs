//! Keeps hand-over's holds in step with the copy in the cluster.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use spot_expander_core::engine::EngineEvent;
use spot_expander_core::handover::SharedHolds;
use spot_expander_core::model::CallOutcome;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::info;

use crate::kube::{Cluster, SharedMap};
use crate::store::Store;

const SYNC_EVERY: Duration = Duration::from_secs(2);

pub struct Holds {
    pub cluster: Cluster,
    store: Arc<Store>,
    /// Whether our role was last found to lack the config map. The lock keeps our writes in order.
    denied: Mutex<bool>,
}

impl Holds {
    pub fn new(cluster: Cluster, store: Arc<Store>) -> Self {
        Self { cluster, store, denied: Mutex::default() }
    }

    /// At once after a reply, so that the other replica soon knows who is being asked.
    pub async fn run(self: Arc<Self>) {
        let mut events = self.store.subscribe();
        loop {
            let replied =
                async { while !matches!(events.recv().await, Ok(EngineEvent::Replied(_))) {} };
            let pause = if *self.denied.lock().await { SYNC_EVERY * 30 } else { SYNC_EVERY };
            timeout(pause, replied).await.ok();
            self.sync().await;
        }
    }

    /// Returns whether this process may raise: its holds are stored, or can't ever be.
    pub async fn sync(&self) -> bool {
        let enabled = self.store.read(|engine| engine.settings().handover.enabled);
        let Some(permit) = self.store.permit().filter(|_| enabled) else { return false };
        let mut denied = self.denied.lock().await;
        let stored = async {
            let stored = self.cluster.stored(SharedMap::HOLDS).await?;
            let theirs: SharedHolds = serde_json::from_str(&stored.json).unwrap_or_default();
            match self.store.update(|engine| engine.share_holds(theirs.clone(), Timestamp::now())) {
                Some(holds) if holds != theirs => {
                    self.cluster.writer(permit).store(&json!(holds), stored).await
                }
                holds => Ok(holds.is_some()),
            }
        };
        let stored = stored.await;
        let was_denied = std::mem::replace(
            &mut *denied,
            stored.as_ref().is_err_and(|error| error.outcome == CallOutcome::Denied),
        );
        if *denied && !was_denied {
            info!("our role may not store holds, so they end with this pod: see deploy/handover");
        }
        stored.unwrap_or(*denied)
    }
}
