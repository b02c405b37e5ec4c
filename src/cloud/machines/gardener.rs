//! The objects of Gardener's machine-controller-manager.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use spot_expander_core::model::{
    CapacityType, HourlyPrice, InstanceId, Launch, NodeGroup, Provider, Size,
};

use super::api::{Api, Kind};
use super::objects::{ANY_ZONE, Certainty, Failure, Found, replicas, selector, tags, text, zones};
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
    // The limits are cluster-autoscaler's own, and we never raise.
    let size = Size { desired: replicas(deployment), max: replicas(deployment), ..Size::default() };
    let zones = zones(text(class, "/nodeTemplate/zone"));
    let group =
        NodeGroup::new(deployment.name_any().as_str().into(), launch(class, provider), zones, size);
    Found {
        group: NodeGroup { tags: tags(deployment), ..group },
        provider,
        selector: selector(deployment),
        own: None,
    }
}

fn launch(class: &Value, provider: Provider) -> Option<Launch> {
    let spec = &class["providerSpec"];
    let name = (text(class, "/nodeTemplate/instanceType").or(text(spec, "/machineType")))
        .or(text(spec, "/properties/hardwareProfile/vmSize"))?;
    let spot = text(spec, "/instanceMarketOptions/marketType") == Some("spot")
        || spec["spotPrice"].is_string()
        || spec["scheduling"]["preemptible"] == true;
    let declared =
        ["/nodeTemplate/capacity/cpu", "/nodeTemplate/capacity/memory"].map(|at| text(class, at));
    let cap =
        text(spec, "/spotPrice").or(text(spec, "/instanceMarketOptions/spotOptions/maxPrice"));
    let market = if spot { CapacityType::Spot } else { CapacityType::OnDemand };
    Some(Launch {
        price_cap: cap.and_then(HourlyPrice::quoted_as),
        ..Launch::new(market.into(), vec![provider::machine(provider, name, declared)])
    })
}

/// A Machine's provider id as its Node spells it. `None` where that takes more than we know: on
/// Azure, the Node's has the subscription in it.
pub fn as_on_node(found: &Found, id: &InstanceId) -> Option<InstanceId> {
    let spelled = match (found.provider, &found.group.zones[..]) {
        (Provider::Aws, [zone]) if zone.as_ref() != ANY_ZONE => {
            format!("aws:///{zone}/{}", id.name())
        }
        (Provider::Gcp, _) => id.as_ref().replacen("gce:///", "gce://", 1),
        _ => return None,
    };
    Some(spelled.as_str().into())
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
    fn a_machines_id_is_spelled_as_its_nodes_or_not_at_all() {
        let deployment = serde_json::from_value(json!({"metadata": {"name": "z1"}})).unwrap();
        for (provider, zone, machine, node) in [
            ("AWS", "eu-west-1a", "aws:///eu-west-1/i-1", Some("aws:///eu-west-1a/i-1")),
            ("AWS", "", "aws:///eu-west-1/i-1", None),
            ("GCP", "z", "gce:///p/z/name", Some("gce://p/z/name")),
            ("Azure", "1", "azure:///westeurope/name", None),
        ] {
            let class = json!({"provider": provider, "nodeTemplate": {"zone": zone}});
            let found = translate(&deployment, &class);
            assert_eq!(as_on_node(&found, &machine.into()), node.map(Into::into), "{machine}");
        }
    }
}
