//! One [`Engine`], shared. Its lock is held for arithmetic only, never across I/O, so a reply
//! can't queue behind the cloud or the disk. What outlasts the process is in the state folder.

mod certificates;
mod file;
mod first_reads;
mod migration;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

pub use certificates::{CertificateSource, Certificates, crypto_provider};
pub use file::StateFile;
use first_reads::FirstReads;
use jiff::Timestamp;
use parking_lot::Mutex;
use spot_expander_core::engine::Engine;
use spot_expander_core::handover::{HandoverOutcome, Report};
use spot_expander_core::model::CapacityType;
use spot_expander_core::record::{EngineEvent, Journal};
use spot_expander_core::settings::{Settings, WritePermit};
use spot_expander_core::state::State;
use tokio::sync::{Notify, broadcast};
use tracing::{info, warn};

use crate::clock;
use crate::telemetry::{ApiHealth, Metrics};

pub struct Store {
    engine: Mutex<Engine>,
    /// Locked after the engine, if both are.
    pub journal: Mutex<Journal>,

    events: broadcast::Sender<EngineEvent>,
    /// `None` keeps everything in memory.
    file: Option<Arc<StateFile>>,
    /// What the file holds. The lock keeps saves in order.
    saved: tokio::sync::Mutex<Option<State>>,
    /// Something has happened that should not wait for the next regular save.
    pub save_now: Notify,
    /// Hand-over has a read or a launch to make.
    pub actions_due: Notify,
    /// One of those has ended, so a waiting call may have its reply.
    pub search_moved: Notify,
    pub first_reads: FirstReads,
    /// The markets whose prices have been read, or are not to be had soon.
    pub priced: Mutex<BTreeSet<CapacityType>>,
    pub health: Arc<ApiHealth>,
}

impl Store {
    pub fn new(file: Option<StateFile>, state: State, settings: Settings) -> Self {
        let first_reads = FirstReads::default();
        first_reads.done(state.groups().keys());
        Self {
            engine: Mutex::new(Engine::new(state, settings)),
            journal: Mutex::default(),

            events: broadcast::Sender::new(64),
            file: file.map(Arc::new),
            saved: tokio::sync::Mutex::default(),
            save_now: Notify::new(),
            actions_due: Notify::new(),
            search_moved: Notify::new(),
            first_reads,
            priced: Mutex::default(),
            health: Arc::default(),
        }
    }

    /// With no state file.
    pub fn in_memory() -> Arc<Self> {
        Arc::new(Self::new(None, State::default(), Settings::default()))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Engine) -> T) -> T {
        read(&self.engine.lock())
    }

    pub fn update<T>(&self, update: impl FnOnce(&mut Engine) -> T) -> T {
        self.update_with_journal(|engine, _| update(engine))
    }

    pub fn update_with_journal<T>(&self, update: impl FnOnce(&mut Engine, &mut Journal) -> T) -> T {
        let (mut engine, mut journal) = (self.engine.lock(), self.journal.lock());
        let result = update(&mut engine, &mut journal);
        let events = engine.take_events();
        for event in &events {
            engine.note_in(&mut journal, event, clock::now());
        }
        if engine.has_actions() {
            self.actions_due.notify_one();
        }
        drop((engine, journal));
        for event in events {
            self.report(event);
        }
        result
    }

    /// Reports the end of one of hand-over's actions, and lets its search go on.
    pub fn update_search<T>(&self, report: impl FnOnce(&mut Engine, Timestamp) -> T) -> T {
        let result = self.update(|engine| {
            let result = report(engine, clock::now());
            engine.search(clock::now());
            result
        });
        self.search_moved.notify_waiters();
        result
    }

    pub fn permit(&self) -> Option<WritePermit> {
        self.read(|engine| engine.settings().writes.permit())
    }

    pub fn subscribe(&self) -> broadcast::Receiver<EngineEvent> {
        self.events.subscribe()
    }

    /// When this succeeds, everything known before the call is on disk.
    pub async fn save(&self) -> io::Result<()> {
        let mut saved = self.saved.lock().await;
        let changed = |engine: &Engine| {
            (saved.as_ref() != Some(engine.state())).then(|| engine.state().clone())
        };
        let Some((file, state)) = self.file.clone().zip(self.read(changed)) else { return Ok(()) };
        let write = tokio::task::spawn_blocking(move || file.write(&state).map(|()| state));
        *saved = Some(write.await??);
        Ok(())
    }

    pub fn metrics(&self) -> &Metrics {
        &self.health.metrics
    }

    fn report(&self, event: EngineEvent) {
        if matches!(event, EngineEvent::Node { standby: true, .. }) {
            return;
        }
        self.metrics().count(&event);
        match &event {
            EngineEvent::Failed { group, failure, .. } => {
                self.save_now.notify_one();
                warn!(%group, class = %failure.diagnosis.class, failed_at = %failure.at, "{event}");
            }
            EngineEvent::Raised { after, .. } if after.agreed => {}
            EngineEvent::Lost { machine, .. } => info!(%machine, "{event}"),
            EngineEvent::BalancesMarkets { .. } => warn!("{event}"),
            // Its failure is logged.
            EngineEvent::Handover(Report {
                outcome: HandoverOutcome::NotLaunched { .. }, ..
            }) => {}
            EngineEvent::Handover(_) | EngineEvent::BackoffCleared(_) => {
                self.save_now.notify_one();
                info!("{event}");
            }
            _ => info!("{event}"),
        }
        self.events.send(event).ok();
    }
}
