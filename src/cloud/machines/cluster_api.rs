//! Cluster API's objects, in v1beta1 and v1beta2, and its AWS, Azure and GCP providers' templates.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use spot_expander_core::model::{HourlyPrice, Labels, Launch, NodeGroup, Purchase, Size};

use super::Provider;
use super::api::{Api, Kind};
use super::objects::{Certainty, Failure, Found, replicas, selector, tags, text, zones};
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
const TEMPLATES: &str = "*.infrastructure.cluster.x-k8s.io:list";

/// Those that cluster-autoscaler scales, and that the spec's `clusterName` and labels select.
pub async fn groups(api: &Api, wanted: &Labels) -> ApiResult<Vec<Found>> {
    let (mut found, mut templates) = (Vec::new(), HashMap::new());
    for kind in [DEPLOYMENTS, SETS, POOLS] {
        if kind.name != DEPLOYMENTS.name && !api.has(kind).await? {
            continue;
        }
        for object in api.list(kind).await?.iter().filter(|object| is_scaled(object, wanted)) {
            let reference = &object.data["spec"]["template"]["spec"]["infrastructureRef"];
            let version =
                text(reference, "/apiVersion").and_then(|version| version.split('/').next());
            let group = text(reference, "/apiGroup").or(version).unwrap_or_default();
            let name = text(reference, "/kind").unwrap_or_default();
            let of_kind = match templates.entry(name.to_owned()) {
                Entry::Occupied(listed) => listed.into_mut(),
                // A group whose template can't be read is still worth backing off.
                Entry::Vacant(new) => new.insert(
                    api.list(Kind { group, name, action: TEMPLATES }).await.unwrap_or_default(),
                ),
            };
            let template =
                of_kind.iter().find(|one| one.metadata.name.as_deref() == text(reference, "/name"));
            let template = template.map_or(&Value::Null, |template| &template.data);
            let id = format!("{}/{}/{}", kind.name, api.cluster.namespace, object.name_any());
            found.push(translate(&id, object, template, Provider::named(name)));
        }
    }
    Ok(found)
}

fn limit(object: &DynamicObject, end: &str) -> Option<u32> {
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

fn translate(id: &str, object: &DynamicObject, template: &Value, provider: Provider) -> Found {
    let spec = &object.data["spec"];
    let strings =
        |list: &Value| -> Vec<String> { serde_json::from_value(list.clone()).unwrap_or_default() };
    let mut named = strings(&spec["failureDomains"]);
    named.extend(text(spec, "/template/spec/failureDomain").map(str::to_owned));
    if named.is_empty() {
        named = strings(&template["spec"]["availabilityZones"]);
    }
    let [min, max] = ["min", "max"].map(|end| limit(object, end).unwrap_or(0));
    let size = Size { desired: replicas(object), min, max, ..Size::default() };
    let zones = zones(named.iter().map(String::as_str));
    let group = NodeGroup::new(id.into(), launch(object, template, provider), zones, size);
    let group = NodeGroup { tags: tags(object), ..group };
    if !id.starts_with(POOLS.name) {
        return Found { group, provider, selector: selector(object), own: None };
    }
    let instances =
        strings(&spec["providerIDList"]).into_iter().map(|id| id.to_lowercase().as_str().into());
    let selector = [(format!("{GROUP}/pool-name"), object.name_any())].into();
    Found { group, provider, selector, own: Some((instances.collect(), failure(object))) }
}

fn launch(object: &DynamicObject, template: &Value, provider: Provider) -> Option<Launch> {
    // A machine template, then Azure's, AWS's and GCP's pools.
    let places = ["/spec/template/spec", "/spec/template", "/spec/awsLaunchTemplate", "/spec"];
    let (spec, name) = places.into_iter().find_map(|place| {
        let spec = template.pointer(place)?;
        Some((spec, text(spec, "/instanceType").or(text(spec, "/vmSize"))?))
    })?;
    let options = [&spec["spotMarketOptions"], &spec["spotVMOptions"]]
        .into_iter()
        .find(|one| one.is_object());
    let spot = options.is_some()
        || spec["preemptible"] == true
        || [&spec["marketType"], &spec["provisioningModel"]].iter().any(|one| **one == "Spot");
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
    let declared = ["cpu", "memory"].map(|resource| {
        let annotated = object
            .annotations()
            .get(&format!("capacity.cluster-autoscaler.kubernetes.io/{resource}"));
        annotated.map(String::as_str).or(template["status"]["capacity"][resource].as_str())
    });
    Some(Launch {
        price_cap: options.and_then(|options| HourlyPrice::quoted_as(text(options, "/maxPrice")?)),
        ..Launch::new(purchase, vec![provider.machine(name, declared)])
    })
}

/// Of a Machine or a pool. One that has had a node didn't fail to launch.
pub fn failure(object: &DynamicObject) -> Option<Failure> {
    let status = object.data.get("status").filter(|status| status["nodeRef"].is_null())?;
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let unready = conditions
        .find(|one| one["type"] == "InfrastructureReady" && one["status"] == "False")
        .unwrap_or(&Value::Null);
    let at = text(unready, "/lastTransitionTime")
        .or(text(status, "/lastUpdated"))
        .and_then(|at| at.parse().ok());
    let at = at.or(object.metadata.creation_timestamp.as_ref().map(|created| created.0))?;
    if let Some(message) =
        text(status, "/failureMessage").or(text(status, "/deprecated/v1beta1/failureMessage"))
    {
        return Some(Failure { at, message: message.to_owned(), kind: Certainty::Failed });
    }
    let failed = unready["severity"] == "Error"
        || text(unready, "/reason").is_some_and(|reason| reason.contains("Failed"));
    let kind = if failed { Certainty::Failed } else { Certainty::NotReady };
    Some(Failure { at, message: text(unready, "/message")?.to_owned(), kind })
}
