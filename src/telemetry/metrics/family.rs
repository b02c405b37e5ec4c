//! Declaring and registering metrics.

use prometheus_client::metrics::family::Family;
use prometheus_client::registry::{Metric, Registry};
use spot_expander_core::model::sanitize;

/// A metric with this many labels, whose values are literals.
pub type By<const LABELS: usize, M> = Family<[(&'static str, &'static str); LABELS], M>;

pub fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

pub fn group_label(id: &str) -> [(&'static str, String); 1] {
    [("group", sanitize(id).replace(['"', '\\'], "_"))]
}
