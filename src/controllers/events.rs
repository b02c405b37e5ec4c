//! Creates Kubernetes Events. Those that come while the API server is slow are dropped.

use std::sync::Arc;

use jiff::Timestamp;
use spot_expander_core::engine::{EngineEvent, Throttle};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::kube::Cluster;
use crate::store::Store;

pub async fn run(cluster: Cluster, store: Arc<Store>, mut events: Receiver<EngineEvent>) {
    let mut throttle = Throttle::default();
    loop {
        let event = match events.recv().await {
            Ok(event) => event,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let now = Timestamp::now();
        if let Some(permit) = store.permit()
            && let Some(kind) = event.kube_event().filter(|kind| throttle.admits(kind, now))
        {
            cluster.writer(permit).announce(&kind, &event, now).await;
        }
    }
}
