//! Plans for the running nodes, round after round, and carries the plans out when it is our turn.

use std::sync::Arc;
use std::time::Duration;

use spot_expander_core::engine::Engine;
use spot_expander_core::model::{NodeMarks, counted};
use spot_expander_core::rebalance;
use spot_expander_core::rebalance::{GroupSnapshot, Peaks, Plan};
use spot_expander_core::settings::{Settings, WritePermit};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, info};

use super::intervals;
use crate::clock;
use crate::kube::{Cluster, ClusterCache, Freshness, LeaderLease, PlaceholderImage, Swept, Writer};
use crate::store::Store;
use crate::timeouts;

/// Planning for a large cluster takes at most one part in this many of a core.
const REST: u32 = 4;

pub struct Rebalancer {
    cluster: Cluster,
    store: Arc<Store>,
    lease: LeaderLease,
    peaks: Peaks,
    /// `None` until the curves have been read in this turn of ours.
    stored: Option<StoredPeaks>,
    /// The last plan had writes to make, as a dry run does where an earlier run left marks.
    has_work: bool,
    own_image: Option<OwnImage>,
    /// From when we were last live. In shadow every plan is a dry run, whose only writes undo our
    /// marks and placeholders, and a stop must not leave those behind.
    permit: Option<WritePermit>,
}

struct StoredPeaks {
    peaks: Peaks,
    /// Our last write, whether or not it succeeded.
    tried_at: Option<Instant>,
}

struct OwnImage {
    image: PlaceholderImage,
    read_at: Instant,
}

impl Rebalancer {
    pub fn new(cluster: Cluster, store: Arc<Store>) -> Self {
        let lease = LeaderLease::new();
        Self {
            cluster,
            store,
            lease,
            peaks: Peaks::new(),
            stored: None,
            has_work: false,
            own_image: None,
            permit: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            let (mut cache, mut pause) = (None, intervals::PLAN);
            while self.store.read(|engine| engine.settings().plans_nodes()) {
                let cache = cache.get_or_insert_with(|| ClusterCache::new(&self.cluster));
                pause = match cache.follow(pause).await {
                    Freshness::Unlisted => {
                        self.store.update(Engine::not_planned);
                        intervals::PLAN_AFTER_WRITE
                    }
                    freshness => self.round(cache, freshness).await,
                };
            }
            drop(cache);
            self.store.update(Engine::not_planned);
            self.tidy().await;
            sleep(intervals::PLAN).await;
        }
    }

    /// With everything off, whatever was left from when it was on is undone.
    async fn tidy(&mut self) -> Option<()> {
        self.permit = self.store.permit().or(self.permit);
        let (permit, plans) =
            (self.permit, self.store.read(|engine| engine.settings().plans_nodes()));
        let writer =
            self.cluster.writer(permit.filter(|_| !plans && self.cluster.nodes.any_marked())?);
        let until = self.lease.take(&writer).await?;
        let Swept { placeholders, nodes } =
            timeout_at(until, writer.sweep(NodeMarks::inert)).await.ok()??;
        if placeholders + nodes > 0 {
            let (placeholders, nodes) =
                (counted(placeholders, "placeholder"), counted(nodes, "node"));
            info!("drains and decay are off: deleted {placeholders}, and released {nodes}");
        }
        Some(())
    }

    /// Returns how long to wait for the next.
    async fn round(&mut self, cache: &mut ClusterCache, freshness: Freshness) -> Duration {
        let mut settings = self.store.read(|engine| engine.settings().clone());
        let image = self.placeholder_image(&settings).await;
        settings.rebalance.placeholder_image.clone_from(&image.name);
        self.permit = settings.writes.permit().or(self.permit);
        let writer = self.permit.map(|permit| self.cluster.writer(permit));
        let wants_turn = writer.is_some() && (settings.changes_nodes() || self.has_work);
        let turn = async { self.lease.take(writer.as_ref().filter(|_| wants_turn)?).await }.await;
        let has_curves = self.recall_peaks(turn.is_some(), &settings).await;

        let (began, now) = (Instant::now(), clock::now());
        let groups = self.store.read(|engine| GroupSnapshot::of(engine.picker(now)));
        let (inventory, peaks) = (&cache.inventory, has_curves.then_some(&self.peaks));
        let mut plan =
            block_in_place(|| rebalance::plan(inventory, &groups, peaks, &settings, now));
        let rest = began.elapsed() * (REST - 1);
        debug!(seconds = began.elapsed().as_secs_f64(), pods = inventory.pods.len(), "planned");
        if freshness == Freshness::Stale {
            plan = Plan { peaks: self.peaks.clone(), ..plan.for_notices() };
        }
        self.has_work = !plan.is_idle();
        self.peaks.clone_from(&plan.peaks);
        self.store.update(|engine| {
            engine.planned(plan.summary.clone(), wants_turn && turn.is_none(), now);
        });

        let Some(writer) = writer else { return rest.max(intervals::PLAN) };
        if turn.is_none() {
            plan = plan.for_standby();
        }
        let write = async {
            self.save_peaks(&writer, &plan, &settings).await;
            writer.carry_out(&plan, &image, &mut cache.inventory).await
        };
        let changed =
            timeout_at(turn.unwrap_or(began + timeouts::KUBE_CALL), write).await.unwrap_or(true);
        rest.max(if changed { intervals::PLAN_AFTER_WRITE } else { intervals::PLAN })
    }

    /// The configured one, or else our own. It has no name while that can't be read.
    async fn placeholder_image(&mut self, settings: &Settings) -> PlaceholderImage {
        if !settings.rebalance.placeholder_image.is_empty() || !settings.reserves() {
            return PlaceholderImage::named(&settings.rebalance.placeholder_image);
        }
        if self.own_image.as_ref().is_none_or(|own| {
            own.image.name.is_empty() && own.read_at.elapsed() >= intervals::OWN_IMAGE_RETRY
        }) {
            let image = self.cluster.own_image().await.unwrap_or_default();
            self.own_image = Some(OwnImage { image, read_at: Instant::now() });
        }
        self.own_image.as_ref().map(|own| own.image.clone()).unwrap_or_default()
    }

    /// Another process may have moved the curves while the turn was not ours.
    async fn recall_peaks(&mut self, our_turn: bool, settings: &Settings) -> bool {
        if !our_turn || settings.live_decay().next().is_none() {
            self.stored = None;
            return true;
        }
        if self.stored.is_none() {
            self.stored =
                self.cluster.peaks().await.map(|peaks| StoredPeaks { peaks, tried_at: None });
            self.peaks.extend(self.stored.iter().flat_map(|stored| stored.peaks.clone()));
        }
        self.stored.is_some()
    }

    async fn save_peaks(&mut self, writer: &Writer, plan: &Plan, settings: &Settings) {
        let Some(StoredPeaks { peaks: stored, tried_at }) = &mut self.stored else { return };
        let mut peaks = plan.peaks.clone();
        peaks.retain(|key, _| settings.live_decay().any(|set| set.key() == *key));
        let holding = plan.summary.floors.iter().any(|floor| !floor.held.is_empty());
        let first_holds = plan.patch.iter().any(|patch| patch.to.held && !patch.from.held);
        let every =
            if holding { intervals::SAVE_PEAKS_HOLDING } else { intervals::SAVE_PEAKS_IDLE };
        if peaks != *stored && (first_holds || tried_at.is_none_or(|at| at.elapsed() >= every)) {
            *tried_at = Some(Instant::now());
            if writer.save_peaks(&peaks).await.is_some() {
                *stored = peaks;
            }
        }
    }
}
