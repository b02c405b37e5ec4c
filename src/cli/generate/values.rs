//! Adds us to the official chart's values, checks them, or takes us out again.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};
use spot_expander_core::doctor::tuning::Knob;
use spot_expander_core::settings::{Mode, Settings};

use super::chart::{Chart, is_set};
use super::document::Document;
use super::objects::{self, Grant, Watched, is_same, named};
use super::sidecar::{COPIED, Host, NAME, Sidecar, Template, edit_list, edit_under, items, text};
use super::tuned::{TUNED, Tuning, Written};
use super::{Printed, Wanted, policy};
use crate::config::{self, CloudName};

/// On the pod's template, so that `--release` is needed only once.
const RELEASE: &str = "spot-expander.io/release";
const MONITORING: [&str; 2] = ["PodMonitor", "PrometheusRule"];

pub fn add(mut document: Document, path: &Path, wanted: &Wanted) -> anyhow::Result<Printed> {
    ensure_shapes(&document.values)?;
    let template = Template::read()?;
    let given = wanted.release.clone();
    let remembered = || annotation(&document.values, RELEASE);
    let release = given.clone().or(document.installation.release.clone()).or_else(remembered);
    document.installation.release = release;
    let mut values = document.values.clone();
    if wanted.mode.is_some() {
        untune(&mut values);
    }
    let untuned = values.clone();
    let chart = Chart { values: &untuned, installation: &document.installation };
    chart.ensure_sidecars()?;
    let mut host = chart.host()?;
    let mut sidecar = match chart.sidecar() {
        Some(container) => Sidecar(container.clone()),
        None => Sidecar::new(&template, &host)?,
    };
    wanted.tell_release(&mut host, &sidecar);
    let mut notes = doubts(chart, &host);

    let (config, settings) = config_of(&document, path, &template)?;
    let mode = wanted.apply(&mut sidecar, &template, &settings, &mut notes)?;
    if chart.names_groups() {
        host.variables = chart.variables()?;
        let copied = annotation(&values, COPIED).unwrap_or_default();
        annotate(&mut values, COPIED, Some(sidecar.follow(&host, &copied, &mut notes)));
        ensure_located(&sidecar, &host, &mut notes)?;
    }
    if given.is_some() {
        annotate(&mut values, RELEASE, given);
    }
    wire(&mut values, &template, &host, sidecar)?;
    if wanted.mode.is_some() {
        tune(&mut values, &host, mode, &mut notes);
    }

    let config =
        if settings.mode == Some(mode) { config } else { objects::with_mode(&config, mode)? };
    let present: Vec<_> = items(&values["extraObjects"]).cloned().collect();
    let data = named(present.iter(), "ConfigMap").map_or(&Value::Null, |map| &map["data"]);
    put(&mut values, objects::config_map(&host, data, &config));
    for grant in objects::grants(&host, &settings, mode, wanted.allow_surge)? {
        give(&mut values, grant, wanted.prune, &mut notes);
    }
    monitor(&mut values, &host, wanted, &mut notes)?;

    let subscription = values["azureSubscriptionID"].as_str().filter(|id| !id.is_empty());
    let policy = policy::describe(&host, &settings, mode, subscription)?;
    Ok(Printed { text: document.with(values)?, notes, policy })
}

