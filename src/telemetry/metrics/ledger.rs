//! The figures of `report`, as far as this process has counted them.

use std::sync::atomic::{AtomicU64, Ordering};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use spot_expander_core::state::{Ledger, Usage};

use super::family::{add, group_label};

type Total = Counter<f64, AtomicU64>;
type ByGroup = Family<[(&'static str, String); 1], Total>;

struct Figure<T> {
    name: &'static str,
    help: &'static str,
    of: fn(&T) -> f64,
}

const OF_GROUPS: [Figure<Usage>; 9] = [
    Figure {
        name: "node_hours",
        help: "Hours that machines have run",
        of: |usage| usage.node_hours,
    },
    Figure { name: "spot_node_hours", help: "Those on spot", of: |usage| usage.spot_node_hours },
    Figure { name: "cost", help: "What they cost", of: |usage| usage.cost },
    Figure {
        name: "on_demand_cost",
        help: "What they would have cost on demand",
        of: |usage| usage.on_demand_cost,
    },
    Figure {
        name: "fallback_extra_cost",
        help: "What fallback nodes cost over spot",
        of: |usage| usage.fallback_extra_cost,
    },
    Figure {
        name: "outages",
        help: "Spells in which a group was skipped for its failures",
        of: |usage| usage.outages,
    },
    Figure { name: "outage_seconds", help: "Their length", of: |usage| usage.outage_seconds },
    Figure {
        name: "lost_nodes",
        help: "Spot machines that the cloud took back",
        of: |usage| usage.lost_nodes,
    },
    Figure {
        name: "idle_commitments",
        help: "The part of the on-demand cost that idle commitments would have paid",
        of: |usage| usage.idle_commitments,
    },
];
const OF_ALL: [Figure<Ledger>; 9] = [
    Figure {
        name: "served_pods",
        help: "Pods that have waited for a node",
        of: |ledger| ledger.tally.pods,
    },
    Figure {
        name: "pod_wait_seconds",
        help: "Their time from becoming unschedulable until they had one",
        of: |ledger| ledger.tally.pod_wait_seconds,
    },
    Figure {
        name: "failed_scale_ups",
        help: "Scale-ups of spot that failed",
        of: |ledger| ledger.tally.failed_scale_ups,
    },
    Figure {
        name: "fallback_launches",
        help: "On-demand nodes bought as spot had failed",
        of: |ledger| ledger.tally.fallback_nodes,
    },
    Figure {
        name: "shadow_agreements",
        help: "Raises of our pick, while we observed",
        of: |ledger| ledger.tally.agreed,
    },
    Figure {
        name: "shadow_disagreements",
        help: "Raises of another option",
        of: |ledger| ledger.tally.disagreed,
    },
    Figure {
        name: "shadow_avoidable_failures",
        help: "Those that failed",
        of: |ledger| ledger.tally.avoidable_failures,
    },
    Figure {
        name: "shadow_saving",
        help: "What our picks would have saved where they were cheaper",
        of: |ledger| ledger.total().shadow_saving,
    },
    Figure {
        name: "shadow_extra_cost",
        help: "What they would have added where they were dearer",
        of: |ledger| ledger.total().shadow_extra_cost,
    },
];

pub struct LedgerMetrics {
    of_groups: [ByGroup; OF_GROUPS.len()],
    of_all: [Total; OF_ALL.len()],
}

impl LedgerMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        Self {
            of_groups: OF_GROUPS.map(|Figure { name, help, .. }| add(registry, name, help)),
            of_all: OF_ALL.map(|Figure { name, help, .. }| add(registry, name, help)),
        }
    }

    pub fn refresh(&self, ledger: &Ledger) {
        let raise =
            |counter: &Total, to: f64| counter.inner().store(to.to_bits(), Ordering::Relaxed);
        for (id, usage) in &ledger.groups {
            let label = group_label(id.as_ref());
            for (family, Figure { of, .. }) in self.of_groups.iter().zip(OF_GROUPS) {
                raise(&family.get_or_create(&label), of(usage));
            }
        }
        for (counter, Figure { of, .. }) in self.of_all.iter().zip(OF_ALL) {
            raise(counter, of(ledger));
        }
    }
}
