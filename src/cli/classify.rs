//! `spot-expander classify`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use clap::Args;
use spot_expander_core::model::{Diagnosis, ScopeKind, brief};
use spot_expander_core::state::classify;

use crate::config;
use crate::config::CloudName;

#[derive(Debug, Args)]
pub struct Classify {
    /// Whose error it is
    #[arg(long)]
    cloud: CloudName,

    /// The error code, where the cloud gives one apart from the message
    #[arg(long)]
    code: Option<String>,

    /// Show the backoff timings of this file instead of the defaults
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The error text
    message: String,
}

impl Classify {
    pub fn run(self) -> anyhow::Result<()> {
        let settings = config::load(self.config.as_deref())?;
        let diagnosis = classify::on(self.cloud.provider(), self.code.as_deref(), &self.message);
        let (scope, backoff) = match settings.backoff.get(&diagnosis.class) {
            Some(timing) => (
                scope(&diagnosis),
                format!("{}, doubling up to {}", brief(timing.initial), brief(timing.max)),
            ),
            None => ("nothing: this is not a launch failure".to_owned(), "none".to_owned()),
        };
        Ok(writeln!(stdout(), "{}\nscope:   {scope}\nbackoff: {backoff}", diagnosis.class)?)
    }
}

fn scope(said: &Diagnosis) -> String {
    fn or(named: Option<&impl ToString>, otherwise: &str) -> String {
        named.map_or(otherwise.to_owned(), ToString::to_string)
    }
    let market = or(said.market.as_ref(), "the group's purchase type");
    let types = or(said.instance_type.as_ref(), "the group's instance types");
    match said.reach {
        ScopeKind::Pool => {
            format!("pool ({market}, {types}, {})", or(said.zone.as_ref(), "the launch's zone"))
        }
        ScopeKind::Quota => {
            format!("quota ({market}, every family counted with {types}, the whole region)")
        }
        ScopeKind::Market => format!("quota ({market}, every instance type, the whole region)"),
        ScopeKind::Subnet => format!("subnet ({})", or(said.subnet.as_ref(), "the launch's")),
        ScopeKind::Group => "group (only the one that failed)".to_owned(),
    }
}
