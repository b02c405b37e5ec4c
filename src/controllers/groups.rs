//! Reads groups, their failures and their prices.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use spot_expander_core::engine::Engine;
use spot_expander_core::model::GroupId;
use tokio::time::sleep;

use super::{Poller, availability, intervals, reservations};
use crate::clock;
use crate::cloud::Cloud;

/// One call's worth on AWS. Any more are left to discovery.
const MAX_WATCHED: usize = 100;

/// Every group, slowly.
pub async fn discover(poller: Arc<Poller>) {
    let (mut longest, began) = (intervals::FIRST_DISCOVERY_RETRY, Instant::now());
    loop {
        let is_read = poller.discover().await.is_ok();
        // Cluster-autoscaler's status, which may be all that names them, can come after our first try.
        let has_groups = poller.store.read(|engine| !engine.state().groups().is_empty());
        if has_groups || is_read && began.elapsed() > intervals::AUTOSCALER_POD {
            longest = Duration::MAX;
        }
        if is_read {
            let unread = poller.store.read(Engine::failures_unread);
            poller.first_read(&unread).await;
            poller.store.first_reads.done(&unread);
        }
        let interval = poller.store.read(|engine| engine.settings().polling.groups);
        poller.limiter.pause(interval.min(longest)).await;
    }
}

/// The groups where something is happening, as often as the cloud allows.
pub async fn poll(poller: Arc<Poller>) {
    let store = &poller.store;
    loop {
        let watched = store.read(|engine| engine.watched(clock::now()));
        let watched: Vec<_> = watched.into_iter().take(MAX_WATCHED).collect();
        poller.read_groups(&watched).await.ok();
        let due = store.update(|engine| engine.failures_due(clock::now()));
        join_all(due.iter().map(|id| poller.read_failures(id))).await;
        store.update(|engine| engine.review(clock::now()));
        poller.limiter.pause(poller.cloud.round()).await;
    }
}

/// Groups that a request is waiting for, at once.
pub async fn read_requested(poller: Arc<Poller>) {
    let store = &poller.store;
    loop {
        let requested = store.first_reads.unread().await;
        let mut unknown = requested.clone();
        store.read(|engine| unknown.retain(|id| engine.state().group(id).is_none()));
        if poller.read_groups(&unknown).await.is_ok() {
            let mut unread = store.read(Engine::failures_unread);
            unread.retain(|id| requested.contains(id));
            poller.first_read(&unread).await;
        }
        store.first_reads.done(&requested);
    }
}

pub async fn price(poller: Arc<Poller>) {
    loop {
        Arc::clone(&poller).read_prices().await;
        sleep(intervals::LOCAL).await;
    }
}

/// What can't be polled for.
pub async fn watch(cloud: Arc<dyn Cloud>) {
    loop {
        cloud.watch().await;
        sleep(intervals::WATCH_RETRY).await;
    }
}

/// Makes each kind of read once, for the discovered groups and these.
pub async fn read_once(poller: Arc<Poller>, named: &[GroupId]) {
    poller.discover().await.ok();
    poller.read_groups(named).await.ok();
    poller.read_histories(&poller.store.read(Engine::failures_unread)).await;
    reservations::read(&poller).await;
    availability::ask_next(&poller, &mut HashMap::new()).await;
    poller.read_prices().await;
}
