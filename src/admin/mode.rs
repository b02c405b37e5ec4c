//! What the process is doing, which each page opens with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spot_expander_core::engine::{Engine, Leadership};
use spot_expander_core::model::GroupId;
use spot_expander_core::settings::WriteMode;

use crate::telemetry::Problem;

#[derive(Clone, Serialize, Deserialize)]
pub struct Mode {
    pub activity: Activity,
    /// Whether the cluster-autoscaler beside us leads, if we can tell.
    pub leads: Option<bool>,
    /// The leader's pod, if that is another.
    pub leader: Option<String>,
    pub config_valid: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    Picking,
    Publishing,
    Observing,
    /// The settings could not be used at the start.
    Unconfigured,
}

impl Mode {
    /// For a report that outlives the server.
    pub const STOPPED: Self =
        Self { activity: Activity::Unconfigured, leads: None, leader: None, config_valid: true };
}

pub fn view(engine: &Engine, problems: &[Problem]) -> Mode {
    Mode {
        activity: match engine.settings().writes {
            WriteMode::Live if engine.state().autoscaler().never_asks => Activity::Publishing,
            WriteMode::Live => Activity::Picking,
            WriteMode::Observe => Activity::Observing,
            WriteMode::Unconfigured => Activity::Unconfigured,
        },
        leads: engine.leadership().map(|role| *role == Leadership::Leader),
        leader: match engine.leadership() {
            Some(Leadership::Standby { leader }) => Some(leader.clone()),
            _ => None,
        },
        config_valid: problems.iter().all(|problem| problem.action != "file"),
    }
}

/// The groups that have a name of their own, which is shorter than their id.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Names(BTreeMap<GroupId, String>);

impl Names {
    pub fn of(engine: &Engine) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (id, tracked) in engine.state().groups() {
            by_name.entry(tracked.group.name()).or_default().push(id);
        }
        let unique = by_name.into_iter().filter_map(|(name, ids)| match ids[..] {
            [id] if id.as_ref() != name => Some((id.clone(), name.to_owned())),
            _ => None,
        });
        Self(unique.collect())
    }

    /// With each id replaced. One may begin another, and sorts before that.
    pub fn in_text(&self, text: &str) -> String {
        self.0
            .iter()
            .rev()
            .fold(text.to_owned(), |text, (id, name)| text.replace(&id.to_string(), name))
    }

    pub fn get(&self, id: &GroupId) -> String {
        self.0.get(id).cloned().unwrap_or_else(|| id.to_string())
    }
}
