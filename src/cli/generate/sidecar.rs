//! The sidecar of deploy/helm, fitted to one cluster-autoscaler.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Value, json};
use spot_expander_core::model::{CommandLine, Release, sanitize};
use spot_expander_core::settings::Mode;

use crate::config::{self, CloudName};

/// That of our container, our config map and the volume that holds our root.
pub const NAME: &str = "spot-expander";
/// On the pod's template. It lists what the sidecar has from cluster-autoscaler, so that a later run
/// can update or remove that, and leave the operator's own additions alone.
pub const COPIED: &str = "spot-expander.io/copied";
/// The key of our config map that tells the sidecar how to reach the cluster that it runs in.
pub const OWN_KUBECONFIG: &str = "own-kubeconfig";
const TEMPLATE: &str = include_str!("../../../deploy/helm/aws.yaml");
/// Its variables that say how to reach the cloud.
const SHARED: [&str; 8] =
    ["AWS_", "ARM_", "AZURE_", "GOOGLE_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_"];
const CLOUD: &str = "SPOT_EXPANDER_CLOUD";
const CONFIG: &str = "SPOT_EXPANDER_CONFIG";
const DEFAULT_MODE: &str = "SPOT_EXPANDER_DEFAULT_MODE";
const DISCOVERY: &str = "SPOT_EXPANDER_NODE_GROUP_AUTO_DISCOVERY";
/// Each would take the choice of mode from the config file. A flag, and its variable.
const OBSERVE: [&str; 2] = ["--observe", "SPOT_EXPANDER_OBSERVE"];
const HANDOVER: [&str; 2] = ["--handover", "SPOT_EXPANDER_HANDOVER"];

/// Cluster-autoscaler's pod. From Helm values, a name here may be a template.
pub struct Host {
    pub line: CommandLine,
    /// Its container's `env`, `envFrom` and `volumeMounts`.
    pub variables: Vec<Value>,
    pub sources: Vec<Value>,
    pub mounts: Vec<Value>,
    pub namespace: String,
    pub account: String,
    pub selector: Value,
}

/// Where Cluster API's objects are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machines<'a> {
    /// In the cluster that the pod runs in.
    Here,
    Behind(&'a str),
}

impl Host {
    pub fn cloud(&self) -> CloudName {
        CloudName::of(&self.line)
    }

    pub fn discovery(&self) -> Vec<String> {
        self.line.all(&["--node-group-auto-discovery"])
    }

    /// Of the cluster that it scales, if it runs in another.
    pub fn kubeconfig(&self) -> Option<&str> {
        self.line.value("--kubeconfig")
    }

    /// That of its config maps, and so of ours, if that is not the pod's.
    pub fn other_namespace(&self) -> Option<&str> {
        let is_other = |name: &&str| *name != self.namespace || self.kubeconfig().is_some();
        self.line.value("--namespace").filter(|name| !name.contains('$')).filter(is_other)
    }

    pub fn machines(&self) -> Option<Machines<'_>> {
        let follows = self.line.switch("--clusterapi-cloud-config-authoritative") != Some(true);
        let file = self.line.value("--cloud-config").or(self.kubeconfig().filter(|_| follows));
        (self.cloud() == CloudName::ClusterApi)
            .then(|| file.map_or(Machines::Here, Machines::Behind))
    }

    /// With `--kubeconfig`, the sidecar can be told of its own cluster only by a file.
    pub fn needs_own_kubeconfig(&self) -> bool {
        self.machines() == Some(Machines::Here) && self.kubeconfig().is_some()
    }

    /// Our variables that follow from its flags, and its own that say how to reach the cloud.
    fn variables_for_us(&self) -> Vec<Value> {
        let machines = match self.machines() {
            Some(Machines::Behind(file)) if Some(file) != self.kubeconfig() => Some(file.into()),
            _ => self.needs_own_kubeconfig().then(|| format!("/etc/{NAME}/{OWN_KUBECONFIG}")),
        };
        let settings = [
            (CLOUD, self.cloud().to_possible_value().map(|name| name.get_name().into())),
            (DISCOVERY, <[_; 1]>::try_from(self.discovery()).ok().map(|[spec]| spec)),
            ("SPOT_EXPANDER_KUBECONFIG", self.kubeconfig().map(Into::into)),
            ("SPOT_EXPANDER_MACHINE_KUBECONFIG", machines),
            ("SPOT_EXPANDER_AUTOSCALER_NAMESPACE", self.other_namespace().map(Into::into)),
        ];
        let settings =
            settings.into_iter().filter_map(|(name, value)| Some(variable(name, &value?)));
        let shared = self.variables.iter().filter(|it| is_shared(&text(&it["name"])));
        settings.chain(shared.cloned()).collect()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    /// These two are for cluster-autoscaler's container.
    extra_args: BTreeMap<String, String>,
    pub extra_volume_mounts: Vec<Value>,
    init_containers: [Value; 1],
    extra_volumes: Vec<Value>,
    extra_objects: Vec<Value>,
}

