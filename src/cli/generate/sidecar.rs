//! The sidecar of deploy/helm, fitted to one cluster-autoscaler.

use anyhow::{Context, anyhow};
use clap::ValueEnum;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::{self, CloudName};
use crate::kube::{Autoscaler, Cluster};

const TEMPLATE: &str = include_str!("../../../deploy/helm/aws.yaml");
/// Its variables that say how to reach the cloud.
const SHARED: [&str; 8] =
    ["AWS_", "ARM_", "AZURE_", "GOOGLE_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_"];
const DISCOVERY: &str = "SPOT_EXPANDER_NODE_GROUP_AUTO_DISCOVERY";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Template {
    extra_args: std::collections::BTreeMap<String, String>,
    init_containers: [Value; 1],
    extra_volumes: Vec<Value>,
    extra_volume_mounts: Vec<Value>,
    extra_objects: Vec<Value>,
}

pub struct Sidecar {
    pub container: Value,
    pub volumes: Vec<Value>,
    /// For cluster-autoscaler's container.
    pub mounts: Vec<Value>,
    pub flags: std::collections::BTreeMap<String, String>,
    /// Our config map, and the role for the ledger, as the chart's templates.
    pub objects: Vec<Value>,
}

impl Sidecar {
    pub async fn beside(
        autoscaler: &Autoscaler,
        cluster: &Cluster,
        image: &str,
    ) -> anyhow::Result<Self> {
        let template: Template = config::parse(TEMPLATE).map_err(|cause| anyhow!(cause))?;
        let ([mut container], mut flags) = (template.init_containers, template.extra_args);
        flags.insert("expander".into(), format!("grpc,{}", autoscaler.line.expanders()));

        let (settings, theirs) = (settings(autoscaler, cluster).await, &autoscaler.container);
        let is_general = |variable: &Value| {
            let name = variable["name"].as_str().unwrap_or_default();
            name.starts_with("SPOT_EXPANDER_")
                && ![DISCOVERY, "SPOT_EXPANDER_CLOUD"].contains(&name)
        };
        let general = container["env"]
            .as_array()
            .context("the template has no variables")?
            .iter()
            .filter(|one| is_general(one))
            .cloned();
        let shared = theirs.env.iter().flatten().filter(|variable| {
            SHARED.iter().any(|prefix| variable.name.to_uppercase().starts_with(prefix))
        });
        let fitted =
            settings.into_iter().map(|(name, value)| json!({"name": name, "value": value}));
        container["env"] =
            general.chain(fitted).chain(shared.map(|variable| json!(variable))).collect();
        container["image"] = image.into();
        if let Some(sources) = &theirs.env_from {
            container["envFrom"] = json!(sources);
        }
        // One variable can hold only one.
        let specs = autoscaler.line.all(&["--node-group-auto-discovery"]);
        if specs.len() > 1 {
            let flags = specs.iter().map(|spec| format!("--node-group-auto-discovery={spec}"));
            container["args"] = std::iter::once("serve".into()).chain(flags).collect();
        }
        // Credentials, kubeconfigs and roots may be on its volumes.
        let mounts = theirs.volume_mounts.iter().flatten().map(|mount| {
            let mut mount = json!(mount);
            mount["readOnly"] = true.into();
            mount
        });
        container["volumeMounts"]
            .as_array_mut()
            .context("the template has no mounts")?
            .extend(mounts);
        Ok(Self {
            container,
            volumes: template.extra_volumes,
            mounts: template.extra_volume_mounts,
            flags,
            objects: template.extra_objects,
        })
    }
}

/// Our variables that follow from its flags, and those of the cloud that it finds out by itself.
async fn settings(autoscaler: &Autoscaler, cluster: &Cluster) -> Vec<(&'static str, String)> {
    let (line, cloud) = (&autoscaler.line, CloudName::of(&autoscaler.line));
    let lacks =
        |name| autoscaler.container.env.iter().flatten().all(|variable| variable.name != name);
    let own = match cloud {
        CloudName::Aws if lacks("AWS_REGION") => ("AWS_REGION", cluster.region(None).await),
        CloudName::Gcp if lacks("GOOGLE_CLOUD_PROJECT") => {
            let id = cluster.any_node("").await.and_then(|node| node.spec?.provider_id);
            (
                "GOOGLE_CLOUD_PROJECT",
                id.and_then(|id| Some(id.strip_prefix("gce://")?.split('/').next()?.into())),
            )
        }
        CloudName::ClusterApi => {
            ("SPOT_EXPANDER_MACHINE_KUBECONFIG", line.value("--cloud-config").map(Into::into))
        }
        _ => ("", None),
    };
    let specs = line.all(&["--node-group-auto-discovery"]);
    let namespace = autoscaler.namespace();
    let settings = [
        ("SPOT_EXPANDER_CLOUD", cloud.to_possible_value().map(|name| name.get_name().into())),
        (DISCOVERY, <[_; 1]>::try_from(specs).ok().map(|[spec]| spec)),
        ("SPOT_EXPANDER_KUBECONFIG", line.value("--kubeconfig").map(Into::into)),
        (
            "SPOT_EXPANDER_AUTOSCALER_NAMESPACE",
            Some(namespace).filter(|its| Some(its) != autoscaler.deployment.namespace().as_ref()),
        ),
        own,
    ];
    settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
