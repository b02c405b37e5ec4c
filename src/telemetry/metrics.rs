//! Prometheus metrics. Every label value is a literal from this crate, a decay set's name, or
//! the id of a group.

mod family;
mod groups;
mod ledger;
mod nodes;

use std::fmt;
use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use spot_expander_core::engine::Engine;
use spot_expander_core::handover::{DeclineReason, HandoverOutcome, Report};
use spot_expander_core::model::{CapacityType, DrainReason};
use spot_expander_core::pick::fallback_premium;
use spot_expander_core::pick::{GroupHealth, HoldCause, Ranked};
use spot_expander_core::record::EngineEvent;
use spot_expander_core::state::Obstacle;
use strum::VariantNames;

use self::family::{By, add};
use self::groups::GroupMetrics;
use self::ledger::LedgerMetrics;
use self::nodes::NodeMetrics;

const REQUEST_BUCKETS: [f64; 7] = [0.005, 0.025, 0.1, 0.5, 1.0, 2.0, 5.0];
const FAILOVER_BUCKETS: [f64; 7] = [10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 1800.0];
const LAUNCH_BUCKETS: [f64; 7] = [1.0, 2.0, 3.0, 4.0, 6.0, 10.0, 20.0];

pub struct Metrics {
    registry: Registry,
    requests: By<1, Counter>,
    pub request_seconds: Histogram,
    undecodable: By<1, Counter>,
    picks: By<1, Counter>,
    holds: By<1, Counter>,
    handovers: By<1, Counter>,
    declines: By<1, Counter>,
    raised_nodes: Gauge,
    failures: By<1, Counter>,
    backoffs: By<1, Gauge>,
    backoff_ends: By<1, Gauge>,
    groups: Gauge,
    spot_groups: By<1, Gauge>,
    below_minimum: Gauge,
    scale_ups: By<1, Counter>,
    failover_seconds: Histogram,
    launch_seconds: Histogram,
    fallback_nodes: Gauge,
    fallback_cost: Gauge<f64, AtomicU64>,
    config_valid: By<1, Gauge>,
    calls: By<2, Counter>,
    permissions_missing: By<1, Gauge>,
    last_read: By<1, Gauge>,
    nodes: NodeMetrics,
    of_groups: GroupMetrics,
    ledger: LedgerMetrics,
    pub state_saved: Gauge,
    pub certificate_expiry: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("spot_expander");
        let mut histogram = |name, help, buckets: [f64; 7]| {
            let histogram = Histogram::new(buckets);
            registry.register(name, help, histogram.clone());
            histogram
        };
        let help = "Time to read and answer a request";
        let request_seconds = histogram("request_duration_seconds", help, REQUEST_BUCKETS);
        let help = "From the first try for some pods to the raise that launched";
        let failover_seconds = histogram("failover_duration_seconds", help, FAILOVER_BUCKETS);
        let help = "How long the cloud took to answer a launch of ours";
        let launch_seconds = histogram("handover_launch_duration_seconds", help, LAUNCH_BUCKETS);
        let r = &mut registry;
        let metrics = Self {
            request_seconds,
            failover_seconds,
            launch_seconds,
            backoff_ends: add(r, "backoff_end_timestamp_seconds", "When the last backoff ends"),
            spot_groups: add(r, "spot_groups", "Groups whose next node would be spot"),
            below_minimum: add(
                r,
                "spot_groups_below_minimum",
                "Spot groups with fewer machines than their minimum size",
            ),
            scale_ups: add(r, "scale_ups", "Raises by cluster-autoscaler"),
            fallback_nodes: add(r, "fallback_nodes", "On-demand nodes bought as spot failed"),
            fallback_cost: add(r, "fallback_extra_cost_per_hour", "What they cost over spot"),
            config_valid: add(
                r,
                "config_valid",
                "0 while a part of the configuration can't be used",
            ),
            requests: add(r, "requests", "Requests from cluster-autoscaler"),
            undecodable: add(r, "undecodable", "Pods and nodes in requests that could not be read"),
            picks: add(r, "picks", "Replies, by how the best option buys its nodes"),
            holds: add(r, "holds", "Empty replies"),
            declines: add(
                r,
                "handover_declines",
                "Why hand-over left a scale-up to cluster-autoscaler",
            ),
            handovers: add(r, "handovers", "What came of launches and withdrawals"),
            raised_nodes: add(r, "handover_nodes_last_hour", "Machines that we launched in it"),
            failures: add(r, "launch_failures", "Failed launches"),
            backoffs: add(r, "backoffs", "Scopes with a backoff in force"),
            groups: add(r, "groups", "Known node groups"),
            calls: add(r, "api_calls", "Calls to the cloud and the cluster"),
            permissions_missing: add(r, "permission_missing", "1 while an action is denied"),
            last_read: add(r, "last_read_timestamp_seconds", "The last complete read of a source"),
            state_saved: add(r, "state_saved", "0 while the state file can't be written"),
            certificate_expiry: add(
                r,
                "certificate_expiry_timestamp_seconds",
                "When the served certificate ends",
            ),
            nodes: NodeMetrics::new(r),
            of_groups: GroupMetrics::new(r),
            ledger: LedgerMetrics::new(r),
            registry,
        };
        // A counter that is born at 1 shows no increase.
        let requests = ["answered", "too-large", "malformed", "abandoned", "tls-failed"];
        for (counter, label, values) in [
            (&metrics.requests, "outcome", &requests[..]),
            (&metrics.picks, "purchase", &["spot", "on-demand", "unknown"]),
            (&metrics.scale_ups, "choice", &["our-pick", "other", "unasked"]),
            (&metrics.holds, "cause", HoldCause::VARIANTS),
            (&metrics.handovers, "outcome", HandoverOutcome::VARIANTS),
            (&metrics.declines, "reason", DeclineReason::VARIANTS),
            (&metrics.declines, "reason", Obstacle::VARIANTS),
        ] {
            for value in values {
                counter.get_or_create(&[(label, *value)]).inc_by(0);
            }
        }
        metrics
    }
}