impl Template {
    pub fn read() -> anyhow::Result<Self> {
        config::parse(TEMPLATE).map_err(|cause| anyhow!(cause))
    }

    /// The config file of a new install.
    pub fn config(&self) -> String {
        self.extra_objects.first().map(|map| text(&map["data"]["config.yaml"])).unwrap_or_default()
    }

    /// Those that cluster-autoscaler lacks to ask us, without their dashes.
    pub fn flags(&self, line: &CommandLine) -> BTreeMap<String, String> {
        let mut flags = self.extra_args.clone();
        flags.retain(|flag, _| flag != "expander" && line.value(&format!("--{flag}")).is_none());
        if line.expanders().split(',').all(|expander| expander != "grpc") {
            flags.insert("expander".into(), format!("grpc,{}", line.expanders()));
        }
        flags
    }

    /// The pod's, with ours.
    pub fn volumes(&self, mut volumes: Vec<Value>) -> anyhow::Result<Vec<Value>> {
        for ours in &self.extra_volumes {
            let Some(given) = volumes.iter_mut().find(|it| it["name"] == ours["name"]) else {
                volumes.push(ours.clone());
                continue;
            };
            ensure!(given["configMap"]["name"] == ours["configMap"]["name"], other_config());
            if given["emptyDir"].is_object() {
                given["emptyDir"]["medium"] = ours["emptyDir"]["medium"].clone();
            }
        }
        Ok(volumes)
    }

    /// Our variables that are the same on every cloud.
    fn general(&self) -> impl Iterator<Item = &Value> {
        items(&self.init_containers[0]["env"]).filter(|variable| {
            let name = text(&variable["name"]);
            name.starts_with("SPOT_EXPANDER_") && name != DISCOVERY && name != CLOUD
        })
    }
}

/// Our container.
pub struct Sidecar(pub Value);

impl Sidecar {
    /// With no image yet.
    pub fn new(template: &Template, host: &Host) -> anyhow::Result<Self> {
        ensure!(
            host.line.value("--grpc-expander-url").is_none(),
            "cluster-autoscaler already asks a gRPC expander, and can ask only one"
        );
        let mut container = template.init_containers[0].clone();
        container["env"] = template.general().cloned().collect();
        container["image"] = Value::Null;
        Ok(Self(container))
    }

    /// The mode that it runs in, where the config file has this one.
    pub fn mode(&self, in_file: Option<Mode>) -> anyhow::Result<Mode> {
        if self.switch(OBSERVE)? {
            return Ok(Mode::Shadow);
        }
        let default = match self.value(DEFAULT_MODE) {
            _ if self.switch(HANDOVER)? => Mode::Handover,
            Some(name) => name.parse().with_context(|| format!("{DEFAULT_MODE} names no mode"))?,
            None => Mode::Pick,
        };
        Ok(in_file.unwrap_or(default))
    }

    /// Leaves the mode to the config file. Returns whether it had been set here.
    pub fn free_mode(&mut self, template: &Template) -> anyhow::Result<bool> {
        let stock = template.general().find(|it| it["name"] == CONFIG).map(|it| text(&it["value"]));
        ensure!(self.value(CONFIG).is_none_or(|path| Some(path) == stock), other_config());
        let before = self.0.clone();
        if !self.has(DEFAULT_MODE) {
            let lacking: Vec<_> =
                template.general().filter(|it| !self.has(&text(&it["name"]))).collect();
            edit_list(&mut self.0, "env", |list| list.extend(lacking.into_iter().cloned()));
        }
        self.set(DEFAULT_MODE, "shadow");
        for [flag, name] in [OBSERVE, HANDOVER] {
            edit_list(&mut self.0, "args", |words| words.retain(|word| word != flag));
            edit_list(&mut self.0, "env", |variables| variables.retain(|it| it["name"] != name));
        }
        Ok(self.0 != before)
    }

