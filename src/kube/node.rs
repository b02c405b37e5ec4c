//! Nodes into the model, and our marks back onto them. docs/rebalancing.md lists the marks.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Taint};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use spot_expander_core::model;
use spot_expander_core::model::{
    CAPACITY_TYPE, CapacityType, DRAIN_TAINT, InstanceId, NodeMarks, TaintEffect,
};

use super::eviction_terms::is_do_not_disrupt;
use super::placement::resources;

const FALLBACK: &str = "spot-expander.io/fallback";
const MAINTENANCE: &str = "spot-expander.io/maintenance";
const DRAIN: &str = "spot-expander.io/drain";
const MOVES: &str = "spot-expander.io/moves";
const BACKOFF: &str = "spot-expander.io/setback";
/// These two say that the annotation or taint beside them is ours to remove.
const HELD: &str = "spot-expander.io/held";
const TAINTED: &str = "spot-expander.io/tainted";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// What the usual termination handlers set.
const NOTICE_TAINTS: [&str; 3] = [
    "aws-node-termination-handler/spot-itn",
    "aks-node-termination-handler/preempt",
    "cloud.google.com/impending-node-termination",
];

const RECOMMENDATION_TAINT: &str = "aws-node-termination-handler/rebalance-recommendation";

pub fn read(node: &Node) -> model::Node {
    let marks = marks(node);
    let cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
    let taints = taints(node).filter(|taint| taint.key != DRAIN_TAINT).map(|taint| model::Taint {
        key: taint.key.clone(),
        value: taint.value.clone().unwrap_or_default(),
        effect: taint.effect.clone(),
    });
    let pinned = node.annotations().get(SCALE_DOWN_DISABLED).filter(|_| !marks.held);
    model::Node {
        uid: node.uid().unwrap_or_default(),
        instance: instance(node),
        created: node.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        labels: node.labels().clone().into(),
        taints: taints.collect(),
        capacity: resources(node.status.as_ref().and_then(|status| status.capacity.as_ref())),
        allocatable: resources(node.status.as_ref().and_then(|status| status.allocatable.as_ref())),
        open: is_ready(node) && !cordoned,
        on_notice: is_on_notice(node),
        noticed_at: noticed_at(node),
        recommended: self::taints(node).any(|taint| taint.key == RECOMMENDATION_TAINT),
        do_not_disrupt: is_do_not_disrupt(node),
        pinned: pinned.map(|value| value == "true"),
        marks,
    }
}

pub fn marks(node: &Node) -> NodeMarks {
    let annotation = |key| node.annotations().get(key);
    let taint = taints(node).find(|taint| taint.key == DRAIN_TAINT);
    let label = node.labels().get(CAPACITY_TYPE).map(String::as_str);
    NodeMarks {
        fallback: annotation(FALLBACK).is_some(),
        maintenance: annotation(MAINTENANCE).is_some(),
        drain: annotation(DRAIN).and_then(|text| serde_json::from_str(text).ok()),
        moves: annotation(MOVES)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default(),
        backoff: annotation(BACKOFF).and_then(|text| serde_json::from_str(text).ok()),
        taint: taint.map(|taint| {
            if taint.effect == "NoSchedule" {
                TaintEffect::NoSchedule
            } else {
                TaintEffect::PreferNoSchedule
            }
        }),
        held: annotation(HELD).is_some(),
        label: [CapacityType::Spot, CapacityType::OnDemand]
            .into_iter()
            .find(|market| label == Some(market.into())),
        spot_taint: annotation(TAINTED).is_some(),
    }
}

/// A merge patch that gives this very version of the node these marks, and touches nothing else.
pub fn patch(node: &Node, to: &NodeMarks) -> Value {
    fn text(mark: Option<impl Serialize>) -> Option<String> {
        serde_json::to_string(&mark?).ok()
    }
    let from = marks(node);
    let flag = |set: bool| set.then_some("true");
    let mut annotations = json!({
        FALLBACK: flag(to.fallback),
        DRAIN: text(to.drain),
        BACKOFF: text(to.backoff.as_ref()),
        TAINTED: flag(to.spot_taint),
    });
    if to.maintenance != from.maintenance {
        annotations[MAINTENANCE] = json!(flag(to.maintenance));
    }
    if to.moves != from.moves {
        annotations[MOVES] = json!(text(Some(&to.moves).filter(|moves| !moves.is_empty())));
    }
    let disabled = node.annotations().get(SCALE_DOWN_DISABLED);
    if to.held && !from.held && disabled.is_none() {
        annotations[HELD] = "true".into();
        annotations[SCALE_DOWN_DISABLED] = "true".into();
    } else if from.held && !to.held {
        annotations[HELD] = Value::Null;
        annotations[SCALE_DOWN_DISABLED] = json!(disabled.filter(|value| *value != "true"));
    }

    let ours =
        |taint: &&Taint| taint.key == DRAIN_TAINT || from.spot_taint && taint.key == CAPACITY_TYPE;
    let mut all: Vec<_> =
        taints(node).filter(|taint| !ours(taint)).map(|taint| json!(taint)).collect();
    if to.spot_taint && all.iter().all(|taint| taint["key"] != CAPACITY_TYPE) {
        all.push(json!({"key": CAPACITY_TYPE, "value": "spot", "effect": "NoSchedule"}));
    }
    all.extend(to.taint.map(|effect| json!({"key": DRAIN_TAINT, "effect": <&str>::from(effect)})));

    let mut patch = json!({
        "metadata": {"resourceVersion": node.resource_version(), "annotations": annotations},
        "spec": {"taints": all},
    });
    if let Some(market) = to.label {
        patch["metadata"]["labels"] = json!({CAPACITY_TYPE: market});
    }
    patch
}

