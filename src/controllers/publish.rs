//! Keeps the priority expander's config map in step with the state.

use std::sync::Arc;
use std::time::Instant;

use spot_expander_core::pick::priorities::{Order, Tiers};
use tracing::{error, info};

use super::intervals;
use crate::clock;
use crate::config;
use crate::kube::{Cluster, PriorityConfigMap};
use crate::store::Store;

const FOREIGN: &str = "someone else wrote cluster-autoscaler-priority-expander, so it is left alone: \
    stop whatever manages it, and add --take-over";

pub struct Publisher {
    pub cluster: Cluster,
    pub store: Arc<Store>,
    pub take_over: bool,
    pub keep_tiers: bool,
}

struct Published {
    order: Order,
    at: Instant,
}

impl Publisher {
    pub async fn run(self) {
        let (mut last, mut last_mistake, began) = (None, None, Instant::now());
        loop {
            tokio::time::sleep(intervals::PUBLISH).await;
            if last.is_none() && began.elapsed() < intervals::FIRST_PRIORITIES && self.is_learning()
            {
                continue;
            }
            let Some(found) = self.cluster.priorities().await else { continue };
            let mistake = self.update(&found, &mut last).await.err();
            if let Some(mistake) = mistake.as_ref().filter(|_| mistake != last_mistake) {
                error!("{mistake}");
            }
            self.store.health.configured("priorities", mistake.clone());
            last_mistake = mistake;
        }
    }

    /// What an earlier process published is better than our guesses.
    fn is_learning(&self) -> bool {
        let awaits_prices = self.store.priced.lock().len() < 2;
        self.store.read(|engine| {
            let order = Order::new(engine.picker(clock::now()), &Tiers::default());
            order.has_guesses() && awaits_prices || !engine.state().knows_nodes()
        })
    }

    async fn update(
        &self,
        found: &PriorityConfigMap,
        last: &mut Option<Published>,
    ) -> Result<(), String> {
        if found.is_foreign() && self.store.permit().is_some() {
            self.store.update(|engine| engine.published_last([].into()));
        }
        let writer = self.store.permit().map(|permit| self.cluster.writer(permit));
        let observing = writer.is_none();
        if found.is_foreign() && !self.take_over && !observing {
            return Err(FOREIGN.into());
        }
        let original = found.original().filter(|_| self.keep_tiers);
        let theirs = original.map(config::priorities).transpose();
        let theirs = theirs
            .map_err(|cause| format!("--keep-tiers can't read the original priorities: {cause}"))?
            .unwrap_or_default();
        let due = self.store.read(|engine| {
            let (state, settings) = (engine.state(), engine.settings());
            let order = Order::new(engine.picker(clock::now()), &theirs);
            let due = last.as_ref().is_none_or(|last| match found.priorities() {
                _ if observing => order.supersedes(&last.order, last.at.elapsed(), settings),
                Some(_) if found.is_foreign() => last.at.elapsed() >= intervals::RETAKE_PRIORITIES,
                there => {
                    there != Some(&last.order.render())
                        || order.supersedes(&last.order, last.at.elapsed(), settings)
                }
            });
            (due && state.groups().values().any(|tracked| tracked.first_read_at().is_some()))
                .then_some(order)
        });
        let Some(order) = due else { return Ok(()) };
        let text = order.render();
        let best = order.best().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
        match writer {
            None => info!(priorities = text, "would have published priorities, with {best} first"),
            Some(writer) if found.is_foreign() || found.priorities() != Some(&text) => {
                let Some(()) = writer.publish(found, &text).await else { return Ok(()) };
                info!("published priorities, with {best} first");
            }
            Some(_) => {}
        }
        self.store.update(|engine| engine.published_last(order.excluded()));
        *last = Some(Published { order, at: Instant::now() });
        Ok(())
    }
}