pub fn remove(document: &Document) -> anyhow::Result<Printed> {
    ensure!(document.chart().sidecar().is_some(), "it has no sidecar to remove");
    let mut values = document.values.clone();
    untune(&mut values);
    for key in [COPIED, RELEASE] {
        annotate(&mut values, key, None);
    }
    let is_ours = |name: &Value| name == NAME || text(name).starts_with("spot-expander-");
    for key in ["initContainers", "extraVolumes", "extraVolumeMounts", "extraObjects"] {
        edit_list(&mut values, key, |list| {
            list.retain(|it| !is_ours(&it["name"]) && !is_ours(&it["metadata"]["name"]));
        });
    }
    let without_us = |chain: &Value| text(chain).replace("grpc,", "").replace(",grpc", "");
    edit_map(&mut values, "extraArgs", |flags| {
        flags.retain(|flag, value| !flag.starts_with("grpc-expander-") && value != "grpc");
        if let Some(chain) = flags.get_mut("expander") {
            *chain = without_us(chain).into();
        }
    });
    edit_list(&mut values, "customArgs", |words| {
        words.retain(|word| !text(word).starts_with("--grpc-expander-"));
        for word in words.iter_mut().filter(|word| text(word).starts_with("--expander=")) {
            *word = without_us(word).into();
        }
        words.dedup_by(|one, other| one == other && text(one).starts_with("--expander="));
    });
    let notes =
        vec!["Removes spot-expander. After the upgrade, run `spot-expander uninstall`.".into()];
    Ok(Printed { text: document.with(values)?, notes, policy: String::new() })
}

/// Returns the mode that the sidecar would run in.
pub fn check(document: &Document, path: &Path) -> anyhow::Result<Mode> {
    let fix = format!("run `spot-expander generate --values {} --in-place`", path.display());
    let chart = document.chart();
    let container = chart
        .sidecar()
        .with_context(|| format!("these values have no sidecar: {fix} with --image"))?;
    chart.ensure_sidecars()?;
    let (_, settings) = config_of(document, path, &Template::read()?)?;
    let mode = Sidecar(container.clone()).mode(settings.mode)?;
    if let Some(overruled) = settings.mode.filter(|in_file| *in_file != mode) {
        bail!(
            "the sidecar is set to observe, which overrules `mode: {overruled}`: {fix} with --mode {overruled}"
        );
    }
    let is_present = |ours: &Value| {
        items(&chart.values["extraObjects"])
            .any(|it| is_same(it, ours) && it["rules"] == ours["rules"])
    };
    let grants = objects::grants(&chart.host()?, &settings, mode, false)?;
    let lacking = grants.iter().filter(|it| it.is_needed && !it.objects.iter().all(is_present));
    let features: Vec<_> = lacking.map(|grant| grant.feature).collect();
    ensure!(features.is_empty(), "these values lack the roles for {}: {fix}", features.join(", "));
    Ok(mode)
}

/// The config file as the values have it, and what it says.
fn config_of(
    document: &Document,
    path: &Path,
    template: &Template,
) -> anyhow::Result<(String, Settings)> {
    let given = named(items(&document.values["extraObjects"]), "ConfigMap");
    let Some(given) = given.map(|map| &map["data"]["config.yaml"]).filter(|it| !it.is_null())
    else {
        return Ok((template.config(), Settings::default()));
    };
    let config = given
        .as_str()
        .context("config.yaml must be text: write `config.yaml: |` above its lines")?;
    let rendered = document.chart().render(config).context("in config.yaml")?;
    Ok((config.into(), config::settings_in(path, Ok(document.in_place(&rendered)))?))
}

/// What the values don't show, and could make the result wrong.
fn doubts(chart: Chart, host: &Host) -> Vec<String> {
    let is_new = chart.sidecar().is_none();
    let mut notes = Vec::new();
    if is_new {
        notes.push("The sidecar needs Kubernetes 1.29 and chart 9.42.0, or later. With an earlier chart, cluster-autoscaler exits.".into());
    } else if named(items(&chart.values["extraObjects"]), "ConfigMap").is_none() {
        notes.push(format!(
            "Adds the config map {NAME}. If you keep one elsewhere, move its config.yaml here."
        ));
    }
    if is_new && host.line.release().is_none() && host.line.value("--expander").is_none() {
        notes.push("Takes your expander to be least-waste, as image.tag shows no release. Before 1.33 the default was random: give --autoscaler-version.".into());
    }
    let unseen =
        chart.installation.unseen.or((!chart.names_groups()).then_some("your other files"));
    notes.extend(unseen.map(|place| format!(
        "Can't see the values in {place}. If they set expanders, flags, credentials or a list that this file has too, move those here."
    )));
    if host.kubeconfig().is_some() {
        notes.push("Cluster-autoscaler scales another cluster, where its kubeconfig's user needs deploy/ledger, and for drains or decay deploy/rebalance.".into());
    }
    notes
}

