//! `spot-expander clear`.

use std::io::{Write, stdout};

use anyhow::{Context, bail};
use clap::Args;
use http::StatusCode;
use spot_expander_core::model::sanitize;

use super::inspect;
use crate::admin::socket;
use crate::config::StateDir;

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
}

impl Clear {
    pub async fn run(self) -> anyhow::Result<()> {
        let path = socket::path(&self.state.dir);
        let client = inspect::client().unix_socket(path.as_path()).build()?;
        let request = client.post(format!("http://localhost{}", socket::CLEAR)).json(&self.group);
        let reply = request.send().await.with_context(|| {
            format!("can't reach spot-expander at {}: run this beside it, as its user, with its --state-dir", path.display())
        })?;
        if reply.status() == StatusCode::NOT_FOUND {
            bail!("no group is named {:?}: `status` lists them", self.group.unwrap_or_default());
        }
        let ended: Vec<String> = reply.error_for_status()?.json().await?;
        if ended.is_empty() {
            writeln!(stdout(), "no backoff was in force")?;
        }
        Ok(ended.iter().try_for_each(|scope| writeln!(stdout(), "cleared {}", sanitize(scope)))?)
    }
}