pub fn instance(node: &Node) -> Option<InstanceId> {
    Some(node.spec.as_ref()?.provider_id.as_ref()?.to_lowercase().as_str().into())
}

pub fn is_ready(node: &Node) -> bool {
    holding(node).any(|condition| condition.type_ == "Ready")
}

pub fn is_on_notice(node: &Node) -> bool {
    preemption(node).is_some() || notice_taint(node).is_some()
}

/// Few handlers date their taint, but the API server notes when the taints were last written.
fn noticed_at(node: &Node) -> Option<Timestamp> {
    let tainted_at = notice_taint(node).and_then(|taint| {
        let writers = node.managed_fields().iter().filter(|entry| {
            entry
                .fields_v1
                .as_ref()
                .is_some_and(|fields| fields.0["f:spec"].get("f:taints").is_some())
        });
        taint.time_added.as_ref().or(writers.filter_map(|entry| entry.time.as_ref()).max())
    });
    let scheduled_at =
        preemption(node).and_then(|condition| condition.last_transition_time.as_ref());
    tainted_at.into_iter().chain(scheduled_at).min().map(|time| time.0)
}

/// On AKS, the node problem detector turns Azure's scheduled events into conditions.
fn preemption(node: &Node) -> Option<&NodeCondition> {
    holding(node).find(|condition| match condition.type_.as_str() {
        "PreemptionScheduled" => true,
        "VMEventScheduled" => {
            condition.message.as_ref().is_some_and(|text| text.contains("Preempt"))
        }
        _ => false,
    })
}

fn notice_taint(node: &Node) -> Option<&Taint> {
    taints(node).find(|taint| NOTICE_TAINTS.contains(&&*taint.key))
}

fn holding(node: &Node) -> impl Iterator<Item = &NodeCondition> {
    let conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.filter(|condition| condition.status == "True")
}

fn taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(annotations: &Value, conditions: &Value) -> Node {
        let node =
            json!({"metadata": {"annotations": annotations}, "status": {"conditions": conditions}});
        serde_json::from_value(node).unwrap()
    }

    /// Nodes outlive upgrades, so every release must read these.
    #[test]
    fn the_marks_of_the_first_release_are_read_and_written_back_whole() {
        let stored = json!({
            "spot-expander.io/fallback": "true",
            "spot-expander.io/tainted": "true",
            "spot-expander.io/drain": r#"{"reason":"return","phase":"evicting","since":"2027-01-15T08:00:00Z","left":2}"#,
            "spot-expander.io/setback": r#"{"count":1,"until":"2027-01-15T07:00:00Z","cause":"spot failed to launch"}"#,
        });
        let node = node(&stored, &json!([]));
        assert_eq!(patch(&node, &marks(&node))["metadata"]["annotations"], stored);
    }

    #[test]
    fn an_undated_taint_is_as_old_as_the_last_write_of_the_taints() {
        let wrote =
            |field: &str, time: &str| json!({"time": time, "fieldsV1": {"f:spec": {field: {}}}});
        let writers = [
            wrote("f:taints", "2027-01-15T08:00:00Z"),
            wrote("f:providerID", "2027-01-15T07:00:00Z"),
        ];
        let taints = [json!({"key": NOTICE_TAINTS[0], "effect": "NoSchedule"})];
        let node = json!({"metadata": {"managedFields": writers}, "spec": {"taints": taints}});
        assert_eq!(
            noticed_at(&serde_json::from_value(node).unwrap()),
            "2027-01-15T08:00:00Z".parse().ok()
        );
    }

    #[test]
    fn only_a_preemption_among_azures_events_is_a_notice() {
        let notice = |status: &str, message: &str| {
            let condition =
                json!([{"type": "VMEventScheduled", "status": status, "message": message}]);
            is_on_notice(&node(&json!({}), &condition))
        };
        assert!(notice("True", "Preempt Scheduled: Fri, 15 Jan 2027 08:00:30 GMT"));
        assert!(!notice("True", "Freeze Scheduled") && !notice("False", "Preempt"));
    }
}