impl Metrics {
    fn scale_up(&self, choice: &'static str) {
        self.scale_ups.get_or_create(&[("choice", choice)]).inc();
    }

    pub(super) fn config_valid(&self, part: &'static str, valid: bool) {
        self.config_valid.get_or_create(&[("part", part)]).set(valid.into());
    }

    pub fn eviction(&self, reason: DrainReason) {
        self.nodes.evictions.get_or_create(&[("reason", reason.into())]).inc();
    }

    pub fn request(&self, outcome: &'static str) {
        self.requests.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn undecodable(&self, kind: &'static str, count: u64) {
        self.undecodable.get_or_create(&[("kind", kind)]).inc_by(count);
    }

    pub fn read(&self, source: &'static str, at: Timestamp) {
        self.last_read.get_or_create(&[("source", source)]).set(at.as_second());
    }

    pub(super) fn call(&self, action: &'static str, outcome: &'static str) {
        self.calls.get_or_create(&[("action", action), ("outcome", outcome)]).inc();
    }

    pub(super) fn permission_missing(&self, action: &'static str, missing: bool) {
        self.permissions_missing.get_or_create(&[("action", action)]).set(missing.into());
    }

    pub fn count(&self, event: &EngineEvent) {
        match event {
            EngineEvent::Replied(decision) => {
                if let Some(best) = decision.best() {
                    let market =
                        if best.is_spot() { CapacityType::Spot } else { CapacityType::OnDemand };
                    let purchase =
                        if best.health == GroupHealth::Unread { "unknown" } else { market.into() };
                    self.picks.get_or_create(&[("purchase", purchase)]).inc();
                }
                if let Some(hold) = decision.hold {
                    self.holds.get_or_create(&[("cause", hold.cause.into())]).inc();
                }
            }
            EngineEvent::Failed { failure, .. } => {
                self.failures.get_or_create(&[("class", failure.diagnosis.class.into())]).inc();
            }
            EngineEvent::Handover(Report { outcome, .. }) => {
                self.handovers.get_or_create(&[("outcome", outcome.into())]).inc();
                outcome.latency().inspect(|took| self.launch_seconds.observe(took.as_secs_f64()));
                let reason = match outcome {
                    HandoverOutcome::Declined(reason) => reason.into(),
                    HandoverOutcome::RankingAlone(obstacle) => obstacle.into(),
                    _ => return,
                };
                self.declines.get_or_create(&[("reason", reason)]).inc();
            }
            EngineEvent::LostYoungNode(_) => drop(self.nodes.bursts.inc()),
            EngineEvent::Raised { after, .. } => {
                self.scale_up(if after.agreed { "our-pick" } else { "other" });
            }
            EngineEvent::RaisedUnasked(_) => self.scale_up("unasked"),
            EngineEvent::FailedOver { after, .. } | EngineEvent::HandedOver { after, .. } => {
                self.failover_seconds.observe(after.as_secs_f64());
            }
            _ => {}
        }
    }

    /// Sets the gauges that follow from the state.
    pub fn refresh(&self, engine: &Engine, now: Timestamp) {
        let gauge = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        self.nodes.refresh(engine.rebalance().map(|rebalance| &*rebalance.summary));
        self.of_groups.refresh(engine, now);
        self.ledger.refresh(engine.own_ledger());
        self.groups.set(gauge(engine.state().groups().len()));
        let groups = engine.state().groups().values().map(|tracked| &tracked.group);
        let below =
            groups.filter(|group| group.buys(CapacityType::Spot) && group.size.is_below_minimum());
        self.below_minimum.set(gauge(below.count()));
        self.raised_nodes.set(gauge(engine.state().launches().machines_this_hour()));
        self.fallback_nodes.set(gauge(engine.state().fallbacks().groups().len()));
        self.fallback_cost.set(fallback_premium(engine.state(), engine.picker(now).prices()));
        let ranking = engine.picker(now).rank_all();
        let state_of = |option: &Ranked| match option.health {
            GroupHealth::Healthy => "usable",
            GroupHealth::Unverified(_) | GroupHealth::Unread => "unverified",
            GroupHealth::Excluded(_) => "excluded",
        };
        for state in ["usable", "unverified", "excluded"] {
            let groups =
                ranking.iter().filter(|option| option.is_spot() && state_of(option) == state);
            self.spot_groups.get_or_create(&[("state", state)]).set(gauge(groups.count()));
        }
        for &class in engine.settings().backoff.keys() {
            let label = [("class", class.into())];
            let of_class =
                engine.state().backoffs().iter().filter(|(_, backoff)| backoff.class == class);
            let ends: Vec<_> =
                of_class.map(|(_, backoff)| backoff.until).filter(|until| now < *until).collect();
            self.backoffs.get_or_create(&label).set(gauge(ends.len()));
            self.backoff_ends
                .get_or_create(&label)
                .set(ends.into_iter().max().map_or(0, Timestamp::as_second));
            self.failures.get_or_create(&label).inc_by(0);
        }
    }

    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry)?;
        Ok(page)
    }
}
