//! The Machines. One that fails is soon deleted and leaves no log, so they are watched, and their
//! failures are kept here.

use std::collections::{BTreeMap, HashMap};

use futures::StreamExt;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use spot_expander_core::model::{InstanceId, Labels, NodeGroup};

use super::api::{Api, Kind};
use super::objects::{Failure, Found, text};
use super::{cluster_api, gardener};
use crate::cloud::Failures;
use crate::telemetry::{ApiError, ApiResult};

/// Each is read within minutes, and is the policy's to remember from then on.
const MAX_FAILURES: usize = 2000;

pub struct MachineCache {
    flavour: Flavour,
    state: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    watched: bool,
    unreadable: Option<ApiError>,
    /// By name, those that run.
    running: HashMap<String, (Labels, InstanceId)>,
    failures: BTreeMap<(Timestamp, String), (Labels, Failure)>,
}

impl MachineCache {
    pub fn new(flavour: Flavour) -> Self {
        Self { flavour, state: Mutex::default() }
    }

    pub async fn watch(&self, api: &Api) {
        let Ok(machines) = api.of(self.kind()).await else { return };
        let mut events = api.cluster.watch_until_fault(machines, self.kind().action, "");
        let mut listed = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(machine) => listed.push(machine),
                Event::InitDone => {
                    self.replace(&std::mem::take(&mut listed));
                    self.state.lock().watched = true;
                }
                Event::Apply(machine) => self.note(&mut self.state.lock(), &machine, true),
                Event::Delete(machine) => self.note(&mut self.state.lock(), &machine, false),
            }
        }
        self.state.lock().watched = false;
    }

    pub async fn list_unless_watched(&self, api: &Api) {
        if !self.state.lock().watched {
            match api.list(self.kind()).await {
                Ok(machines) => self.replace(&machines),
                Err(error) => self.state.lock().unreadable = Some(error),
            }
        }
    }

    /// Without its machines, a group is taken to be whole.
    pub fn staffed(&self, found: &Found) -> NodeGroup {
        let (state, mut group) = (self.state.lock(), found.group.clone());
        let members = state.running.values().filter(|(labels, _)| found.selects(labels));
        let machines: Option<Vec<_>> = match &found.own {
            Some((instances, _)) => Some(instances.iter().collect()),
            None => state.unreadable.is_none().then(|| members.map(|(_, id)| id).collect()),
        };
        let as_on_node = |id: &InstanceId| match self.flavour {
            Flavour::Gardener => gardener::as_on_node(found, id),
            Flavour::ClusterApi => Some(id.clone()),
        };
        group.size.live = machines.as_ref().map_or(group.size.desired, |all| all.len() as u32);
        group.instances = machines.and_then(|all| all.into_iter().map(as_on_node).collect());
        group
    }

    pub fn failures(&self, found: &Found) -> ApiResult<Failures> {
        let state = self.state.lock();
        state.unreadable.clone().map_or(Ok(()), Err)?;
        let members = state.failures.values().filter(|(labels, _)| found.selects(labels));
        let all =
            members.map(|(_, failure)| failure).chain(found.own.iter().flat_map(|(_, own)| own));
        Ok(all.filter_map(|failure| failure.read(found)).collect())
    }

    fn kind(&self) -> Kind<'static> {
        match self.flavour {
            Flavour::Gardener => gardener::MACHINES,
            Flavour::ClusterApi => cluster_api::MACHINES,
        }
    }

    fn replace(&self, machines: &[DynamicObject]) {
        let mut state = self.state.lock();
        state.running.clear();
        state.unreadable = None;
        for machine in machines {
            self.note(&mut state, machine, true);
        }
    }

    fn note(&self, state: &mut Contents, machine: &DynamicObject, exists: bool) {
        let (name, labels) = (machine.name_any(), machine.labels().clone());
        let failure = match self.flavour {
            Flavour::Gardener => gardener::failure(machine),
            Flavour::ClusterApi => cluster_api::failure(machine),
        };
        let alive = exists && machine.metadata.deletion_timestamp.is_none();
        match text(&machine.data, "/spec/providerID").filter(|_| alive) {
            Some(id) => state
                .running
                .insert(name.clone(), (labels.clone(), id.to_lowercase().as_str().into())),
            None => state.running.remove(&name),
        };
        state.failures.extend(failure.map(|failure| ((failure.at, name), (labels, failure))));
        if state.failures.len() > MAX_FAILURES {
            state.failures.pop_first();
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Gardener,
    ClusterApi,
}
