//! Does the reads and launches of hand-over's search.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{OptionFuture, join_all};
use futures::stream::FuturesUnordered;
use spot_expander_core::engine::Engine;
use spot_expander_core::handover::Action;
use spot_expander_core::model::{CallOutcome, GroupId, LaunchAnswer};
use spot_expander_core::state::LaunchPermit;
use tokio::time::{sleep, timeout};

use super::autoscaler::read_status;
use super::poller::Poller;
use crate::kube::Cluster;

/// A launch that waited longer for the disk would rest on reads that are no longer fresh.
const SAVE_TIMEOUT: Duration = Duration::from_secs(2);
/// Between asking for the answer to one launch, if the cloud says at once that it has none.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub async fn run(poller: Arc<Poller>, cluster: Option<Cluster>) {
    let mut running = FuturesUnordered::new();
    loop {
        let actions = poller.store.update(Engine::take_actions).into_iter();
        running.extend(actions.map(|action| perform(action, &poller, cluster.as_ref())));
        tokio::select! {
            () = poller.store.actions_due.notified() => {}
            Some(()) = running.next() => {}
        }
    }
}

async fn perform(action: Action, poller: &Poller, cluster: Option<&Cluster>) {
    let store = &poller.store;
    match action {
        Action::Read(groups) => {
            let succeeded = read(poller, cluster, &groups).await;
            store.update_search(|engine, now| engine.search_read(succeeded, now));
        }
        Action::Launch(permits)
            if matches!(timeout(SAVE_TIMEOUT, store.save()).await, Ok(Ok(()))) =>
        {
            join_all(permits.into_iter().map(|permit| launch(permit, poller))).await;
        }
        Action::Launch(permits) => {
            store.update_search(|engine, now| engine.launches_unsaved(permits, now));
        }
    }
}

/// Reads what a launch rests on, and returns whether the groups could be read.
pub async fn read(poller: &Poller, cluster: Option<&Cluster>, groups: &[GroupId]) -> bool {
    let status = OptionFuture::from(cluster.map(|cluster| read_status(cluster, &poller.store)));
    tokio::join!(poller.read_groups(groups), status).0.is_ok()
}

async fn launch(permit: LaunchPermit, Poller { cloud, store, limiter, .. }: &Poller) {
    // Asking again after a stop buys nothing more, and tells whether a machine came.
    let (mut unanswered, writes) = (Some(permit), store.permit());
    while let Some(permit) = unanswered {
        let pause = sleep(ASK_AGAIN_AFTER);
        let answer = match writes.and_then(|writes| cloud.launcher(writes)) {
            Some(launcher) => {
                limiter.heed(launcher.launch(&permit).await).map_err(|error| error.outcome)
            }
            None => Err(CallOutcome::Refused),
        };
        if matches!(answer, Ok(LaunchAnswer::NotKnownYet) | Err(CallOutcome::Failed)) {
            pause.await;
        }
        unanswered = store.update_search(|engine, now| engine.launch_answered(permit, answer, now));
    }
}
