//! For a cluster-autoscaler that Helm doesn't manage: a strategic merge patch for its Deployment, and
//! the objects to apply beside it. The patch is whole, so that under Kustomize it can replace an
//! earlier one.

use std::path::Path;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use spot_expander_core::doctor::tuning::Knob;
use spot_expander_core::model::CommandLine;
use spot_expander_core::settings::{Mode, Settings};

use super::sidecar::{COPIED, Host, NAME, Sidecar, Template, edit_list, items, text, variable};
use super::tuned::{self, TUNED, Tuning, Written};
use super::{Printed, Wanted, objects, policy, yaml};
use crate::config::{self, CloudName};
use crate::kube::{Autoscaler, Cluster};

/// The first with native sidecars.
const OLDEST_KUBERNETES: u32 = 29;
/// Where deploy/kustomize keeps our variables.
const COMPONENT_MAP: &str = "spot-expander-env";

/// What the cluster holds.
pub struct Running {
    pub autoscaler: Autoscaler,
    /// The data of our config map.
    pub data: Value,
    /// Its flags and variables, less those that we wrote.
    pub operators_line: CommandLine,
    /// The variable that says where the cloud is, which cluster-autoscaler finds out by itself.
    pub location: Option<(&'static str, String)>,
}

impl Running {
    pub async fn read(
        cluster: &Cluster,
        namespace: Option<&str>,
        mode: Option<Mode>,
    ) -> anyhow::Result<Self> {
        let found = cluster.find_autoscaler(namespace).await;
        let autoscaler = found.context("can't look for cluster-autoscaler's Deployment")?;
        let autoscaler = autoscaler.context("no Deployment runs cluster-autoscaler: if your platform runs it for you, see docs/publishing.md")?;
        if !autoscaler.has_sidecar() {
            ensure_native_sidecars(cluster).await?;
        }
        let namespace = autoscaler.deployment.namespace().unwrap_or_default();
        let map =
            Api::<ConfigMap>::namespaced(cluster.client.clone(), &namespace).get_opt(NAME).await;
        let map =
            map.context("can't read the config map spot-expander, to keep your edits of it")?;
        let mut operators_line = tuned::operators_line(&autoscaler);
        let inherited = tuned::inherited(&autoscaler, cluster, mode.unwrap_or(Mode::Shadow)).await;
        let inherited = inherited.context(
            "can't read cluster-autoscaler's envFrom, to see which variables you have set",
        )?;
        for (name, value) in inherited {
            operators_line.variables.entry(name).or_insert(value);
        }
        let location = match CloudName::of(&autoscaler.line) {
            CloudName::Aws => Some("AWS_REGION").zip(cluster.region(None).await),
            CloudName::Gcp => {
                let id = cluster.any_node("").await.and_then(|node| node.spec?.provider_id);
                let project =
                    id.and_then(|id| Some(id.strip_prefix("gce://")?.split('/').next()?.into()));
                Some("GOOGLE_CLOUD_PROJECT").zip(project)
            }
            _ => None,
        };
        Ok(Self { autoscaler, data: json!(map.and_then(|map| map.data)), operators_line, location })
    }

