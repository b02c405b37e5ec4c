//! The objects of Gardener's machine-controller-manager.
//!
//! Type and zone come from the class's `nodeTemplate`, and spot from `instanceMarketOptions`,
//! `spotPrice` or `scheduling.preemptible`. A failure is a Machine's failed `Create` operation.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use spot_expander_core::model::{CapacityType, HourlyPrice, Launch, NodeGroup, Provider, Size};

use super::api::{Api, Kind};
use super::objects::{Certainty, Failure, Found, is_behind, replicas, selector, tags, text, zones};
use super::provider;
use crate::telemetry::ApiResult;

const GROUP: &str = "machine.sapcloud.io";
pub const MACHINES: Kind<'_> =
    Kind { group: GROUP, name: "Machine", action: "machines.machine.sapcloud.io:list,watch" };
const DEPLOYMENTS: Kind<'_> = Kind {
    group: GROUP,
    name: "MachineDeployment",
    action: "machinedeployments.machine.sapcloud.io:list",
};
const CLASSES: Kind<'_> =
    Kind { group: GROUP, name: "MachineClass", action: "machineclasses.machine.sapcloud.io:list" };

pub async fn groups(api: &Api) -> ApiResult<Vec<Found>> {
    let deployments = api.list(DEPLOYMENTS).await?;
    let classes = api.list(CLASSES).await?;
    let found = deployments.iter().map(|deployment| {
        let name = text(&deployment.data, "/spec/template/spec/class/name");
        let class = classes.iter().find(|class| class.metadata.name.as_deref() == name);
        translate(deployment, class.map_or(&Value::Null, |class| &class.data))
    });
    Ok(found.collect())
}

fn translate(deployment: &DynamicObject, class: &Value) -> Found {
    let provider = provider::named(text(class, "/provider").unwrap_or_default());
    let size = Size { desired: replicas(deployment), ..Size::UNLIMITED };
    let zones = zones(text(class, "/nodeTemplate/zone"));
    let group =
        NodeGroup::new(deployment.name_any().as_str().into(), launch(class, provider), zones, size);
    Found {
        group: NodeGroup { tags: tags(deployment), ..group },
        kind: DEPLOYMENTS,
        name: deployment.name_any(),
        provider,
        selector: selector(deployment),
        pool: None,
    }
}

fn launch(class: &Value, provider: Provider) -> Option<Launch> {
    let spec = &class["providerSpec"];
    let name = (text(class, "/nodeTemplate/instanceType").or(text(spec, "/machineType")))
        .or(text(spec, "/properties/hardwareProfile/vmSize"))?;
    let spot = text(spec, "/instanceMarketOptions/marketType") == Some("spot")
        || spec["spotPrice"].is_string()
        || spec["scheduling"]["preemptible"] == true;
    let declared = provider::Declared {
        cpu: text(class, "/nodeTemplate/capacity/cpu"),
        memory: text(class, "/nodeTemplate/capacity/memory"),
    };
    let cap =
        text(spec, "/spotPrice").or(text(spec, "/instanceMarketOptions/spotOptions/maxPrice"));
    let market = if spot { CapacityType::Spot } else { CapacityType::OnDemand };
    Some(Launch {
        price_cap: cap.and_then(HourlyPrice::quoted_as),
        ..Launch::new(market.into(), vec![provider::machine(provider, name, declared)])
    })
}

/// Or frozen, or in the middle of a scale-down of cluster-autoscaler's.
pub fn is_rolling_out(deployment: &DynamicObject) -> bool {
    let updated = deployment.data["status"].get("updatedReplicas");
    let leaving = deployment.annotations().get("node.machine.sapcloud.io/trigger-deletion-by-mcm");
    // A count of zero is left out, and so is that of an in-place pool that has grown from zero. A
    // rollout of one shows in its Machines' sets.
    let is_in_place = text(&deployment.data, "/spec/strategy/type") == Some("InPlaceUpdate");
    updated.is_none() && !is_in_place
        || is_behind(deployment, "updatedReplicas")
        || deployment.labels().contains_key("freeze")
        || leaving.is_some_and(|names| !names.is_empty())
}

pub fn failure(machine: &DynamicObject) -> Option<Failure> {
    let last = machine
        .data
        .pointer("/status/lastOperation")
        .filter(|last| last["type"] == "Create" && last["state"] == "Failed")?;
    Some(Failure {
        at: text(last, "/lastUpdateTime")?.parse().ok()?,
        message: text(last, "/description")
            .unwrap_or("the machine could not be created")
            .to_owned(),
        kind: if last["errorCode"] == "ResourceExhausted" {
            Certainty::Exhausted
        } else {
            Certainty::Failed
        },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_in_place_pool_may_lack_its_count_of_updated_machines() {
        let rolls = |strategy: &str, status: Value| {
            let spec = json!({"replicas": 2, "strategy": {"type": strategy}});
            let object = json!({"metadata": {}, "spec": spec, "status": status});
            is_rolling_out(&serde_json::from_value(object).unwrap())
        };
        assert!(!rolls("InPlaceUpdate", json!({"replicas": 2})));
        assert!(rolls("InPlaceUpdate", json!({"replicas": 2, "updatedReplicas": 1})));
        assert!(rolls("RollingUpdate", json!({"replicas": 2})));
    }
}
