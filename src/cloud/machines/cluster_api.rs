//! Cluster API's objects, in v1beta1 and v1beta2, and its AWS, Azure and GCP providers' templates.
//!
//! The type is the infrastructure template's `instanceType`, `vmSize`, `machineType`, `sku` or
//! overrides, and the zone is the failure domain. Spot is told by `spotMarketOptions`,
//! `spotVMOptions`, `marketType`, `preemptible` or `provisioningModel`, and in a pool also by
//! `capacityType`, `spot`, `scaleSetPriority` or a mixed policy. The GCP provider 1.12 has no
//! `spot` field in a `GCPManagedMachinePool`.
//!
//! A failure is a `failureMessage`, or `InfrastructureReady` false for a reason that is a failure.
//! On AWS it is the `AWSMachine`'s `InstanceReady` condition, and on GCP a warning Event on the
//! `GCPMachine`. On Azure it is also an `AzureMachine` whose `vmState` is `Failed`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use spot_expander_core::model::{
    HourlyPrice, Labels, Launch, NodeGroup, Provider, Purchase, Size, quantity,
};

use super::api::{Api, Kind};
use super::objects::{
    Certainty, Failure, Found, MachinePool, is_behind, replicas, selector, tags, text, zones,
};
use super::provider::{self, Declared};
use crate::telemetry::ApiResult;

const GROUP: &str = "cluster.x-k8s.io";
pub const MACHINES: Kind<'_> =
    Kind { group: GROUP, name: "Machine", action: "machines.cluster.x-k8s.io:list,watch" };
const DEPLOYMENTS: Kind<'_> = Kind {
    group: GROUP,
    name: "MachineDeployment",
    action: "machinedeployments.cluster.x-k8s.io:list",
};
const SETS: Kind<'_> =
    Kind { group: GROUP, name: "MachineSet", action: "machinesets.cluster.x-k8s.io:list" };
const POOLS: Kind<'_> =
    Kind { group: GROUP, name: "MachinePool", action: "machinepools.cluster.x-k8s.io:list" };
const INFRASTRUCTURE: &str = "*.infrastructure.cluster.x-k8s.io:list";

/// A Machine's or a template's `infrastructureRef`.
#[derive(Clone)]
pub struct Reference {
    group: String,
    pub kind: String,
    pub name: String,
}

impl Reference {
    pub fn in_spec(spec: &Value) -> Option<Self> {
        let reference = spec.get("infrastructureRef")?;
        let versioned = text(reference, "/apiVersion").and_then(|both| both.split('/').next());
        Some(Self {
            group: text(reference, "/apiGroup").or(versioned)?.into(),
            kind: text(reference, "/kind")?.into(),
            name: text(reference, "/name")?.into(),
        })
    }

    pub fn of_kind(&self) -> Kind<'_> {
        Kind { group: &self.group, name: &self.kind, action: INFRASTRUCTURE }
    }
}

/// Those that cluster-autoscaler scales, and that the spec's `clusterName` and labels select.
pub async fn groups(api: &Api, wanted: &Labels) -> ApiResult<Vec<Found>> {
    let (mut found, mut templates) = (Vec::new(), HashMap::new());
    for kind in [DEPLOYMENTS, SETS, POOLS] {
        if kind.name != DEPLOYMENTS.name && !api.has(kind).await? {
            continue;
        }
        for object in api.list(kind).await?.iter().filter(|object| is_scaled(object, wanted)) {
            let Some(reference) = Reference::in_spec(&object.data["spec"]["template"]["spec"])
            else {
                continue;
            };
            let of_kind = match templates.entry(reference.kind.clone()) {
                Entry::Occupied(listed) => listed.into_mut(),
                // A group whose template can't be read is still worth backing off.
                Entry::Vacant(new) => {
                    new.insert(api.list(reference.of_kind()).await.unwrap_or_default())
                }
            };
            let template = of_kind.iter().find(|template| template.name_any() == reference.name);
            let template = template.map_or(&Value::Null, |template| &template.data);
            found.push(translate(kind, object, template, provider::named(&reference.kind)));
        }
    }
    Ok(found)
}

pub fn limit(object: &DynamicObject, end: &str) -> Option<u32> {
    object
        .annotations()
        .get(&format!("{GROUP}/cluster-api-autoscaler-node-group-{end}-size"))?
        .parse()
        .ok()
}

fn is_scaled(object: &DynamicObject, wanted: &Labels) -> bool {
    let has = |(key, value): (&String, &String)| match key.as_str() {
        "clusterName" => text(&object.data, "/spec/clusterName") == Some(value),
        _ => object.labels().get(key) == Some(value),
    };
    limit(object, "max").is_some()
        && object.owner_references().iter().all(|owner| owner.kind != DEPLOYMENTS.name)
        && wanted.iter().all(has)
}