    /// The patch, and the objects. A change of mode is refused unless the objects are kept.
    pub fn generate(
        &self,
        wanted: &Wanted,
        objects_file: Option<&Path>,
    ) -> anyhow::Result<(Printed, String)> {
        let (template, deployment) = (Template::read()?, &self.autoscaler.deployment);
        let (mut host, running) = (self.host(), self.sidecar()?);
        let mut sidecar = match running.clone() {
            Some(container) => Sidecar(container),
            None => Sidecar::new(&template, &host)?,
        };
        wanted.tell_release(&mut host, &sidecar);
        let given = self.data["config.yaml"].as_str();
        let settings =
            config::settings_in(Path::new("config.yaml"), Ok(given.unwrap_or_default().into()))?;
        let mut notes = Vec::new();
        let mode = wanted.apply(&mut sidecar, &template, &settings, &mut notes)?;
        ensure!(
            objects_file.is_some() || settings.mode.unwrap_or(Mode::Shadow) == mode,
            "the mode {mode} goes in the config map {NAME}, which a patch can't change: give --objects FILE, and apply that file too"
        );
        let mut annotations = json!(
            deployment.spec.as_ref().and_then(|it| it
                .template
                .metadata
                .as_ref()?
                .annotations
                .as_ref())
        );
        let copied = sidecar.follow(&host, &text(&annotations[COPIED]), &mut notes);
        if let Some((name, value)) = self.location.as_ref().filter(|(name, _)| !sidecar.has(name)) {
            sidecar.set(name, value);
        }
        let tuning = wanted.mode.map(|mode| Tuning::plan(&host.line, mode));
        let tuned = tuning.as_ref().map_or(annotations[TUNED].take(), |it| it.annotation().into());
        annotations = json!({COPIED: copied});
        if !tuned.is_null() || !Written::on(&self.autoscaler).0.is_empty() {
            annotations[TUNED] = tuned;
        }
        let pod = json!({
            "containers": [self.container(&template, &host, tuning.as_ref())?],
            "volumes": template.volumes(self.our_volumes(&sidecar, &host))?,
            "initContainers": [with_deletions(sidecar.0, &running.unwrap_or_default())],
        });
        notes.extend(tuning.into_iter().flat_map(|tuning| tuning.notes));
        notes.extend(self.next_steps(objects_file));

        let metadata = json!({"name": deployment.name_any(), "namespace": host.namespace});
        let spec = json!({"template": {"metadata": {"annotations": annotations}, "spec": pod}});
        let patch = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
        let config = objects::with_mode(&given.map_or(template.config(), Into::into), mode)?;
        let objects = self.objects(&host, &config, &settings, mode, wanted)?;
        let policy = policy::describe(&host, &settings, mode, subscription(&host).as_deref())?;
        Ok((Printed { text: yaml::print(&patch), notes, policy }, objects))
    }

    fn host(&self) -> Host {
        let Autoscaler { deployment, container, .. } = &self.autoscaler;
        let container = json!(container);
        let [variables, sources, mounts] =
            ["env", "envFrom", "volumeMounts"].map(|key| items(&container[key]).cloned().collect());
        Host {
            line: self.operators_line.clone(),
            variables,
            sources,
            mounts,
            namespace: deployment.namespace().unwrap_or_default(),
            account: self.autoscaler.account().into(),
            selector: json!(deployment.spec.as_ref().map(|spec| &spec.selector)),
        }
    }

    fn sidecar(&self) -> anyhow::Result<Option<Value>> {
        let mut containers =
            self.autoscaler.pod.init_containers.iter().flatten().map(|it| json!(it));
        // Kustomize renames that config map with each edit, and a patch would pin today's name.
        let is_from_component = |container: &Value| {
            items(&container["envFrom"])
                .any(|it| text(&it["configMapRef"]["name"]).starts_with(COMPONENT_MAP))
        };
        let found = containers.find(|it| it["name"] == NAME && !is_from_component(it));
        ensure!(
            found.is_some() || !self.autoscaler.has_sidecar(),
            "its sidecar is not one that `generate` writes: set the mode by hand, and `doctor` then names the flags"
        );
        Ok(found)
    }

    fn our_volumes(&self, sidecar: &Sidecar, host: &Host) -> Vec<Value> {
        let is_ours = |volume: &Value| {
            let mounts_it = |mount: &Value| mount["name"] == volume["name"];
            volume["name"] == NAME
                || items(&sidecar.0["volumeMounts"]).any(mounts_it)
                    && !host.mounts.iter().any(mounts_it)
        };
        self.autoscaler.pod.volumes.iter().flatten().map(|it| json!(it)).filter(is_ours).collect()
    }

