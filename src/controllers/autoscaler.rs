//! Follows cluster-autoscaler's flags and its status.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use spot_expander_core::model::{CommandLine, PodName};
use tokio::time::sleep;

use crate::kube::Cluster;
use crate::store::Store;

const READ_POD_EVERY: Duration = Duration::from_mins(1);
/// Twice in each of its loops.
const READ_STATUS_EVERY: Duration = Duration::from_secs(5);

pub async fn follow_pod(cluster: Cluster, store: Arc<Store>, pod: PodName) {
    loop {
        sleep(READ_POD_EVERY).await;
        read_pod(&cluster, &store, &pod).await;
    }
}

pub async fn follow_status(cluster: Cluster, store: Arc<Store>) {
    loop {
        read_status(&cluster, &store).await;
        sleep(READ_STATUS_EVERY).await;
    }
}

pub async fn read_pod(cluster: &Cluster, store: &Store, pod: &PodName) -> Option<CommandLine> {
    cluster
        .read_autoscaler(pod)
        .await
        .inspect(|line| store.update(|engine| engine.autoscaler_read(line)))
}

/// While it can't be read, what it last said stands.
pub async fn read_status(cluster: &Cluster, store: &Store) {
    if let Some(status) = cluster.ca_status().await {
        store.update(|engine| engine.ca_status_read(status, Timestamp::now()));
    }
}
