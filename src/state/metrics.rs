//! Prometheus metrics. Every label value is a literal from this crate, so no input can add series.

use std::fmt;

use jiff::Timestamp;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

use super::{Knowledge, Notice};
use crate::{model::Market, policy::Verdict};

type By<const LABELS: usize, M> = Family<[(&'static str, &'static str); LABELS], M>;

pub struct Metrics {
    registry: Registry,
    requests: By<1, Counter>,
    pub request_seconds: Histogram,
    undecodable: By<1, Counter>,
    picks: By<1, Counter>,
    holds: By<1, Counter>,
    handovers: By<1, Counter>,
    raised_nodes: Gauge,
    lingering_nodes: Gauge,
    failures: By<1, Counter>,
    backoffs: By<1, Gauge>,
    groups: Gauge,
    calls: By<2, Counter>,
    permissions_missing: By<1, Gauge>,
    last_read: By<1, Gauge>,
    pub state_saved: Gauge,
    pub certificate_expiry: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("spot_expander");
        let request_seconds = Histogram::new([0.005, 0.025, 0.1, 0.5, 1.0, 2.0, 5.0]);
        let r = &mut registry;
        r.register(
            "request_duration_seconds",
            "Time to read and answer a request",
            request_seconds.clone(),
        );
        Self {
            request_seconds,
            requests: add(r, "requests", "Requests from cluster-autoscaler"),
            undecodable: add(r, "undecodable", "Pods and nodes in requests that could not be read"),
            picks: add(r, "picks", "Replies, by how the best option buys its nodes"),
            holds: add(r, "holds", "Empty replies"),
            handovers: add(r, "handovers", "What came of failed raises"),
            raised_nodes: add(
                r,
                "handover_nodes_last_hour",
                "Nodes that we added in the last hour",
            ),
            lingering_nodes: add(
                r,
                "handover_lingering_nodes",
                "Nodes of our failed raises that may yet launch",
            ),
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
            registry,
        }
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

    pub(super) fn count(&self, notice: &Notice) {
        match notice {
            Notice::Replied(decision) => {
                if let Some(best) = decision.best() {
                    let market = if best.is_spot() { Market::Spot } else { Market::OnDemand };
                    let purchase =
                        if best.verdict == Verdict::Unread { "unknown" } else { market.name() };
                    self.picks.get_or_create(&[("purchase", purchase)]).inc();
                }
                if let Some(hold) = decision.hold {
                    self.holds.get_or_create(&[("cause", hold.cause.name())]).inc();
                }
            }
            Notice::Failed { failure, .. } => {
                self.failures.get_or_create(&[("class", failure.diagnosis.class.name())]).inc();
            }
            Notice::Handover { outcome, .. } => {
                self.handovers.get_or_create(&[("outcome", outcome.name())]).inc();
            }
            Notice::BackoffEnded(_) | Notice::RaiseCancelled | Notice::RuleInForce(_) => {}
        }
    }

    /// Sets the gauges that follow from the facts.
    pub fn refresh(&self, known: &Knowledge, now: Timestamp) {
        let gauge = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        self.groups.set(gauge(known.facts.fleet.len()));
        self.raised_nodes.set(known.facts.raises.nodes_this_hour(now).into());
        self.lingering_nodes.set(known.facts.lingering_nodes().into());
        for &class in known.settings.backoff.keys() {
            let label = [("class", class.name())];
            let in_force = known
                .facts
                .backoffs
                .iter()
                .filter(|(_, one)| one.class == class && now < one.until);
            self.backoffs.get_or_create(&label).set(gauge(in_force.count()));
            // A counter that is born at 1 shows no increase.
            self.failures.get_or_create(&label).inc_by(0);
        }
    }

    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry)?;
        Ok(page)
    }
}
