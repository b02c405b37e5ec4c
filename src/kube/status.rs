//! Cluster-autoscaler's status config map, which is YAML from 1.30.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::api::ListParams;
use serde::Deserialize;
use spot_expander_core::model::{GroupId, Size};
use spot_expander_core::state::{CaBackoff, CaGroupStatus, CaStatus};

use super::{Cluster, within};
use crate::timeouts;

const AUTOSCALERS_EVENTS: &str = "events:list of cluster-autoscaler";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    cluster_wide: ClusterWide,
    node_groups: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClusterWide {
    health: Health,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Group {
    name: String,
    health: Health,
    scale_up: ScaleUp,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Health {
    last_probe_time: Option<Timestamp>,
    cloud_provider_target: u32,
    min_size: u32,
    max_size: u32,
    node_counts: Counts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    registered: Registered,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Registered {
    total: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScaleUp {
    status: String,
    backoff_info: Backoff,
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Backoff {
    error_code: String,
    error_message: String,
}

impl Cluster {
    pub fn status_name(&self) -> String {
        self.status_name.lock().clone()
    }

    /// `None` if it can't be read. It is gone or empty while cluster-autoscaler restarts.
    pub async fn ca_status(&self) -> Option<CaStatus> {
        let map = self
            .call(
                "configmaps:get",
                timeouts::KUBE_CALL,
                self.own::<ConfigMap>().get_opt(&self.status_name()),
            )
            .await?;
        let text = map.and_then(|map| map.data?.remove("status"));
        Some(parse(&text.unwrap_or_default()))
    }

    /// The whole of a backoff's text that the status has cut, from cluster-autoscaler's own Event.
    pub async fn whole_error(&self, group: &GroupId, beginning: &str) -> Option<String> {
        let query = ListParams::default().fields("reason=FailedToScaleUpGroup");
        let listed = within(timeouts::KUBE_CALL, self.own::<Event>().list(&query)).await;
        let events = self.health.record_optional(AUTOSCALERS_EVENTS, listed).ok()?.items;
        let opening = format!("Scale-up failed for group {}: ", group.as_ref());
        let own = events.iter().filter_map(|event| {
            let text = event.message.as_ref()?.strip_prefix(&opening)?;
            Some((event.last_timestamp.as_ref().map(|at| at.0), &text[text.find(beginning)?..]))
        });
        own.max().map(|(_, text)| text.to_owned())
    }
}

/// A status that is not this YAML lists no group, so nothing is concluded from it.
fn parse(text: &str) -> CaStatus {
    let status: Status = serde_saphyr::from_str(text).unwrap_or_default();
    let report = |Group { name, health, scale_up }| {
        let size = Size {
            desired: health.cloud_provider_target,
            live: health.node_counts.registered.total,
            min: health.min_size,
            max: health.max_size,
            ..Size::default()
        };
        let Backoff { error_code: code, error_message: message } = scale_up.backoff_info;
        let at = scale_up.last_transition_time;
        let backoff = (scale_up.status == "Backoff").then_some(CaBackoff { at, code, message });
        (name.as_str().into(), CaGroupStatus { size, backoff })
    };
    CaStatus {
        written_at: status.cluster_wide.health.last_probe_time,
        groups: status.node_groups.into_iter().map(report).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_autoscalers_status_is_read() {
        let CaStatus { written_at, groups: ca_status } =
            parse(include_str!("../../tests/fixtures/status-1.36.1.yaml"));
        assert_eq!(written_at, "2026-12-25T21:59:38Z".parse().ok());
        let backoffs: Vec<_> =
            ca_status.values().filter_map(|report| report.backoff.as_ref()).collect();
        assert!(
            !backoffs.is_empty()
                && backoffs.iter().all(|backoff| backoff.code == "placeholder-cannot-be-fulfilled")
        );
        assert_eq!((ca_status.len(), ca_status[&"on-demand".into()].size.max), (13, 100));
        assert!(parse("Cluster-autoscaler status at 2024-01-01:\nCluster-wide:\n  Health: Healthy (ready=1)").groups.is_empty());
    }
}
