//! The gauges that the alerts for each group go by.

use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use spot_expander_core::engine::Engine;
use spot_expander_core::model::{CapacityType, TimestampExt};

use super::family::{add, group_label};

type ByGroup = Family<[(&'static str, String); 1], Gauge<f64, AtomicU64>>;

pub struct GroupMetrics {
    waiting_pods: ByGroup,
    longest_wait: ByGroup,
    fallback_nodes: ByGroup,
    without_spot: ByGroup,
}

impl GroupMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        Self {
            waiting_pods: add(registry, "waiting_pods", "Unschedulable pods, by our best option"),
            longest_wait: add(
                registry,
                "longest_wait_seconds",
                "The longest of their waits so far",
            ),
            fallback_nodes: add(
                registry,
                "group_fallback_nodes",
                "Its nodes bought as spot failed",
            ),
            without_spot: add(
                registry,
                "group_without_spot",
                "1 while it is backed off, and no other spot is known to take its pods",
            ),
        }
    }

    pub fn refresh(&self, engine: &Engine, now: Timestamp) {
        let Self { waiting_pods, longest_wait, fallback_nodes, without_spot } = self;
        [waiting_pods, longest_wait, fallback_nodes, without_spot]
            .into_iter()
            .for_each(Family::clear);
        let unasked = if engine.state().autoscaler().never_asks { "(any)" } else { "(not asked)" };
        for (group, waiting) in engine.pending().by_group() {
            let label = group_label(group.map_or(unasked, AsRef::as_ref));
            waiting_pods.get_or_create(&label).set(waiting.pods as f64);
            longest_wait.get_or_create(&label).set(now.after(waiting.longest.since).as_secs_f64());
        }
        for (id, tracked) in engine.state().groups() {
            if tracked.group.buys(CapacityType::OnDemand) {
                fallback_nodes.get_or_create(&group_label(id.as_ref())).set(0.0);
            }
        }
        for group in engine.state().fallbacks().groups() {
            fallback_nodes.get_or_create(&group_label(group.as_ref())).inc();
        }
        for group in engine.without_spot(now) {
            without_spot.get_or_create(&group_label(group.as_ref())).set(1.0);
        }
    }
}
