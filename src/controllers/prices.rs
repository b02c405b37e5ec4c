//! Keeps one market's prices fresh.

use std::time::{Duration, Instant};

use spot_expander_core::model::{CallOutcome, CapacityType};
use tokio::sync::Mutex;

use super::intervals;
use crate::clock;
use crate::cloud::{Cloud, Product, Wanted};
use crate::store::Store;

pub struct PriceReader {
    market: CapacityType,
    /// Held during a read, so that a second caller waits for it instead of repeating it.
    last: Mutex<Option<Read>>,
}

struct Read {
    due: Instant,
    /// What was asked for or came back; anything else is worth an early read.
    covered: Wanted,
    retry: Option<Duration>,
}

impl PriceReader {
    pub fn new(market: CapacityType) -> Self {
        Self { market, last: Mutex::default() }
    }

    pub async fn read_if_due(&self, cloud: &dyn Cloud, store: &Store) {
        let mut last = self.last.lock().await;
        // Both markets of every type, since each stands in for the other where one is missing.
        let mut wanted =
            store.read(|engine| Wanted::of(engine.state().groups().values().map(|it| &*it.group)));
        let can_wait = |Read { due, covered, retry }: &Read| {
            let is_covered = wanted.products.is_subset(&covered.products)
                && wanted.zones.is_subset(&covered.zones);
            Instant::now() < *due && (retry.is_some() || is_covered)
        };
        if wanted.products.is_empty() || last.as_ref().is_some_and(can_wait) {
            return;
        }
        let interval = match self.market {
            CapacityType::Spot => store.read(|engine| engine.settings().polling.spot_prices),
            CapacityType::OnDemand => intervals::ON_DEMAND_PRICES,
        };
        let retry = match cloud.prices(self.market, &wanted).await {
            Ok(quotes) => {
                let now = clock::now();
                wanted.products.extend(quotes.iter().map(|(key, _)| Product {
                    os: key.os,
                    instance_type: key.instance_type.clone(),
                }));
                store.update(|engine| engine.prices_read(quotes, now));
                let spot = self.market == CapacityType::Spot;
                store.metrics().read(if spot { "spot-prices" } else { "on-demand-prices" }, now);
                None
            }
            Err(error) if error.outcome == CallOutcome::Denied => {
                Some(intervals::LONGEST_PRICE_RETRY.min(interval))
            }
            Err(_) => {
                let previous = last.as_ref().and_then(|last| last.retry);
                Some(previous.map_or(intervals::RETRY, |retry| {
                    (retry * 2).min(intervals::LONGEST_PRICE_RETRY)
                }))
            }
        };
        if retry.is_none_or(|retry| retry >= intervals::LONGEST_PRICE_RETRY.min(interval)) {
            store.priced.lock().insert(self.market);
        }
        *last =
            Some(Read { due: Instant::now() + retry.unwrap_or(interval), covered: wanted, retry });
    }
}
