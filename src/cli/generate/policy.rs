//! What cluster-autoscaler's cloud identity must be granted, which no Helm value can do.

use serde_json::{Value, json};
use spot_expander_core::model::sanitize;
use spot_expander_core::settings::{Mode, Settings};

use super::sidecar::{Host, Machines, items};
use crate::config::CloudName;

const AWS: &str = include_str!("../../../deploy/aws/iam-policy.json");
const AWS_HANDOVER: &str = include_str!("../../../deploy/aws/iam-policy-handover.json");
const AZURE: &str = include_str!("../../../deploy/azure/role.json");
const GCP: &str = include_str!("../../../deploy/gcp/role.yaml");

/// A sentence, and the policy if there is one. `subscription` is Azure's.
pub fn describe(
    host: &Host,
    settings: &Settings,
    mode: Mode,
    subscription: Option<&str>,
) -> anyhow::Result<String> {
    let weighs_availability = settings.availability_weight > 0.0;
    let elsewhere = |folder| {
        let extra = if mode == Mode::Handover { " and rbac-handover.yaml" } else { "" };
        format!("In the cluster that holds the Machines, grant deploy/{folder}/rbac.yaml{extra}.")
    };
    Ok(match host.cloud() {
        CloudName::Aws => aws(host, mode, weighs_availability)?,
        CloudName::Azure => {
            let role = AZURE.replace(
                "YOUR_SUBSCRIPTION",
                &sanitize(subscription.unwrap_or("YOUR_SUBSCRIPTION")),
            );
            format!(
                "Assign this role to cluster-autoscaler's identity, on the resource group:\n{role}"
            )
        }
        CloudName::Gcp => {
            let extra = if weighs_availability { "  - compute.advice.capacity" } else { "" };
            format!(
                "Enable the Cloud Billing API, and grant this role to cluster-autoscaler's identity:\n{GCP}{extra}"
            )
        }
        CloudName::Gardener => elsewhere("gardener"),
        CloudName::ClusterApi if host.machines() != Some(Machines::Here) => {
            elsewhere("cluster-api")
        }
        CloudName::ClusterApi | CloudName::None => String::new(),
    })
}

fn aws(host: &Host, mode: Mode, weighs_availability: bool) -> anyhow::Result<String> {
    let mut policy: Value = serde_json::from_str(AWS)?;
    let mut statements: Vec<_> = items(&policy["Statement"]).cloned().collect();
    if weighs_availability {
        statements.push(
            json!({"Effect": "Allow", "Action": ["ec2:GetSpotPlacementScores"], "Resource": "*"}),
        );
    }
    let mut advice = "";
    if mode == Mode::Handover {
        let specs = host.discovery();
        let tags = specs
            .iter()
            .filter_map(|spec| spec.strip_prefix("asg:tag="))
            .flat_map(|tags| tags.split(','));
        let mut names = tags
            .filter_map(|tag| tag.split('=').next()?.strip_prefix("k8s.io/cluster-autoscaler/"));
        let name = names.find(|name| *name != "enabled" && !name.contains(['/', '$', '\\']));
        if name.is_none() {
            advice = ". Put your cluster's name for YOUR_CLUSTER, and tag each group k8s.io/cluster-autoscaler/ and that name";
        }
        let launches =
            AWS_HANDOVER.replace("YOUR_CLUSTER", &sanitize(name.unwrap_or("YOUR_CLUSTER")));
        statements.extend(items(&serde_json::from_str::<Value>(&launches)?["Statement"]).cloned());
    }
    policy["Statement"] = statements.into();
    Ok(format!(
        "For the mode {mode}, attach this policy to cluster-autoscaler's IAM role{advice}:\n{policy:#}"
    ))
}