/// Cluster-autoscaler can ask its machine where it runs, and values don't say.
fn ensure_located(sidecar: &Sidecar, host: &Host, notes: &mut Vec<String>) -> anyhow::Result<()> {
    match host.cloud() {
        CloudName::Gcp => ensure!(
            sidecar.has("GOOGLE_CLOUD_PROJECT") || host.discovery().is_empty(),
            "the values don't name the GCP project that holds the node groups: give --project"
        ),
        CloudName::Aws if !sidecar.has("AWS_REGION") && !sidecar.has("AWS_DEFAULT_REGION") => {
            notes.push("The values name no region, so the sidecar must find it in its pod. If `doctor` says that it can't, set awsRegion.".into());
        }
        _ => {}
    }
    Ok(())
}

/// An edit would otherwise replace what the operator meant.
fn ensure_shapes(values: &Value) -> anyhow::Result<()> {
    for key in ["initContainers", "extraVolumes", "extraVolumeMounts", "extraObjects", "customArgs"]
    {
        ensure!(values[key].is_array() || !is_set(&values[key]), "{key} must be a list");
    }
    for key in ["extraArgs", "extraEnv", "podAnnotations"] {
        ensure!(values[key].is_object() || !is_set(&values[key]), "{key} must be a map");
    }
    Ok(())
}

/// Puts the sidecar in the pod, and makes cluster-autoscaler ask it.
fn wire(
    values: &mut Value,
    template: &Template,
    host: &Host,
    sidecar: Sidecar,
) -> anyhow::Result<()> {
    edit_list(values, "initContainers", |list| {
        match list.iter_mut().find(|it| it["name"] == NAME) {
            Some(earlier) => *earlier = sidecar.0,
            None => list.push(sidecar.0),
        }
    });
    values["extraVolumes"] =
        template.volumes(items(&values["extraVolumes"]).cloned().collect())?.into();
    edit_list(values, "extraVolumeMounts", |mounts| {
        if mounts.iter().all(|mount| mount["name"] != NAME) {
            mounts.extend_from_slice(&template.extra_volume_mounts);
        }
    });
    for (flag, value) in template.flags(&host.line) {
        // The last of a flag counts, and `customArgs` come last.
        if host.line.value(&format!("--{flag}")) == values["extraArgs"][&flag].as_str() {
            edit_map(values, "extraArgs", |flags| flags.extend([(flag, value.into())]));
        } else {
            edit_list(values, "customArgs", |words| words.push(format!("--{flag}={value}").into()));
        }
    }
    Ok(())
}

fn tune(values: &mut Value, host: &Host, mode: Mode, notes: &mut Vec<String>) {
    let tuning = Tuning::plan(&host.line, mode);
    annotate(values, TUNED, tuning.annotation());
    notes.extend(tuning.notes);
    for setting in tuning.settings {
        let (map, key) = match setting.knob {
            Knob::Flag(flag) => ("extraArgs", flag.trim_start_matches('-')),
            Knob::Variable(name) => ("extraEnv", name),
        };
        if map == "extraEnv" && !host.sources.is_empty() {
            notes.push(format!("That overrides any {key} in envFromSecret or envFromConfigMap. To keep yours, put its value in extraEnv."));
        }
        edit_map(values, map, |map| map.extend([(key.into(), setting.value().into())]));
    }
}

fn untune(values: &mut Value) {
    let written = annotation(values, TUNED).unwrap_or_default();
    annotate(values, TUNED, None);
    for (key, dashes) in [("extraArgs", "--"), ("extraEnv", "")] {
        edit_map(values, key, |map| {
            map.retain(|name, value| {
                !Written(&written).has(&format!("{dashes}{name}"), &text(value))
            });
        });
    }
}

