//! What the official chart's templates make of a file of values, as far as the sidecar depends on it.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use spot_expander_core::model::{CommandLine, sanitize};

use super::sidecar::{Host, NAME, is_shared, items, text, variable};

pub const NAMESPACE: &str = "{{ .Release.Namespace }}";
const ACCOUNT: &str = r#"{{ include "cluster-autoscaler.serviceAccountName" . }}"#;
/// How a template says `{{`.
pub const BRACES: &str = "{{`{{`}}";
/// The first that has `initContainers`.
const OLDEST: [u32; 2] = [9, 42];
const TAGS: &str = "k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}";

/// What is known of the Helm release, beside its values.
#[derive(Clone, Default)]
pub struct Installation {
    pub release: Option<String>,
    pub namespace: Option<String>,
    /// The chart's, or a range of them.
    pub version: Option<String>,
    /// The chart's name in an umbrella chart.
    pub alias: Option<String>,
    pub global: Value,
    /// A key that brings further values.
    pub unseen: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub struct Chart<'a> {
    pub values: &'a Value,
    pub installation: &'a Installation,
}

impl<'a> Chart<'a> {
    /// The chart renders no Deployment otherwise, so values that don't are only a part.
    pub fn names_groups(self) -> bool {
        let discovery =
            ["clusterName", "namespace", "labels"].map(|key| &self.values["autoDiscovery"][key]);
        discovery.into_iter().chain([&self.values["autoscalingGroups"]]).any(is_set)
    }