    /// Gives it the host's cloud, discovery and credentials. `copied` is the value of [`COPIED`], and
    /// the next one is returned.
    pub fn follow(&mut self, host: &Host, copied: &str, notes: &mut Vec<String>) -> String {
        let specs = host.discovery();
        // One variable can hold only one.
        let several = specs.iter().filter(|_| specs.len() > 1);
        let words = several.map(|spec| format!("--node-group-auto-discovery={spec}").into());
        // Credentials, kubeconfigs and roots may be on its volumes.
        let mounts = host.mounts.iter().filter(|it| it.is_object() && it["name"] != NAME);
        let mounts = mounts.cloned().map(|mut mount| {
            mount["readOnly"] = true.into();
            mount
        });
        let was_copied = |item: &Value| copied.split(' ').any(|name| name == identity(item));
        let mut now = Vec::new();
        for (key, wanted) in [
            ("args", words.collect()),
            ("env", host.variables_for_us()),
            ("envFrom", host.sources.clone()),
            ("volumeMounts", mounts.collect()),
        ] {
            edit_list(&mut self.0, key, |list| {
                list.retain(|it| {
                    !was_copied(it) || wanted.iter().any(|new| identity(new) == identity(it))
                });
                for (index, new) in wanted.iter().enumerate() {
                    let name = identity(new);
                    // Of two variables with one name, the later counts.
                    if wanted[index + 1..].iter().any(|later| identity(later) == name) {
                        continue;
                    }
                    match list.iter_mut().find(|it| identity(it) == name) {
                        None => list.push(new.clone()),
                        Some(old) if was_copied(old) || old == new => old.clone_from(new),
                        Some(_) => {
                            let name = sanitize(&name);
                            notes.push(format!("Leaves the sidecar's {name} alone, though cluster-autoscaler's differs."));
                            continue;
                        }
                    }
                    now.push(name);
                }
            });
        }
        now.join(" ")
    }

    /// Cluster-autoscaler's, if the operator has told the sidecar.
    pub fn autoscaler_release(&self) -> Option<Release> {
        self.value("SPOT_EXPANDER_AUTOSCALER_VERSION")?.parse().ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        edit_list(&mut self.0, "env", |list| {
            match list.iter_mut().rfind(|it| it["name"] == name) {
                Some(earlier) => *earlier = variable(name, value),
                None => list.push(variable(name, value)),
            }
        });
    }

    /// Empty if it comes from a Secret or the like.
    pub fn value(&self, name: &str) -> Option<String> {
        items(&self.0["env"]).filter(|it| it["name"] == name).last().map(|it| text(&it["value"]))
    }

    fn switch(&self, [flag, name]: [&str; 2]) -> anyhow::Result<bool> {
        let value = self.value(name).map(|value| value.to_lowercase());
        ensure!(
            value.as_deref() != Some(""),
            "the sidecar's {name} can't be read here: write its value out"
        );
        let is_on = value.is_some_and(|it| ["true", "t", "yes", "y", "on", "1"].contains(&&*it));
        Ok(is_on || items(&self.0["args"]).any(|word| word == flag))
    }
}

fn other_config() -> String {
    format!(
        "the sidecar must take config.yaml from the config map {NAME}: move your config there, as in deploy/helm"
    )
}

/// What tells an argument, a variable, a source of variables or a mount from its neighbours.
fn identity(item: &Value) -> String {
    let names = [
        item,
        &item["mountPath"],
        &item["name"],
        &item["secretRef"]["name"],
        &item["configMapRef"]["name"],
    ];
    names.into_iter().find_map(Value::as_str).unwrap_or_default().into()
}

/// Those that tune cluster-autoscaler mean nothing to us.
pub fn is_shared(name: &str) -> bool {
    let is_tuning = name.starts_with("AZURE_ENABLE_") || name.starts_with("AZURE_VMSS_");
    !is_tuning && SHARED.iter().any(|prefix| name.to_uppercase().starts_with(prefix))
}

pub fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

/// Nothing, for what is not a list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A value as a template prints it.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Changes the list or the map under this key. The key is added if it must be, and goes if the
/// change empties it.
pub fn edit_under<T>(parent: &mut Value, key: &str, old: &T, change: impl FnOnce(&mut T))
where
    T: Clone + Default + PartialEq + Into<Value>,
{
    let mut new = old.clone();
    change(&mut new);
    if let Some(keys) = parent.as_object_mut().filter(|_| new != *old) {
        if new == T::default() {
            keys.remove(key);
        } else {
            keys.insert(key.into(), new.into());
        }
    }
}

pub fn edit_list(parent: &mut Value, key: &str, change: impl FnOnce(&mut Vec<Value>)) {
    let old = items(&parent[key]).cloned().collect();
    edit_under(parent, key, &old, change);
}