/// A role outlasts its feature, because the sidecar needs it to undo what that feature did.
fn give(values: &mut Value, grant: Grant, prune: bool, notes: &mut Vec<String>) {
    let is_part = |object: &Value| grant.objects.iter().any(|ours| is_same(ours, object));
    let (feature, is_present) = (grant.feature, items(&values["extraObjects"]).any(is_part));
    if !grant.is_needed && (prune || !is_present) {
        return edit_list(values, "extraObjects", |list| list.retain(|it| !is_part(it)));
    }
    if !is_present {
        notes.push(format!("Adds the roles for {feature}."));
    } else if !grant.is_needed {
        notes.push(format!("Keeps the roles for {feature}, so that the sidecar can undo that. Once it has, --prune removes them."));
    }
    grant.objects.into_iter().for_each(|object| put(values, object));
}

/// Helm fails on a kind that the cluster lacks, so these need a sign that it has the Prometheus Operator.
fn monitor(
    values: &mut Value,
    host: &Host,
    wanted: &Wanted,
    notes: &mut Vec<String>,
) -> anyhow::Result<()> {
    let of_chart = |key: &str, labels: &str, default: Value| {
        let given = Some(&values[key]).filter(|given| is_set(&given["enabled"]))?;
        let all = [&default, &given[labels]].into_iter().filter_map(Value::as_object).flatten();
        let mut labels: Map<_, _> =
            all.map(|(name, value)| (name.clone(), value.clone())).collect();
        labels.retain(|_, value| !value.is_null());
        labels.values_mut().for_each(|value| *value = text(value).into());
        let namespace = given.get("namespace").map_or("monitoring".into(), text);
        Some(Watched {
            namespace: if namespace.is_empty() { host.namespace.clone() } else { namespace },
            labels,
        })
    };
    let monitors =
        of_chart("serviceMonitor", "selector", json!({"release": "prometheus-operator"}));
    let rules = of_chart("prometheusRule", "additionalLabels", Value::Null);
    let earlier = MONITORING.map(|kind| {
        let metadata = &named(items(&values["extraObjects"]), kind)?["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or(&host.namespace).into();
        Some(Watched {
            namespace,
            labels: metadata["labels"].as_object().cloned().unwrap_or_default(),
        })
    });
    let [earlier_monitor, earlier_rule] = earlier;
    let monitor = wanted.watched(host, earlier_monitor.or(monitors.clone()).or(rules.clone()));
    let rule = wanted.watched(host, earlier_rule.or(rules).or(monitors));
    if monitor.is_none() && rule.is_none() {
        notes.push("Adds no PodMonitor and no alerts, as the values show no Prometheus Operator. If you have one, give --prometheus-label.".into());
    }
    if let Some(place) = monitor {
        let mut monitor = objects::pod_monitor(host, place)?;
        // The operator may have set an interval or relabelings.
        if let Some(earlier) = named(items(&values["extraObjects"]), MONITORING[0]) {
            monitor["spec"] = earlier["spec"].clone();
        }
        put(values, monitor);
    }
    if let Some(place) = rule {
        put(values, objects::alerts(host, place)?);
    }
    Ok(())
}

/// In place of any earlier one, whose labels and annotations stay.
fn put(values: &mut Value, mut object: Value) {
    edit_list(values, "extraObjects", |list| {
        match list.iter_mut().find(|it| is_same(it, &object)) {
            Some(earlier) => {
                for (key, value) in earlier["metadata"].as_object().into_iter().flatten() {
                    if object["metadata"].get(key).is_none() {
                        object["metadata"][key] = value.clone();
                    }
                }
                *earlier = object;
            }
            None => list.push(object),
        }
    });
}

fn annotation(values: &Value, key: &str) -> Option<String> {
    values["podAnnotations"][key].as_str().map(Into::into)
}

fn annotate(values: &mut Value, key: &str, value: Option<String>) {
    edit_map(values, "podAnnotations", |map| {
        map.remove(key);
        map.extend(value.map(|value| (key.into(), value.into())));
    });
}

fn edit_map(parent: &mut Value, key: &str, change: impl FnOnce(&mut Map<String, Value>)) {
    let old = parent[key].as_object().cloned().unwrap_or_default();
    edit_under(parent, key, &old, change);
}