fn translate(
    kind: Kind<'static>,
    object: &DynamicObject,
    template: &Value,
    provider: Provider,
) -> Found {
    let (spec, name) = (&object.data["spec"], object.name_any());
    let id = format!("{}/{}/{name}", kind.name, object.namespace().unwrap_or_default());
    let strings =
        |list: &Value| -> Vec<String> { serde_json::from_value(list.clone()).unwrap_or_default() };
    let mut named = strings(&spec["failureDomains"]);
    named.extend(text(spec, "/template/spec/failureDomain").map(str::to_owned));
    if named.is_empty() {
        named = ["availabilityZones", "nodeLocations"]
            .iter()
            .flat_map(|key| strings(&template["spec"][key]))
            .collect();
    }
    let [min, max] = ["min", "max"].map(|end| limit(object, end).unwrap_or(0));
    let size = Size { desired: replicas(object), min, max, ..Size::default() };
    let zones = zones(named.iter().map(String::as_str));
    let group = NodeGroup::new(id.as_str().into(), launch(object, template, provider), zones, size);
    let group = NodeGroup { tags: tags(object), ..group };
    if kind.name != POOLS.name {
        return Found { group, kind, name, provider, selector: selector(object), pool: None };
    }
    let instances =
        strings(&spec["providerIDList"]).into_iter().map(|id| id.to_lowercase().as_str().into());
    let selector = [(format!("{GROUP}/pool-name"), object.name_any())].into();
    Found {
        group,
        kind,
        name,
        provider,
        selector,
        pool: Some(MachinePool { instances: instances.collect(), failure: failure(object) }),
    }
}

fn launch(object: &DynamicObject, template: &Value, provider: Provider) -> Option<Launch> {
    // A machine template, then Azure's and AWS's pools, then GCP's and the managed ones.
    let places = ["/spec/template/spec", "/spec/template", "/spec/awsLaunchTemplate", "/spec"];
    let specs: Vec<_> = places.into_iter().filter_map(|place| template.pointer(place)).collect();
    let field = |key: &str| specs.iter().map(|spec| &spec[key]).find(|value| !value.is_null());
    let overrides = template["spec"]["mixedInstancesPolicy"]["overrides"].as_array();
    let mut names: Vec<_> =
        overrides.into_iter().flatten().filter_map(|entry| text(entry, "/instanceType")).collect();
    if names.is_empty() {
        let keys = ["instanceType", "vmSize", "machineType", "sku"];
        names.push(keys.into_iter().find_map(|key| text(field(key)?, ""))?);
    }
    let options = field("spotMarketOptions").or(field("spotVMOptions"));
    let says_spot = ["marketType", "provisioningModel", "capacityType", "scaleSetPriority"]
        .into_iter()
        .filter_map(|key| field(key)?.as_str())
        .any(|market| market.eq_ignore_ascii_case("spot"));
    let switched_on =
        ["preemptible", "spot"].into_iter().filter_map(field).any(|switch| switch == true);
    let spot = options.is_some() || says_spot || switched_on;
    let mix = template.pointer("/spec/mixedInstancesPolicy/instancesDistribution");
    let count = |mix: &Value, key: &str| mix[key].as_u64().and_then(|count| count.try_into().ok());
    let purchase = match mix {
        Some(mix) => Purchase {
            base: count(mix, "onDemandBaseCapacity").unwrap_or(0),
            percent: count(mix, "onDemandPercentageAboveBaseCapacity").unwrap_or(100),
        },
        None if spot => Purchase::SPOT,
        None => Purchase::ON_DEMAND,
    };
    let amount = |resource: &str| {
        let annotated = object
            .annotations()
            .get(&format!("capacity.cluster-autoscaler.kubernetes.io/{resource}"));
        annotated.map(String::as_str).or(template["status"]["capacity"][resource].as_str())
    };
    // A declared size is that of one type.
    let declared = if names.len() == 1 {
        Declared { cpu: amount("cpu"), memory: amount("memory") }
    } else {
        Declared::default()
    };
    let machines = names.into_iter().map(|name| provider::machine(provider, name, declared));
    // Azure's is a Kubernetes quantity, which the provider writes as `50m` for 0.05.
    let cap = options.map(|options| &options["maxPrice"]).or(field("spotMaxPrice"));
    Some(Launch {
        price_cap: cap
            .and_then(|cap| HourlyPrice::quoted(quantity(cap.to_string().trim_matches('"'))?)),
        ..Launch::new(purchase, machines.collect())
    })
}

/// Or paused.
pub fn is_rolling_out(object: &DynamicObject) -> bool {
    let status = &object.data["status"];
    is_behind(object, "updatedReplicas")
        || object.annotations().contains_key("cluster.x-k8s.io/paused")
        || conditions(status).any(|condition| {
            (condition["type"] == "RollingOut" || condition["type"] == "Paused")
                && condition["status"] == "True"
        })
}

