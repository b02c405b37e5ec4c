//! Follows cluster-autoscaler's flags and its status.

use std::sync::Arc;
use std::time::Instant;

use spot_expander_core::engine::{Engine, Leadership};
use spot_expander_core::model::{CommandLine, PodName};
use spot_expander_core::state::CaBackoff;
use tokio::time::sleep;

use super::intervals;
use crate::kube::Cluster;
use crate::store::Store;
use crate::{clock, config};

/// `line` is from the first read.
pub async fn follow_pod(
    cluster: Cluster,
    store: Arc<Store>,
    pod: PodName,
    mut line: Option<CommandLine>,
) {
    let mut read_at = Instant::now();
    loop {
        let leader = async { cluster.lease_holder(line.as_ref()?.election()?).await }.await;
        let leadership = leader.map(|leader| {
            if leader == pod.name { Leadership::Leader } else { Leadership::Standby { leader } }
        });
        store.update(|engine| engine.leadership_read(leadership, clock::now()));
        sleep(intervals::AUTOSCALER_STATUS).await;
        if read_at.elapsed() >= intervals::AUTOSCALER_POD {
            (line, read_at) = (read_pod(&cluster, &store, &pod).await.or(line), Instant::now());
        }
    }
}

pub async fn follow_status(cluster: Cluster, store: Arc<Store>) {
    loop {
        read_status(&cluster, &store).await;
        sleep(intervals::AUTOSCALER_STATUS).await;
    }
}

/// The report measures our picks against those of its other expanders.
pub async fn follow_priorities(cluster: Cluster, store: Arc<Store>) {
    loop {
        if store.read(Engine::needs_priorities)
            && let Ok(text) = cluster.their_priorities().await
        {
            let priorities = config::priorities(&text.unwrap_or_default());
            // It passes every option on if it can't use them.
            store.update(|engine| engine.priorities_read(priorities.unwrap_or_default()));
        }
        sleep(intervals::AUTOSCALER_POD).await;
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
    let Some(mut status) = cluster.ca_status().await else { return };
    for (id, group) in &mut status.groups {
        let Some(CaBackoff { message, .. }) = &mut group.backoff else { continue };
        // What decides how far a failure reaches can come after the 500 characters that it keeps.
        let Some(beginning) = message.strip_suffix("<truncated>") else { continue };
        let held = store.read(|engine| engine.state().ca_status().of(id)?.backoff.clone());
        let whole = match held.filter(|held| held.message.starts_with(beginning)) {
            Some(held) => Some(held.message),
            None => cluster.whole_error(id, beginning).await,
        };
        *message = whole.unwrap_or(message.clone());
    }
    store.update(|engine| engine.ca_status_read(status, clock::now()));
}
