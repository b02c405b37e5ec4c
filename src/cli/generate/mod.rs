//! `spot-expander generate`: adds us to cluster-autoscaler's Helm values, with no cluster, or prints a
//! patch for the one that runs. It never writes to a cluster.
//!
//! Both describe cluster-autoscaler's pod as a `Host`. The `Sidecar` follows from that alone, and the
//! objects beside the pod also from the config file. So no edit of that file restarts the pod.

mod chart;
mod document;
mod objects;
mod patch;
mod policy;
mod sidecar;
mod tuned;
mod values;
mod yaml;

use std::fs;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use spot_expander_core::model::Release;
use spot_expander_core::settings::{Mode, Settings};
use strum::VariantNames;

pub use self::document::Document;
use self::objects::Watched;
use self::patch::Running;
use self::sidecar::{Host, Sidecar, Template};
pub use self::values::check;
use crate::app::connect;
use crate::config::{self, KubectlFlags};

#[derive(Debug, Args)]
pub struct Generate {
    /// Print this file with us added, and read no cluster. It may hold the chart's values, an
    /// umbrella chart's, a Flux release or an Argo CD application. Without it, print a patch
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,

    /// Change that file, and don't print it
    #[arg(long, requires = "values")]
    in_place: bool,

    /// Take us out of that file instead
    #[arg(long, requires = "values", conflicts_with_all = ["mode", "image"])]
    remove: bool,

    /// Beside a patch, write the config map and the roles to this file
    #[arg(long, value_name = "FILE", conflicts_with = "values")]
    objects: Option<PathBuf>,

    #[command(flatten)]
    wanted: Wanted,

    #[command(flatten)]
    kubectl: KubectlFlags,
}

#[derive(Debug, Default, Args)]
struct Wanted {
    /// Our image, as you have pushed it [default: the one that is installed]
    #[arg(long)]
    image: Option<String>,

    /// Set the mode, and tune cluster-autoscaler for it, which restarts it [default: change neither;
    /// a new install is in shadow]
    #[arg(long, value_parser = PossibleValuesParser::new(Mode::VARIANTS).try_map(|name| name.parse::<Mode>()))]
    mode: Option<Mode>,

    /// Cluster-autoscaler's release, such as 1.36.1 [default: the tag of its image]
    #[arg(long, value_name = "VERSION")]
    autoscaler_version: Option<Release>,

    /// The Helm release's name, where the sidecar needs the chart's Secret
    #[arg(long, value_name = "NAME", requires = "values")]
    release: Option<String>,

    /// On GCP, the project that holds the node groups
    #[arg(long, value_name = "ID")]
    project: Option<String>,

    /// Add a pod monitor and alerts for the Prometheus Operator, with this label; may be repeated
    /// [default: as the chart's own monitor or rule has them]
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    prometheus_label: Vec<(String, String)>,

    /// Add the role that lets single replicas surge, for pods that ask for that by annotation
    #[arg(long)]
    allow_surge: bool,

    /// Remove the roles that the config no longer needs
    #[arg(long, requires = "values")]
    prune: bool,
}

struct Printed {
    text: String,
    /// These two go to standard error.
    notes: Vec<String>,
    policy: String,
}

impl Generate {
    pub async fn run(self) -> anyhow::Result<()> {
        let Printed { text, notes, policy } = match &self.values {
            Some(path) => {
                self.of_values(path).with_context(|| format!("can't use {}", path.display()))?
            }
            None => self.of_cluster().await?,
        };
        match self.values.filter(|_| self.in_place) {
            Some(path) => write(&path, &text)?,
            None => write!(stdout(), "{text}")?,
        }
        eprintln!("{}", format!("{}\n\n{policy}", notes.join("\n")).trim_end());
        Ok(())
    }

    fn of_values(&self, path: &Path) -> anyhow::Result<Printed> {
        let text = config::read(path).map_err(|cause| anyhow!(cause))?;
        let document = document_in(&text)?;
        if self.remove {
            values::remove(&document)
        } else {
            values::add(document, path, &self.wanted)
        }
    }

    async fn of_cluster(&self) -> anyhow::Result<Printed> {
        let cluster = connect::as_kubectl(&self.kubectl, Arc::default()).await?;
        let namespace = self.kubectl.autoscaler_namespace.as_deref();
        let running = Running::read(&cluster, namespace, self.wanted.mode).await?;
        let (printed, objects) = running.generate(&self.wanted, self.objects.as_deref())?;
        self.objects.iter().try_for_each(|path| write(path, &objects))?;
        Ok(printed)
    }
}

impl Wanted {
    /// Gives the sidecar what was asked for, and returns the mode for the config file.
    fn apply(
        &self,
        sidecar: &mut Sidecar,
        template: &Template,
        settings: &Settings,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<Mode> {
        if let Some(image) = &self.image {
            sidecar.0["image"] = image.as_str().into();
        }
        ensure!(
            sidecar.0["image"].is_string(),
            "it has no sidecar yet: give --image. If you have installed one, give --values the file that `generate` printed, or the output of `helm get values`"
        );
        if let Some(project) = &self.project {
            sidecar.set("GOOGLE_CLOUD_PROJECT", project);
        }
        let mode = self.mode.map_or_else(|| sidecar.mode(settings.mode), Ok)?;
        notes.insert(
            0,
            format!(
                "The mode is {mode}. To change it with no restart, edit `mode:` under config.yaml."
            ),
        );
        if sidecar.free_mode(template)? {
            notes.push("Moves the mode from the sidecar's variables to config.yaml. An earlier release can't read it there and only observes, so the image must be of this one.".into());
        }
        Ok(mode)
    }

    /// Where the operator has named cluster-autoscaler's release, that outranks its image's tag.
    fn tell_release(&self, host: &mut Host, sidecar: &Sidecar) {
        if let Some(Release(minor)) = self.autoscaler_version.or(sidecar.autoscaler_release()) {
            host.line.image = format!(":v1.{minor}.0");
        }
    }

    /// `known` is what the values show.
    fn watched(&self, host: &Host, known: Option<Watched>) -> Option<Watched> {
        if self.prometheus_label.is_empty() {
            return known;
        }
        let labels =
            self.prometheus_label.iter().map(|(key, value)| (key.clone(), value.as_str().into()));
        let namespace = known.map_or(host.namespace.clone(), |known| known.namespace);
        Some(Watched { namespace, labels: labels.collect() })
    }
}

fn document_in(text: &str) -> anyhow::Result<Document> {
    ensure!(
        !text.trim().is_empty(),
        "it is empty. `>` empties a file before it is read, so restore it, and use --in-place"
    );
    Document::find(text)?.context(
        "it has no values with cluster-autoscaler's autoDiscovery or autoscalingGroups: give the file that has them, or the output of `helm get values`",
    )
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as in release=prometheus")?;
    Ok((key.into(), value.into()))
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    fs::write(path, text).with_context(|| format!("can't write {}", path.display()))
}

#[cfg(test)]
mod tests;
