//! What must exist beside the pod: our config map, the roles that its features need, and monitoring.
//! deploy/ defines them, and here they get the real names.

use anyhow::Context;
use serde_json::{Map, Value, json};
use spot_expander_core::model::SingleReplica;
use spot_expander_core::settings::{Mode, Settings};

use super::chart::{BRACES, NAMESPACE};
use super::sidecar::{Host, Machines, NAME, OWN_KUBECONFIG, text};
use super::yaml;

const LEDGER: &str = include_str!("../../../deploy/ledger/rbac.yaml");
const PLAN: &str = include_str!("../../../deploy/rebalance/plan.yaml");
const MARK: &str = include_str!("../../../deploy/rebalance/mark.yaml");
const DRAIN: &str = include_str!("../../../deploy/rebalance/drain.yaml");
const SURGE: &str = include_str!("../../../deploy/rebalance/surge.yaml");
const MACHINES: &str = include_str!("../../../deploy/cluster-api/rbac.yaml");
const WITHDRAWALS: &str = include_str!("../../../deploy/cluster-api/rbac-handover.yaml");
const POD_MONITOR: &str = include_str!("../../../deploy/monitoring/podmonitor.yaml");
const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yaml");
const TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The objects that allow one feature.
pub struct Grant {
    pub feature: &'static str,
    pub is_needed: bool,
    pub objects: Vec<Value>,
}

/// Each that can be given in the pod's own cluster. Drains and decay count in shadow too, so that
/// an edit of the mode is enough to start them.
pub fn grants(
    host: &Host,
    settings: &Settings,
    mode: Mode,
    may_surge: bool,
) -> anyhow::Result<Vec<Grant>> {
    let grant = |feature, is_needed, manifest: &str, namespace: &str| {
        let documents = yaml::documents(manifest).into_iter();
        let mut objects: Vec<_> =
            documents.map(|it| yaml::parse(&manifest[it])).collect::<Result<_, _>>()?;
        for object in &mut objects {
            if let Some(place) = object.pointer_mut("/metadata/namespace") {
                *place = namespace.into();
            }
            if let Some(subjects) = object.get_mut("subjects") {
                *subjects = json!([{"kind": "ServiceAccount", "name": host.account, "namespace": host.namespace}]);
            }
        }
        anyhow::Ok(Grant { feature, is_needed, objects })
    };
    let mut grants = Vec::new();
    if host.kubeconfig().is_some() || host.other_namespace().is_some() {
        // The config map is in the pod's namespace, wherever the ledger is.
        let manifest = LEDGER.replace("name: spot-expander-ledger", "name: spot-expander-config");
        let mut config = grant("the config map", true, &manifest, &host.namespace)?;
        for rules in config.objects.iter_mut().filter_map(|it| it.get_mut("rules")?.as_array_mut())
        {
            rules.retain(|rule| rule["resourceNames"] == json!([NAME]));
        }
        grants.push(config);
    }
    if host.kubeconfig().is_none() {
        let namespace = host.other_namespace().unwrap_or(&host.namespace);
        let surges =
            settings.reserves() && settings.rebalance.single_replica == SingleReplica::Surge;
        for (feature, is_needed, manifest) in [
            ("the config map and the ledger", true, LEDGER),
            ("planning drains or decay", settings.plans_nodes(), PLAN),
            ("marking nodes", settings.changes_nodes(), MARK),
            ("draining", settings.reserves(), DRAIN),
            ("surging single replicas", surges || may_surge, SURGE),
        ] {
            grants.push(grant(feature, is_needed, manifest, namespace)?);
        }
    }
    if host.machines() == Some(Machines::Here) {
        let specs = host.discovery();
        let mut pairs = specs.iter().flat_map(|spec| spec.split([':', ',']));
        let namespace =
            pairs.find_map(|pair| pair.strip_prefix("namespace=")).unwrap_or(&host.namespace);
        grants.push(grant("reading Machines", true, MACHINES, namespace)?);
        grants.push(grant("taking Machines back", mode == Mode::Handover, WITHDRAWALS, namespace)?);
    }
    Ok(grants)
}

/// `data` is what it holds so far.
pub fn config_map(host: &Host, data: &Value, config: &str) -> Value {
    let mut data = data.as_object().cloned().unwrap_or_default();
    data.insert("config.yaml".into(), config.into());
    if host.needs_own_kubeconfig() {
        let cluster = json!({"server": "https://kubernetes.default.svc", "certificate-authority": format!("{TOKEN_FOLDER}/ca.crt")});
        let kubeconfig = json!({
            "current-context": "own",
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own", "namespace": host.namespace}}],
            "clusters": [{"name": "own", "cluster": cluster}],
            "users": [{"name": "own", "user": {"tokenFile": format!("{TOKEN_FOLDER}/token")}}],
        });
        data.insert(OWN_KUBECONFIG.into(), yaml::print(&kubeconfig).into());
    }
    let metadata = json!({"name": NAME, "namespace": host.namespace});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

/// The config file with this mode.
pub fn with_mode(config: &str, mode: Mode) -> anyhow::Result<String> {
    let edited = || {
        let mut keys = yaml::parse(config)?.as_object().cloned().unwrap_or_default();
        keys.insert("mode".into(), mode.to_string().into());
        yaml::edit(config, &keys.into())
    };
    edited()
        .with_context(|| format!("can't edit config.yaml, so write `mode: {mode}` there yourself"))
}

/// Where a Prometheus of the Prometheus Operator looks for an object.
#[derive(Clone)]
pub struct Watched {
    pub namespace: String,
    pub labels: Map<String, Value>,
}

impl Watched {
    fn metadata(self) -> Value {
        json!({"name": NAME, "namespace": self.namespace, "labels": self.labels})
    }
}

pub fn pod_monitor(host: &Host, place: Watched) -> anyhow::Result<Value> {
    let mut monitor = yaml::parse(POD_MONITOR)?;
    monitor["metadata"] = place.metadata();
    monitor["spec"]["selector"] = host.selector.clone();
    monitor["spec"]["namespaceSelector"] = json!({"matchNames": [host.namespace]});
    Ok(monitor)
}

pub fn alerts(host: &Host, place: Watched) -> anyhow::Result<Value> {
    let mut spec = yaml::parse(ALERTS)?;
    // The chart takes each object for a template, and so does Prometheus each summary.
    if host.namespace == NAMESPACE {
        spec = serde_json::from_str(&spec.to_string().replace("{{", BRACES))?;
    }
    let version = &yaml::parse(POD_MONITOR)?["apiVersion"];
    Ok(
        json!({"apiVersion": version, "kind": "PrometheusRule", "metadata": place.metadata(), "spec": spec}),
    )
}

pub fn is_same(one: &Value, other: &Value) -> bool {
    one["kind"] == other["kind"] && one["metadata"]["name"] == other["metadata"]["name"]
}

pub fn named<'a>(mut objects: impl Iterator<Item = &'a Value>, kind: &str) -> Option<&'a Value> {
    objects.find(|object| object["kind"] == kind && text(&object["metadata"]["name"]) == NAME)
}
