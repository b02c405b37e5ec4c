//! Enters the fleet's costs as time passes, and keeps the ledger and the record in step with the
//! cluster's copies.

use std::sync::Arc;
use std::time::Instant;

use spot_expander_core::engine::Engine;
use spot_expander_core::model::CallOutcome;
use spot_expander_core::record::{EngineEvent, Occasion, SharedLedger};
use spot_expander_core::settings::WritePermit;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::intervals;
use crate::clock;
use crate::kube::{Cluster, SharedMap};
use crate::store::Store;
use crate::telemetry::ApiResult;

/// Whether the cluster has our content, or else why its own can't be used.
type Shared = ApiResult<Result<bool, String>>;

pub async fn account(store: Arc<Store>) {
    let began = Instant::now();
    loop {
        let interval = store.update(|engine| {
            engine.account(clock::now());
            engine.settings().polling.groups
        });
        sleep(interval.min(if began.elapsed() < intervals::LEDGER {
            intervals::LEDGER_SOON
        } else {
            intervals::LEDGER
        }))
        .await;
    }
}

pub struct LedgerKeeper {
    cluster: Cluster,
    store: Arc<Store>,
    /// Keeps our writes in order.
    turn: Mutex<()>,
}

impl LedgerKeeper {
    pub fn new(cluster: Cluster, store: Arc<Store>) -> Self {
        Self { cluster, store, turn: Mutex::default() }
    }

    /// At once after a fallback, which nothing else would remember.
    pub async fn run(self: Arc<Self>) {
        let (mut events, began) = (self.store.subscribe(), Instant::now());
        loop {
            let settled =
                self.share(Occasion::Regular).await && began.elapsed() >= intervals::LEDGER;
            let fell_back =
                async { while !matches!(events.recv().await, Ok(EngineEvent::FellBack { .. })) {} };
            timeout(if settled { intervals::LEDGER } else { intervals::LEDGER_SOON }, fell_back)
                .await
                .ok();
        }
    }

    /// Returns false if another process wrote first.
    pub async fn share(&self, occasion: Occasion) -> bool {
        let _turn = self.turn.lock().await;
        let (ledger, record) =
            tokio::join!(self.share_ledger(), Box::pin(self.share_record(occasion)));
        let ledger = self.judge("ledger", ledger, "reports and fallbacks");
        self.judge("record", record, "incidents and the pools' records") && ledger
    }

    fn judge(&self, part: &'static str, shared: Shared, at_stake: &str) -> bool {
        let lost_race = matches!(shared, Ok(Ok(false)));
        let mistake = match shared {
            Ok(content) => content.err(),
            Err(error) => (error.outcome == CallOutcome::Denied).then(|| {
                format!("our role may not store the {part}, so {at_stake} end with this pod: run `generate` again, or apply deploy/ledger/rbac.yaml")
            }),
        };
        self.store.health.configured(part, mistake);
        !lost_race
    }

    async fn share_ledger(&self) -> Shared {
        let stored = self.cluster.stored(SharedMap::LEDGER).await?;
        let theirs: SharedLedger = match stored.content() {
            Ok(theirs) => theirs,
            Err(unreadable) => return Ok(Err(unreadable)),
        };
        let ours = self.store.update(|engine| engine.share_ledger(theirs.clone()));
        let writer = self.cluster.writer(WritePermit::LEDGER);
        let is_stored = ours == theirs || writer.store(&ours, stored).await?;
        if is_stored {
            self.store.update(Engine::ledger_stored);
        }
        Ok(Ok(is_stored))
    }

    async fn share_record(&self, occasion: Occasion) -> Shared {
        let stored = self.cluster.stored(SharedMap::RECORD).await?;
        let ours = stored.content().map(|theirs| {
            self.store.update_with_journal(|engine, journal| {
                engine.share_record(&theirs, journal, occasion, clock::now())
            })
        });
        match ours {
            Ok(Some(ours)) => {
                self.cluster.writer(WritePermit::LEDGER).store(&ours, stored).await.map(Ok)
            }
            unchanged => Ok(unchanged.map(|_| true)),
        }
    }
}
