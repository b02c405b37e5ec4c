//! The pod that gets room for another. It has that pod's requests and placement, and nothing else
//! of it: no Service, budget or controller can take it for one of its own.

use serde_json::{Map, Value, json};
use spot_expander_core::model::{LabelSelector, PLACEHOLDER};
use spot_expander_core::rebalance::Reservation;

/// deploy/ gives it [`PLACEHOLDER_PRIORITY`](crate::model::PLACEHOLDER_PRIORITY).
pub const PRIORITY_CLASS: &str = "spot-expander-placeholder";

pub fn manifest(wanted: &Reservation, node_uid: &str, image: &str) -> Value {
    let Reservation { node, pod, spec, also, host } = wanted;
    let term = |term: &LabelSelector| {
        let expressions = term.0.iter();
        let expressions = expressions
            .map(|one| json!({"key": one.key, "operator": one.operator, "values": one.values}));
        let named = host
            .iter()
            .map(|host| json!({"key": "metadata.name", "operator": "In", "values": [host]}));
        json!({"matchExpressions": expressions.collect::<Value>(), "matchFields": named.collect::<Value>()})
    };
    let terms: Value = spec.affinity.and(also).0.iter().map(term).collect();
    let tolerations = spec.tolerations.iter().map(|one| {
        let operator = if one.value.is_some() { "Equal" } else { "Exists" };
        json!({"key": one.key, "operator": operator, "value": one.value, "effect": one.effect})
    });
    let room = &spec.requests;
    let amounts = [("cpu", room.cpu, "m"), ("memory", room.memory, "")].into_iter();
    let amounts: Map<_, _> = amounts
        .chain(room.other.iter().map(|(name, amount)| (name.as_str(), *amount, "")))
        .filter(|(_, amount, _)| *amount > 0)
        .map(|(name, amount, unit)| (name.into(), format!("{amount}{unit}").into()))
        .collect();
    json!({
        "metadata": {
            "name": format!("spot-expander-{pod}"),
            "labels": {PLACEHOLDER: pod.to_string()},
            // So that it goes with the node even if we are not there to delete it.
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid}],
        },
        "spec": {
            "priorityClassName": PRIORITY_CLASS,
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
            "tolerations": tolerations.collect::<Value>(),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "placeholder",
                "image": image,
                "resources": {"requests": amounts, "limits": amounts},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
