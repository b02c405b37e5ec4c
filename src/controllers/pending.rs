//! Tells the engine which pods wait for a node.

use std::sync::Arc;

use futures::StreamExt;

use crate::clock;
use crate::kube::Cluster;
use crate::store::Store;

pub async fn run(cluster: Cluster, store: Arc<Store>) {
    let mut events = std::pin::pin!(cluster.watch_pending());
    while let Some(event) = events.next().await {
        store.update(|engine| engine.pods_read(event, clock::now()));
    }
}
