//! Keeps the settings in step with the file. Its content is polled, which follows a config map's
//! symlink swap like any other edit.
//!
//! A kubelet takes up to a minute or two to copy an edit, so the config map itself counts while it
//! can be read. While it can't, only a change of the file does: its old content would undo a stop.

use std::path::PathBuf;
use std::sync::Arc;

use spot_expander_core::settings::{Mode, Settings, WriteMode};
use tracing::{error, info};

use super::intervals;
use crate::config;
use crate::config::{ConfigError, Switches};
use crate::kube::Cluster;
use crate::store::Store;

type Content = Result<String, String>;

pub struct ConfigFile {
    path: PathBuf,
    map: Option<ConfigMap>,
    /// The content that was last judged.
    content: Content,
    /// The file as it last stood still, and as it was last read.
    settled: Content,
    latest: Content,
}

/// The one that the file is mounted from.
pub struct ConfigMap {
    pub cluster: Cluster,
    pub name: String,
}

impl ConfigFile {
    pub async fn open(path: PathBuf, map: Option<ConfigMap>) -> Self {
        let content = config::read(&path);
        let mut file =
            Self { path, map, settled: content.clone(), latest: content.clone(), content };
        file.refresh().await;
        file
    }

    pub fn settings(&self) -> Result<Settings, ConfigError> {
        config::settings_in(&self.path, self.content.clone())
    }

    pub async fn follow(mut self, switches: Switches, store: Arc<Store>) {
        let pause = if self.map.is_some() { intervals::CONFIG_MAP } else { intervals::LOCAL };
        loop {
            tokio::time::sleep(pause).await;
            if self.refresh().await {
                self.apply(switches, &store);
            }
        }
    }

    /// Returns whether the content has changed. A file counts once two reads in a row agree, as one
    /// that is half written can be valid.
    async fn refresh(&mut self) -> bool {
        let previous = std::mem::replace(&mut self.latest, config::read(&self.path));
        let edited = (previous == self.latest && previous != self.settled).then_some(previous);
        if let Some(content) = &edited {
            self.settled.clone_from(content);
        }
        let Some(content) = self.read_map().await.map(Ok).or(edited) else { return false };
        std::mem::replace(&mut self.content, content) != self.content
    }

    async fn read_map(&self) -> Option<String> {
        let ConfigMap { cluster, name } = self.map.as_ref()?;
        cluster.config_file(name, self.path.file_name()?.to_str()?).await.ok()?
    }

    fn apply(&self, switches: Switches, store: &Store) {
        let settings = self.settings().map_err(|mistake| mistake.to_string());
        let settings = settings.and_then(|it| switches.over(it).map_err(|why| why.to_string()));
        let mode = settings.as_ref().map(|settings| switches.mode(settings)).ok();
        let changed = settings.map(|settings| store.update(|engine| engine.configure(settings)));
        match &changed {
            Ok(true) => {
                info!(mode = mode.map(tracing::field::display), "reloaded {}", self.path.display());
            }
            Ok(false) => {}
            Err(mistake)
                if store.read(|engine| engine.settings().writes == WriteMode::Unconfigured) =>
            {
                error!("{mistake}; we are not picking until it is mended");
            }
            // A stop must not wait for another mistake to be mended.
            Err(mistake)
                if self.content.as_deref().ok().and_then(config::mode_in) == Some(Mode::Shadow) =>
            {
                store.update(|engine| {
                    let (mode, last) = (Some(Mode::Shadow), engine.settings().clone());
                    engine.configure(Settings { mode, writes: WriteMode::Observe, ..last })
                });
                error!("{mistake}; the last good settings hold, in shadow");
            }
            Err(mistake) => error!("{mistake}; the last good settings hold"),
        }
        store.health.configured("file", changed.err());
    }
}