    /// Cluster-autoscaler's. Kubernetes replaces its words, and merges its variables by name. With no
    /// `tuning`, the one that it has stays.
    fn container(
        &self,
        template: &Template,
        host: &Host,
        tuning: Option<&Tuning>,
    ) -> anyhow::Result<Value> {
        let (running, written) = (&self.autoscaler.container, Written::on(&self.autoscaler));
        let mut words = running.command.iter().chain(&running.args).flatten();
        ensure!(
            !words.any(|word| word == "-c"),
            "its flags go through a shell, so add ours by hand: see docs/spot-first.md"
        );
        let flags = template.flags(&host.line).into_iter();
        let mut flags: Vec<_> = flags.map(|(flag, value)| format!("--{flag}={value}")).collect();
        let mut variables = Vec::new();
        for setting in tuning.iter().flat_map(|tuning| &tuning.settings) {
            match setting.knob {
                Knob::Flag(_) => flags.push(setting.to_string()),
                Knob::Variable(name) => variables.push(variable(name, &setting.value())),
            }
        }
        for (name, value) in &self.autoscaler.line.variables {
            if written.has(name, value) && variables.iter().all(|kept| kept["name"] != *name) {
                let deleted = json!({"name": name, "$patch": "delete"});
                variables.push(if tuning.is_some() { deleted } else { variable(name, value) });
            }
        }

        let theirs = if tuning.is_some() { written.undo(running) } else { running.clone() };
        let mut mounts: Vec<_> =
            host.mounts.iter().filter(|it| it["name"] == NAME).cloned().collect();
        if mounts.is_empty() {
            mounts.clone_from(&template.extra_volume_mounts);
        }
        let mut patch = json!({"name": running.name, "volumeMounts": mounts});
        if theirs.command != running.command {
            patch["command"] = json!(theirs.command);
        }
        // The last of a flag counts, so theirs all stay.
        let (key, words) = match (theirs.args, theirs.command) {
            (None, Some(command)) => ("command", command),
            (args, _) => ("args", args.unwrap_or_default()),
        };
        patch[key] = [words, flags].concat().into();
        edit_list(&mut patch, "env", |list| list.extend(variables));
        Ok(patch)
    }

    fn objects(
        &self,
        host: &Host,
        config: &str,
        settings: &Settings,
        mode: Mode,
        wanted: &Wanted,
    ) -> anyhow::Result<String> {
        let mut all = vec![objects::config_map(host, &self.data, config)];
        let grants = objects::grants(host, settings, mode, wanted.allow_surge)?.into_iter();
        all.extend(grants.filter(|grant| grant.is_needed).flat_map(|grant| grant.objects));
        if let Some(place) = wanted.watched(host, None) {
            all.extend([objects::pod_monitor(host, place.clone())?, objects::alerts(host, place)?]);
        }
        Ok(all.iter().map(yaml::print).collect::<Vec<_>>().join("---\n"))
    }

    fn next_steps(&self, objects_file: Option<&Path>) -> Vec<String> {
        let deployment = &self.autoscaler.deployment;
        let (name, namespace) = (deployment.name_any(), deployment.namespace().unwrap_or_default());
        let mut steps = vec![
            objects_file.map_or(
                "The config map and the roles are no part of a patch: give --objects FILE to get them.".into(),
                |file| format!("First run: kubectl apply -f {}", file.display()),
            ),
            format!("Give the patch to Kustomize, or run: kubectl -n {namespace} patch deployment {name} --patch-file PATCH"),
        ];
        if deployment.labels().contains_key("helm.sh/chart") {
            steps.push("Helm manages this Deployment, and would undo the patch: give its values in --values instead.".into());
        }
        steps
    }
}

fn subscription(host: &Host) -> Option<String> {
    let variable = host.variables.iter().find(|it| it["name"] == "ARM_SUBSCRIPTION_ID")?;
    variable["value"].as_str().map(Into::into)
}

/// Kubernetes merges these lists, so a patch must name what is to go from them.
fn with_deletions(mut container: Value, running: &Value) -> Value {
    for (list, key) in [("env", "name"), ("volumeMounts", "mountPath")] {
        edit_list(&mut container, list, |kept| {
            let gone =
                items(&running[list]).filter(|old| kept.iter().all(|it| it[key] != old[key]));
            let gone: Vec<_> = gone.map(|old| json!({key: old[key], "$patch": "delete"})).collect();
            kept.extend(gone);
        });
    }
    if container.get("envFrom").is_none() && running.get("envFrom").is_some() {
        container["envFrom"] = Value::Null;
    }
    container
}

async fn ensure_native_sidecars(cluster: &Cluster) -> anyhow::Result<()> {
    let version =
        cluster.client.apiserver_version().await.context("can't read the cluster's version")?;
    let minor = version.minor.trim_end_matches('+').parse();
    ensure!(
        minor.is_ok_and(|minor: u32| minor >= OLDEST_KUBERNETES),
        "native sidecars need Kubernetes 1.{OLDEST_KUBERNETES}: use deploy/kustomize/standalone"
    );
    Ok(())
}