    pub fn sidecar(self) -> Option<&'a Value> {
        items(&self.values["initContainers"]).find(|container| container["name"] == NAME)
    }

    /// A range is taken at its lower end only where it can't reach a later minor version.
    pub fn ensure_sidecars(self) -> anyhow::Result<()> {
        let version = self.installation.version.as_deref().unwrap_or_default();
        let numbers = version.trim_start_matches(['v', '~', '=']).split('.').take(2);
        let numbers: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
        ensure!(
            numbers.len() < 2 || numbers[..] >= OLDEST[..] || version.contains(' '),
            "chart {} renders no sidecar, and cluster-autoscaler would then exit: upgrade to 9.42.0 or later first",
            sanitize(version)
        );
        Ok(())
    }

    /// Cluster-autoscaler's pod, but for its variables, which may need the release's name.
    pub fn host(self) -> anyhow::Result<Host> {
        let values = self.values;
        // The chart cuts a key at its first underscore, so that a flag can be repeated.
        let extra = self.entries("extraArgs").map(|(key, value)| {
            let equals = if value.is_null() { "" } else { "=" };
            format!("--{}{equals}{}", key.split('_').next().unwrap_or(key), text(value))
        });
        let words = self
            .own_flags()?
            .into_iter()
            .chain(extra)
            .chain(items(&values["customArgs"]).map(text));
        let mut line = CommandLine::new(&format!(":{}", text(&values["image"]["tag"])), words);
        let indirect = self.entries("extraEnvConfigMaps").chain(self.entries("extraEnvSecrets"));
        line.variables =
            (self.entries("extraEnv").map(|(name, value)| (name.clone(), text(value))))
                .chain(indirect.map(|(name, _)| (name.clone(), String::new())))
                .collect();

        let sources = [("envFromSecret", "secretRef"), ("envFromConfigMap", "configMapRef")];
        let sources = sources.into_iter().filter(|(key, _)| is_set(&values[key]));
        let mut mounts: Vec<_> = (self.entries("extraVolumeSecrets"))
            .map(|(name, secret)| json!({"name": name, "mountPath": secret["mountPath"]}))
            .collect();
        if is_set(&values["clusterAPIKubeconfigSecret"]) {
            let path = self.workload_kubeconfig();
            let folder = path.strip_suffix("/value").unwrap_or(&path);
            mounts.push(json!({"name": "cluster-api-kubeconfig", "mountPath": folder}));
        }
        mounts.extend(items(&values["extraVolumeMounts"]).cloned());
        Ok(Host {
            line,
            variables: Vec::new(),
            sources: sources.map(|(key, kind)| json!({kind: {"name": values[key]}})).collect(),
            mounts,
            namespace: NAMESPACE.into(),
            account: ACCOUNT.into(),
            selector: json!({"matchLabels": {
                "app.kubernetes.io/instance": "{{ .Release.Name }}",
                "app.kubernetes.io/name": r#"{{ include "cluster-autoscaler.name" . }}"#,
            }}),
        })
    }

    /// Those of cluster-autoscaler's that the sidecar needs too.
    pub fn variables(self) -> anyhow::Result<Vec<Value>> {
        let values = self.values;
        let (mut plain, mut secret) = (Vec::new(), Vec::new());
        match &*self.provider() {
            "aws" if is_set(&values["awsRegion"]) => {
                plain.push(("AWS_REGION", self.render(&text(&values["awsRegion"]))?));
                let keys = [
                    ("awsAccessKeyID", ("AWS_ACCESS_KEY_ID", "AwsAccessKeyId")),
                    ("awsSecretAccessKey", ("AWS_SECRET_ACCESS_KEY", "AwsSecretAccessKey")),
                ];
                secret.extend(
                    keys.into_iter().filter_map(|(key, it)| is_set(&values[key]).then_some(it)),
                );
            }
            "azure" => {
                secret.extend([
                    ("ARM_SUBSCRIPTION_ID", "SubscriptionID"),
                    ("ARM_RESOURCE_GROUP", "ResourceGroup"),
                ]);
                if is_set(&values["azureUseWorkloadIdentityExtension"]) {
                    plain.push(("ARM_USE_WORKLOAD_IDENTITY_EXTENSION", "true".into()));
                } else if is_set(&values["azureUseManagedIdentityExtension"]) {
                    plain.push(("ARM_USE_MANAGED_IDENTITY_EXTENSION", "true".into()));
                    secret.push(("ARM_USER_ASSIGNED_IDENTITY_ID", "UserAssignedIdentityID"));
                } else {
                    secret.extend([
                        ("ARM_TENANT_ID", "TenantID"),
                        ("ARM_CLIENT_ID", "ClientID"),
                        ("ARM_CLIENT_SECRET", "ClientSecret"),
                    ]);
                }
            }
            _ => {}
        }
        let reference = |name: &str, kind: &str, object: &Value, key: &Value| {
            let object = if is_set(object) { text(object) } else { self.full_name()? };
            anyhow::Ok(json!({"name": name, "valueFrom": {kind: {"name": object, "key": key}}}))
        };
        let mut variables: Vec<_> =
            plain.iter().map(|(name, value)| variable(name, value)).collect();
        for (name, key) in secret {
            // The chart ignores the override for this one key.
            let is_overridden = key != "UserAssignedIdentityID";
            let object =
                if is_overridden { &values["secretKeyRefNameOverride"] } else { &Value::Null };
            variables.push(reference(name, "secretKeyRef", object, &key.into())?);
        }
        let shared = |key| self.entries(key).filter(|(name, _)| is_shared(name));
        variables.extend(shared("extraEnv").map(|(name, value)| variable(name, &text(value))));
        for (key, kind) in
            [("extraEnvConfigMaps", "configMapKeyRef"), ("extraEnvSecrets", "secretKeyRef")]
        {
            for (name, source) in shared(key) {
                variables.push(reference(name, kind, &source["name"], &source["key"])?);
            }
        }
        Ok(variables)
    }

    /// Helm's `tpl`, for a template that only names values.
    pub fn render(self, template: &str) -> anyhow::Result<String> {
        let mut rendered = template.replace(BRACES, "\0");
        // A value may be a template in its turn, or name itself.
        for _ in 0..100 {
            let Some((before, rest)) = rendered.split_once("{{") else {
                return Ok(rendered.replace('\0', "{{"));
            };
            let (action, after) = rest.split_once("}}").unwrap_or((rest, ""));
            let value = self.look_up(action.trim()).with_context(|| {
                format!(
                    "only Helm can tell what {{{{{}}}}} comes to: write its value out",
                    sanitize(action)
                )
            })?;
            rendered = format!("{before}{value}{after}");
        }
        bail!("the template {} has no end: write its value out", sanitize(template))
    }

    fn look_up(self, action: &str) -> Option<String> {
        let under = |root: &Value, path: &str| {
            let value = root.pointer(&path.replace('.', "/"))?;
            (!value.is_null() && !value.is_object() && !value.is_array()).then(|| text(value))
        };
        match action {
            ".Release.Name" => self.installation.release.clone(),
            ".Release.Namespace" => self.installation.namespace.clone(),
            _ => (action.strip_prefix(".Values.global"))
                .and_then(|path| under(&self.installation.global, path))
                .or_else(|| under(self.values, action.strip_prefix(".Values")?)),
        }
    }

    fn own_flags(self) -> anyhow::Result<Vec<String>> {
        let (provider, discovery) = (self.provider(), &self.values["autoDiscovery"]);
        let mut flags = vec![format!("--cloud-provider={provider}")];
        let (cluster, mut specs) = (text(&discovery["clusterName"]), Vec::new());
        match &*provider {
            "aws" if !cluster.is_empty() => {
                let tags = discovery["tags"]
                    .as_array()
                    .map(|tags| tags.iter().map(text).collect::<Vec<_>>());
                specs.push(format!("asg:tag={}", tags.map_or(TAGS.into(), |tags| tags.join(","))));
            }
            "azure" if !cluster.is_empty() => {
                specs.push(format!(
                    "label:cluster-autoscaler-enabled=true,cluster-autoscaler-name={cluster}"
                ));
            }
            "gce" => {
                specs.extend(items(&self.values["autoscalingGroupsnamePrefix"]).map(|group| {
                    let [name, min, max] =
                        ["name", "minSize", "maxSize"].map(|key| text(&group[key]));
                    format!("mig:namePrefix={name},min={min},max={max}")
                }));
            }
            "clusterapi" => {
                let named = ["clusterName", "namespace"].map(|key| (key, &discovery[key]));
                let labels = items(&discovery["labels"]).filter_map(Value::as_object).flatten();
                let pairs: Vec<_> = (named.into_iter().filter(|(_, value)| is_set(value)))
                    .chain(labels.map(|(key, value)| (key.as_str(), value)))
                    .map(|(key, value)| format!("{key}={}", text(value)))
                    .collect();
                specs
                    .extend((!pairs.is_empty()).then(|| format!("clusterapi:{}", pairs.join(","))));
                flags.extend(self.cluster_api_flags());
            }
            _ => {}
        }
        for spec in specs {
            flags.push(format!("--node-group-auto-discovery={}", self.render(&spec)?));
        }
        Ok(flags)
    }

    fn cluster_api_flags(self) -> Vec<String> {
        let workload = format!("--kubeconfig={}", self.workload_kubeconfig());
        let management = self.or("clusterAPICloudConfigPath", "/etc/kubernetes/mgmt-kubeconfig");
        let management = format!("--cloud-config={management}");
        match &*text(&self.values["clusterAPIMode"]) {
            "incluster-kubeconfig" => vec![management],
            "kubeconfig-incluster" => vec![
                workload,
                "--clusterapi-cloud-config-authoritative".into(),
                format!("--namespace={}", self.or("clusterAPIConfigMapsNamespace", "kube-system")),
            ],
            "kubeconfig-kubeconfig" => vec![workload, management],
            "single-kubeconfig" => vec![workload],
            _ => Vec::new(),
        }
    }

    /// That of the chart's Secret. `initContainers` is no template, so it must be written out there.
    fn full_name(self) -> anyhow::Result<String> {
        let cut = |name: String| {
            let name: String = name.chars().take(63).collect();
            name.strip_suffix('-').unwrap_or(&name).to_owned()
        };
        if is_set(&self.values["fullnameOverride"]) {
            return Ok(cut(text(&self.values["fullnameOverride"])));
        }
        let release = self.installation.release.as_deref().context(
            "the sidecar needs a Secret that the chart names after its Helm release: give that release's name in --release",
        )?;
        let chart = self.installation.alias.as_deref().unwrap_or("cluster-autoscaler");
        let name = self.or("nameOverride", &format!("{}-{chart}", self.provider()));
        Ok(cut(if name == release { name } else { format!("{release}-{name}") }))
    }

    fn provider(self) -> String {
        // A file that is only a part may leave it to another, but its sidecar knows.
        let variables = self.sidecar().filter(|_| !self.names_groups()).map(|it| items(&it["env"]));
        let cloud = variables.into_iter().flatten().find(|it| it["name"] == "SPOT_EXPANDER_CLOUD");
        let default = match cloud.and_then(|variable| variable["value"].as_str()) {
            Some("gcp") => "gce",
            Some("cluster-api") => "clusterapi",
            other => other.unwrap_or("aws"),
        };
        self.or("cloudProvider", default)
    }

    fn workload_kubeconfig(self) -> String {
        self.or("clusterAPIWorkloadKubeconfigPath", "/etc/kubernetes/value")
    }

    fn or(self, key: &str, default: &str) -> String {
        if is_set(&self.values[key]) { text(&self.values[key]) } else { default.into() }
    }

    fn entries(self, key: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.values[key].as_object().into_iter().flatten()
    }
}

/// As a template's `if` sees it.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(on) => *on,
        Value::Number(_) => *value != 0,
        Value::String(text) => !text.is_empty(),
        Value::Array(list) => !list.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}
