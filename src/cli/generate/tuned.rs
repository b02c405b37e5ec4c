//! Which of cluster-autoscaler's settings we write, and which are the operator's.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Container, Secret};
use kube::{Api, ResourceExt};
use spot_expander_core::doctor::tuning::{Knob, Setting};
use spot_expander_core::model::{CommandLine, sanitize};
use spot_expander_core::settings::Mode;

use crate::kube::{Autoscaler, Cluster};

/// On the pod's template. It lists what we wrote, so that a later run can tell that from the
/// operator's own settings.
pub const TUNED: &str = "spot-expander.io/tuned";

/// What an earlier run wrote. A setting whose value has since changed is the operator's.
#[derive(Clone, Copy)]
pub struct Written<'a>(pub &'a str);

impl<'a> Written<'a> {
    pub fn on(autoscaler: &'a Autoscaler) -> Self {
        let annotation = || {
            let template = &autoscaler.deployment.spec.as_ref()?.template;
            template.metadata.as_ref()?.annotations.as_ref()?.get(TUNED)
        };
        Self(annotation().map_or("", String::as_str))
    }

    pub fn has(self, name: &str, value: &str) -> bool {
        self.0.split_whitespace().any(|setting| setting.split_once('=') == Some((name, value)))
    }

    /// The container as the operator would have it without our tuning.
    pub fn undo(self, container: &Container) -> Container {
        let mut container = container.clone();
        for setting in self.0.split_whitespace() {
            // Only one copy is ours.
            for words in container.args.iter_mut().chain(&mut container.command) {
                if let Some(index) = words.iter().rposition(|word| word == setting) {
                    words.remove(index);
                    break;
                }
            }
        }
        if let Some(variables) = &mut container.env {
            variables.retain(|it| !self.has(&it.name, it.value.as_deref().unwrap_or_default()));
        }
        container
    }
}

/// The running flags and variables, less those that we wrote.
pub fn operators_line(autoscaler: &Autoscaler) -> CommandLine {
    let written = Written::on(autoscaler);
    let container = written.undo(&autoscaler.container);
    let words = container.command.iter().chain(&container.args).flatten();
    let mut line = CommandLine::new(&autoscaler.line.image, words);
    line.variables.clone_from(&autoscaler.line.variables);
    line.variables.retain(|name, value| !written.has(name, value));
    line
}

/// The variables that `envFrom` gives cluster-autoscaler, without their values. Ours would
/// override them. A source is read only if we have a variable to write.
pub async fn inherited(
    autoscaler: &Autoscaler,
    cluster: &Cluster,
    mode: Mode,
) -> kube::Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    if Setting::all(&autoscaler.line, mode).all(|it| matches!(it.knob, Knob::Flag(_))) {
        return Ok(variables);
    }
    let namespace = autoscaler.deployment.namespace().unwrap_or_default();
    for source in autoscaler.container.env_from.iter().flatten() {
        let mut keys = Vec::new();
        if let Some(map) = &source.config_map_ref {
            let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), &namespace);
            let data = api.get_opt(&map.name).await?.and_then(|map| map.data);
            keys.extend(data.into_iter().flat_map(BTreeMap::into_keys));
        }
        if let Some(secret) = &source.secret_ref {
            let api = Api::<Secret>::namespaced(cluster.client.clone(), &namespace);
            let data = api.get_opt(&secret.name).await?.and_then(|secret| secret.data);
            keys.extend(data.into_iter().flat_map(BTreeMap::into_keys));
        }
        let prefix = source.prefix.as_deref().unwrap_or_default();
        variables.extend(keys.iter().map(|key| (format!("{prefix}{key}"), String::new())));
    }
    Ok(variables)
}

/// What to write for one mode.
pub struct Tuning {
    pub settings: Vec<&'static Setting>,
    /// For the header: each setting that is written, left alone or held back.
    pub notes: Vec<String>,
}

impl Tuning {
    /// `line` has the operator's own settings, and none that we wrote.
    pub fn plan(line: &CommandLine, mode: Mode) -> Self {
        let release = line.release();
        let (mut settings, mut notes) = (Vec::new(), Vec::new());
        for setting in Setting::all(line, mode) {
            let (name, reason) = (setting.knob.name(), setting.reason);
            if let Some(value) = setting.given(line) {
                let equals = if value.is_empty() { "" } else { "=" };
                let advice = match setting.is_met_by(&value) {
                    Some(true) => String::new(),
                    _ => format!(" We would set {}: {reason}.", setting.value()),
                };
                notes
                    .push(format!("Leaves your {name}{equals}{} alone.{advice}", sanitize(&value)));
            } else if setting.is_needed_in(release) {
                notes.push(format!("Gives cluster-autoscaler {setting}: {reason}."));
                settings.push(setting);
            } else if release.is_none() {
                notes.push(format!(
                    "Leaves {setting} out, since the image's tag shows no release: give --autoscaler-version."
                ));
            }
        }
        Self { settings, notes }
    }

    /// The value of [`TUNED`], if anything is written.
    pub fn annotation(&self) -> Option<String> {
        let settings: Vec<_> = self.settings.iter().map(ToString::to_string).collect();
        (!settings.is_empty()).then(|| settings.join(" "))
    }
}
