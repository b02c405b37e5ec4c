//! `spot-expander clear`.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, bail};
use clap::Args;
use http::StatusCode;
use spot_expander_core::model::sanitize;

use super::inspect;
use super::leader::Leader;
use crate::admin::socket::{self, Cleared};
use crate::app::connect;
use crate::config::{KubectlFlags, StateDir};

#[derive(Debug, Args)]
pub struct Clear {
    /// The group, by its name or its id
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    group: Option<String>,

    /// Every group
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    state: StateDir,

    #[command(flatten)]
    kubectl: KubectlFlags,
}

impl Clear {
    pub async fn run(self) -> anyhow::Result<()> {
        let path = socket::path(&self.state.dir);
        // In our pod, the variables are the server's own, and name the cluster that it reads.
        if path.exists() && (connect::is_in_cluster() || !self.kubectl.names_cluster()) {
            return self.beside(&path).await;
        }
        let leader = Leader::connect(&self.kubectl).await.with_context(|| unreachable(&path))?;
        let which = self.group.map_or(vec!["--all".into()], |group| vec!["--".into(), group]);
        let arguments = [vec!["clear".into()], which].concat();
        leader.run(&arguments).await?;
        leader.run_in_standbys(&arguments).await
    }

    async fn beside(self, path: &Path) -> anyhow::Result<()> {
        let client = inspect::client().unix_socket(path).build()?;
        let request = client.post(format!("http://localhost{}", socket::CLEAR)).json(&self.group);
        let reply = request.send().await.with_context(|| unreachable(path))?;
        if reply.status() == StatusCode::NOT_FOUND {
            bail!("no group is named {:?}: `status` lists them", self.group.unwrap_or_default());
        }
        let Cleared { ended, leader } = reply.error_for_status()?.json().await?;
        if let Some(leader) = leader.as_deref().map(sanitize) {
            bail!(
                "this replica is a standby, and the leader in {leader} is not cleared: run `clear` on your own machine, or in that pod"
            );
        }
        if ended.is_empty() {
            writeln!(stdout(), "no backoff was in force")?;
        }
        Ok(ended.iter().try_for_each(|scope| writeln!(stdout(), "cleared {}", sanitize(scope)))?)
    }
}

fn unreachable(path: &Path) -> String {
    format!(
        "can't reach spot-expander at {}: give its cluster, or run this beside it, as its user, with its --state-dir",
        path.display()
    )
}