/// A Machine that has never had a Node.
pub struct Waiting {
    pub machine: String,
    pub infrastructure: Reference,
}

pub fn waiting(machine: &DynamicObject) -> Option<Waiting> {
    let spec = machine.data.get("spec").filter(|_| machine.data["status"]["nodeRef"].is_null())?;
    Some(Waiting { machine: machine.name_any(), infrastructure: Reference::in_spec(spec)? })
}

/// Of a Machine or a pool. One that has had a node didn't fail to launch.
pub fn failure(object: &DynamicObject) -> Option<Failure> {
    let status = object.data.get("status").filter(|status| status["nodeRef"].is_null())?;
    let unready = unready(object, "InfrastructureReady");
    let places = ["/failureMessage", "/deprecated/v1beta1/failureMessage"];
    let Some(message) = places.into_iter().find_map(|place| text(status, place)) else {
        // The AWS provider only counts its steps here, as in "0 of 2 completed".
        return unready.filter(|failure| !failure.message.ends_with(" completed"));
    };
    let at = unready
        .map(|failure| failure.at)
        .or(text(status, "/lastUpdated").and_then(|at| at.parse().ok()));
    let at = at.or(object.metadata.creation_timestamp.as_ref().map(|created| created.0))?;
    Some(Failure { at, message: message.to_owned(), kind: Certainty::Terminal })
}

/// What a condition says while it is false.
pub fn unready(object: &DynamicObject, kind: &str) -> Option<Failure> {
    let unready = conditions(&object.data["status"])
        .find(|condition| condition["type"] == kind && condition["status"] == "False")?;
    let failed = unready["severity"] == "Error"
        || text(unready, "/reason").is_some_and(|reason| reason.contains("Failed"));
    Some(Failure {
        at: text(unready, "/lastTransitionTime")?.parse().ok()?,
        message: text(unready, "/message")?.to_owned(),
        kind: if failed { Certainty::Failed } else { Certainty::NotReady },
    })
}

/// When any of its conditions last changed, or else when it was made.
pub fn changed_at(object: &DynamicObject) -> Option<Timestamp> {
    let changes =
        conditions(&object.data["status"]).filter_map(|it| text(it, "/lastTransitionTime"));
    changes.filter_map(|at| at.parse().ok()).max().or(object.creation_timestamp().map(|at| at.0))
}

/// In v1beta2, a pool has `InfrastructureReady` only among its deprecated ones.
fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    let lists = [&status["conditions"], &status["deprecated"]["v1beta1"]["conditions"]];
    lists.into_iter().filter_map(Value::as_array).flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pool(status: &Value) -> DynamicObject {
        serde_json::from_value(json!({"metadata": {"name": "pool"}, "status": status})).unwrap()
    }

    #[test]
    fn each_providers_pools_are_read_with_their_types_and_markets() {
        let overrides = json!({
            "overrides": [{"instanceType": "a"}, {"instanceType": "b"}],
            "instancesDistribution": {"onDemandPercentageAboveBaseCapacity": 0},
        });
        for (spec, purchase, types) in [
            (json!({"instanceType": "a", "capacityType": "spot"}), Purchase::SPOT, "a"),
            (json!({"instanceType": "a", "capacityType": "onDemand"}), Purchase::ON_DEMAND, "a"),
            (
                json!({"awsLaunchTemplate": {"instanceType": "a"}, "capacityType": "spot"}),
                Purchase::SPOT,
                "a",
            ),
            (json!({"machineType": "a", "spot": true}), Purchase::SPOT, "a"),
            (json!({"machineType": "a", "spot": false}), Purchase::ON_DEMAND, "a"),
            (json!({"sku": "a", "scaleSetPriority": "Spot"}), Purchase::SPOT, "a"),
            (
                json!({"awsLaunchTemplate": {"instanceType": "c"}, "mixedInstancesPolicy": overrides}),
                Purchase::SPOT,
                "a b",
            ),
        ] {
            let read = launch(&pool(&Value::Null), &json!({"spec": spec}), Provider::Other);
            let types = types
                .split(' ')
                .map(|name| provider::machine(Provider::Other, name, Declared::default()));
            assert_eq!(read, Some(Launch::new(purchase, types.collect())), "{spec}");
        }
    }

    #[test]
    fn a_pools_failure_is_found_among_its_deprecated_conditions() {
        let unready = json!({"type": "InfrastructureReady", "status": "False", "message": "no room",
            "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let status =
            json!({"conditions": [], "deprecated": {"v1beta1": {"conditions": [unready]}}});
        assert_eq!(failure(&pool(&status)).unwrap().message, "no room");
    }
}
